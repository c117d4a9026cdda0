//! Threads that serve one program after another.
//!
//! Starting a thread costs more than a short program does, and an enumeration has millions. This
//! suits only a subject whose thread-local state belongs to its instance, as `ambient`'s does:
//! each program still gets a fresh instance and a fresh model.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};

use super::spawn::spawn;
use crate::program::Thread;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct ThreadPool(BTreeMap<Thread, (Sender<Job>, JoinHandle<()>)>);

impl ThreadPool {
    /// Has the thread with this number run `job`, once it is next unparked.
    pub(super) fn assign(&mut self, thread: Thread, job: Job) -> Result<thread::Thread, String> {
        let (jobs, worker) = match self.0.remove(&thread) {
            Some(worker) => worker,
            None => {
                let (sender, jobs) = channel::<Job>();
                (sender, spawn(move || serve(&jobs))?)
            }
        };
        jobs.send(job).map_err(|_| format!("{thread} has died"))?;
        let assigned = worker.thread().clone();
        self.0.insert(thread, (jobs, worker));
        Ok(assigned)
    }

    /// Ends a thread, which runs its thread-local destructors.
    pub(super) fn join(&mut self, thread: Thread) {
        if let Some((jobs, worker)) = self.0.remove(&thread) {
            drop(jobs);
            worker.thread().unpark();
            drop(worker.join());
        }
    }
}

/// Waits by parking, so that the wake-up for a job's first turn is the only one.
fn serve(jobs: &Receiver<Job>) {
    loop {
        match jobs.try_recv() {
            Ok(job) => job(),
            Err(TryRecvError::Empty) => thread::park(),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        while let Some(&thread) = self.0.keys().next() {
            self.join(thread);
        }
    }
}

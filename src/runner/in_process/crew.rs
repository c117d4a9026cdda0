//! Threads that serve one program after another.
//!
//! Starting a thread costs more than a short program does, and an enumeration has millions. This
//! suits only a subject whose thread-local state belongs to its instance, as `ambient`'s does:
//! each program still gets a fresh instance and a fresh model.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};

use super::stage::spawn;
use crate::program::Thread;

type Part = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Crew(BTreeMap<Thread, (Sender<Part>, JoinHandle<()>)>);

impl Crew {
    /// Has the thread with this number run `part`, once it is next unparked.
    pub(super) fn assign(&mut self, thread: Thread, part: Part) -> Result<thread::Thread, String> {
        let (parts, member) = match self.0.remove(&thread) {
            Some(member) => member,
            None => {
                let (sender, parts) = channel::<Part>();
                (sender, spawn(move || play(&parts))?)
            }
        };
        parts.send(part).map_err(|_| format!("{thread} has died"))?;
        let assigned = member.thread().clone();
        self.0.insert(thread, (parts, member));
        Ok(assigned)
    }

    /// Ends a thread, which runs its thread-local destructors.
    pub(super) fn dismiss(&mut self, thread: Thread) {
        if let Some((parts, member)) = self.0.remove(&thread) {
            drop(parts);
            member.thread().unpark();
            drop(member.join());
        }
    }
}

/// Waits by parking, so that the wake-up for a part's first turn is the only one.
fn play(parts: &Receiver<Part>) {
    loop {
        match parts.try_recv() {
            Ok(part) => part(),
            Err(TryRecvError::Empty) => thread::park(),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        while let Some(&thread) = self.0.keys().next() {
            self.dismiss(thread);
        }
    }
}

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

pub(super) struct Crew(BTreeMap<Thread, (Sender<Part>, JoinHandle<()>)>);

impl Crew {
    /// A crew for the calling thread to lead. They take turns, so they keep to the core that it is
    /// on: waking a thread on another core costs more than a step does.
    pub(super) fn led_from_here() -> Self {
        #[cfg(target_os = "linux")]
        // SAFETY: all zeros is a valid set and a valid priority, and the core is within the set.
        unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            let core = libc::sched_getcpu();
            if (0..libc::CPU_SETSIZE).contains(&core) {
                libc::CPU_SET(core as usize, &mut cores);
                libc::sched_setaffinity(0, size_of_val(&cores), &cores);
                // A woken thread then waits until its waker has parked, and does not displace it.
                libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
            }
        }
        Self(BTreeMap::new())
    }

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

//! Threads that serve one program after another.
//!
//! Starting a thread costs more than a short program does, and an enumeration has millions. This
//! suits only a subject whose thread-local state belongs to its instance, as `ambient`'s does:
//! each program still gets a fresh instance and a fresh model.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use super::stage::spawn;
use crate::program::Thread;

type Part = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Crew(BTreeMap<Thread, (Sender<Part>, JoinHandle<()>)>);

impl Crew {
    /// Has the thread with this number run `part`, once it is done with its last one.
    pub(super) fn assign(&mut self, thread: Thread, part: Part) -> Result<thread::Thread, String> {
        let (parts, member) = match self.0.remove(&thread) {
            Some(member) => member,
            None => {
                let (sender, parts) = channel::<Part>();
                (sender, spawn(move || parts.iter().for_each(|part| part()))?)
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
            drop(member.join());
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

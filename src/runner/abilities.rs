//! Which steps a subject in another process can take. It says so beforehand, as a process for
//! each program is too dear to spend on steps that would be skipped.

use super::Profile;
use crate::contract::{Contract, ObjectKind};
use crate::program::{Action, Declaration, Object, Place, Target};

impl Profile {
    pub(crate) fn is_remote(&self) -> bool {
        self.abilities.is_some()
    }

    /// A subject in this process is simply asked to take the step.
    pub(crate) fn supports(&self, action: &Action, contract: &Contract) -> bool {
        if !self.is_remote() {
            return true;
        }
        match *action {
            Action::Init(_) => self.can("init"),
            Action::Use(target) => self.can_choose("use", target, contract),
            Action::With(target) => self.can_choose("with", target, contract),
            Action::Push(target) => self.can_choose("push", target, contract),
            Action::Pop => self.can("push device") || self.can("push stream"),
            Action::Make(made) => self.can_make(made, contract),
            // Libraries cache memory and handles under them, where no witness can see it.
            Action::Drop(name) => contract.object(name).is_some_and(|entry| !entry.foreign),
            Action::Work(None) => self.can("work"),
            Action::Work(Some(_)) => self.can("work on"),
            Action::Look => self.can("current device") || self.can("current stream"),
            Action::Routing(_) => false,
            Action::End(_)
            | Action::Start(_)
            | Action::Exit
            | Action::Call { .. }
            | Action::Foreign(_) => true,
        }
    }

    fn can(&self, ability: &str) -> bool {
        self.abilities.iter().flatten().any(|one| one == ability)
    }

    fn can_choose(&self, verb: &str, target: Target, contract: &Contract) -> bool {
        let on = |sort| self.can(&format!("{verb} {sort}"));
        match target {
            Target::Device(_) => on("device"),
            Target::Legacy(Place::Device(_)) => on("stream") && self.can("default stream"),
            Target::PerThread(Place::Device(_)) => on("stream") && self.can("per-thread stream"),
            Target::Legacy(_) | Target::PerThread(_) => false,
            Target::Named(name) => match contract.object(name).map(|entry| entry.kind) {
                Some(ObjectKind::Stream(_)) => on("stream"),
                Some(ObjectKind::Scope(_)) => true,
                _ => false,
            },
        }
    }

    fn can_make(&self, made: Declaration, contract: &Contract) -> bool {
        match made.object {
            Object::Context(_) => made.foreign,
            Object::Scope(target) => self.can_choose("with", target, contract),
            Object::Stream { place, .. } if made.foreign => {
                let can_bind = matches!(place, Place::Device(_)) || !self.options.by_device;
                can_bind && self.can("adopt stream")
            }
            Object::Stream {
                place: Place::Device(_),
                priority: 0,
                blocking: false,
            } => self.can("make stream"),
            Object::Stream { .. } => false,
        }
    }
}

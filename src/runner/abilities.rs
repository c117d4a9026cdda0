//! Which steps a subject in another process can take. It says so beforehand, as a process for
//! each program is too costly to spend on steps that would be skipped.

use crate::contract::{Contract, ObjectKind, Options};
use crate::program::{Action, Declaration, Foreign, Object, Place, Target};

/// Whether one of `use`, `with` and `push` takes each sort of target.
#[derive(Clone, Copy, Debug)]
struct Targets {
    device: bool,
    stream: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Abilities {
    init: bool,
    use_: Targets,
    with: Targets,
    push: Targets,
    make_stream: bool,
    adopt_stream: bool,
    default_stream: bool,
    per_thread_stream: bool,
    green_context: bool,
    getters: bool,
    work: bool,
    work_on: bool,
    count: bool,
    abandon: bool,
}

impl Abilities {
    /// Reads the protocol's words. Unknown ones are ignored, as a later release may add some.
    pub(super) fn parse(words: &[String]) -> Self {
        let has = |word: &str| words.iter().any(|one| one == word);
        let targets = |verb| Targets {
            device: has(&format!("{verb} device")),
            stream: has(&format!("{verb} stream")),
        };
        Self {
            init: has("init"),
            use_: targets("use"),
            with: targets("with"),
            push: targets("push"),
            make_stream: has("make stream"),
            adopt_stream: has("adopt stream"),
            default_stream: has("default stream"),
            per_thread_stream: has("per-thread stream"),
            green_context: has("green context"),
            getters: has("current device") || has("current stream"),
            work: has("work"),
            work_on: has("work on"),
            count: has("device count"),
            abandon: has("abandon scope"),
        }
    }

    pub(super) fn support(&self, action: &Action, contract: &Contract, options: Options) -> bool {
        match *action {
            Action::Init(_) => self.init,
            Action::Use(target) => self.can_choose(self.use_, target, contract),
            Action::With(target) => self.can_choose(self.with, target, contract),
            Action::Push(target) => self.can_choose(self.push, target, contract),
            Action::Pop => self.push.device || self.push.stream,
            Action::Make(made) => self.can_make(made, contract, options),
            // Libraries cache memory and handles under them, where the harness cannot see it.
            Action::Drop(name) => contract.object(name).is_some_and(|entry| !entry.foreign),
            Action::Work(None) => self.work,
            Action::Work(Some(_)) => self.work_on,
            Action::Look => self.getters,
            Action::Count | Action::Foreign(Foreign::Visible(_)) => self.count,
            Action::Collect(_) => self.abandon,
            Action::Routing(_) => false,
            Action::End(_)
            | Action::Start(_)
            | Action::Exit
            | Action::Call { .. }
            | Action::Foreign(_) => true,
        }
    }

    fn can_choose(&self, takes: Targets, target: Target, contract: &Contract) -> bool {
        match target {
            Target::Device(_) => takes.device,
            Target::Legacy(Place::Device(_)) => takes.stream && self.default_stream,
            Target::PerThread(Place::Device(_)) => takes.stream && self.per_thread_stream,
            Target::Legacy(_) | Target::PerThread(_) => false,
            Target::Named(name) => match contract.object(name).map(|entry| entry.kind) {
                Some(ObjectKind::Stream(_)) => takes.stream,
                Some(ObjectKind::Scope(_)) => true,
                _ => false,
            },
        }
    }

    fn can_make(&self, made: Declaration, contract: &Contract, options: Options) -> bool {
        match made.object {
            Object::Context(_) => made.foreign && (self.green_context || !made.green),
            Object::Scope(target) => self.can_choose(self.with, target, contract),
            Object::Stream { place, .. } if made.foreign => {
                let can_bind = matches!(place, Place::Device(_)) || !options.by_device;
                can_bind && self.adopt_stream
            }
            Object::Stream {
                place: Place::Device(_),
                priority: 0,
                blocking: false,
            } => self.make_stream,
            Object::Stream { .. } => false,
        }
    }
}

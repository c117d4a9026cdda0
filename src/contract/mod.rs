//! What a library promises: a pure reference state machine over a program's steps.
//!
//! It knows names, never handles, and shares no logic with the model or with any subject.
//! `docs/contract.md` gives the rules in words.
//!
//! A subject that rightly differs from the default says so with [`Options`]:
//!
//! ```
//! use ctxcheck::contract::Options;
//! use ctxcheck::subject::Subject;
//!
//! struct Library;
//!
//! impl Subject for Library {
//!     fn contract(&self) -> Options {
//!         let mut options = Options::default();
//!         options.private_contexts = true;
//!         options
//!     }
//! }
//! ```

mod admit;
mod lifetime;
mod options;
mod overlap;
pub(crate) mod routing;
mod rule;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use admit::Invalid;
pub use options::Options;
pub(crate) use rule::Rule;
pub(crate) use state::{
    ContextId, CurrentStream, Entry, ObjectKind, ScopeKind, StreamId, ThreadState,
};

use crate::program::{
    Action, Declaration, Exit, Foreign, Gpu, Name, Object, Place, Step, Target, Thread,
};

/// What became of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taken {
    Done,
    Failed,
    Skipped,
}

/// The state that every thread and object should be in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contract {
    options: Options,
    /// Live threads only.
    threads: BTreeMap<Thread, ThreadState>,
    /// The state of any other thread.
    new_thread: ThreadState,
    live: BTreeMap<Name, Entry>,
    /// Kept apart, so that a long program does not search all that it ever made.
    dropped: BTreeMap<Name, Entry>,
    /// The primary contexts that foreign code has retained.
    foreign_retains: Vec<Gpu>,
    routes: routing::Routes,
    /// Threads whose scopes have been collected. They take no further step.
    abandoned: Vec<Thread>,
    /// Whether the program has done anything but count devices.
    has_used_cuda: bool,
    /// How many devices `CUDA_VISIBLE_DEVICES` has been set to.
    visible: Option<u32>,
}

impl Contract {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            options,
            new_thread: ThreadState::new(options),
            ..Self::default()
        }
    }

    /// A thread that has not started is in the state of a new one.
    pub(crate) fn thread(&self, thread: Thread) -> &ThreadState {
        self.threads.get(&thread).unwrap_or(&self.new_thread)
    }

    pub(crate) fn thread_mut(&mut self, thread: Thread) -> &mut ThreadState {
        self.threads
            .entry(thread)
            .or_insert_with(|| self.new_thread.clone())
    }

    pub(crate) fn visible_devices(&self) -> Option<u32> {
        self.visible
    }

    pub(crate) fn live_threads(&self) -> impl Iterator<Item = Thread> {
        self.threads.keys().copied()
    }

    pub(crate) fn object(&self, name: Name) -> Option<&Entry> {
        self.live.get(&name).or_else(|| self.dropped.get(&name))
    }

    /// The objects that the program has made and not dropped.
    pub(crate) fn live_objects(&self) -> impl Iterator<Item = (Name, &Entry)> {
        self.live.iter().map(|(name, entry)| (*name, entry))
    }

    /// The context that a place means, to the subject or to foreign code.
    pub(crate) fn context_at(&self, place: Place, foreign: bool) -> ContextId {
        match place {
            Place::Device(gpu) if self.options.private_contexts && !foreign => ContextId::Own(gpu),
            Place::Device(gpu) => ContextId::Primary(gpu),
            Place::Context(name) => match self.object(name).map(|entry| entry.kind) {
                Some(ObjectKind::Context(gpu)) => ContextId::Named(name, gpu),
                _ => unreachable!("an admitted step names only contexts as places"),
            },
        }
    }

    /// The context that a target binds, and the stream that it chooses there.
    pub(crate) fn resolve(&self, target: Target) -> (ContextId, Option<StreamId>) {
        let (place, stream) = match target {
            Target::Device(gpu) => (Place::Device(gpu), None),
            Target::Legacy(place) => (place, Some(StreamId::Legacy)),
            Target::PerThread(place) => (place, Some(StreamId::PerThread)),
            Target::Named(name) => match self.object(name).map(|entry| entry.kind) {
                Some(ObjectKind::Stream(context)) => return (context, Some(StreamId::Named(name))),
                Some(ObjectKind::Scope(inner)) => return self.resolve(inner),
                _ => (Place::Context(name), None),
            },
        };
        (self.context_at(place, false), stream)
    }

    /// Whether the subject must refuse the step.
    pub(crate) fn forbids(&self, step: &Step) -> bool {
        self.refusal(step).is_some()
    }

    /// Why it must, if it must.
    pub(crate) fn refusal(&self, step: &Step) -> Option<String> {
        match &step.action {
            Action::Pop if self.thread(step.thread).innermost() != Some(ScopeKind::Push) => {
                Some("the innermost scope is not a `push`".into())
            }
            Action::Routing(routing) => self.routing_refusal(step.thread, routing),
            _ => self
                .chooses_distant_stream(step)
                .then(|| "its device is not current".into()),
        }
    }

    pub(crate) fn is_scope_object(&self, target: Target) -> bool {
        let Target::Named(name) = target else {
            return false;
        };
        self.object(name)
            .is_some_and(|entry| matches!(entry.kind, ObjectKind::Scope(_)))
    }

    /// Makes an admitted object. `by` is the thread under test that made it, if any.
    pub(crate) fn declare(&mut self, made: &Declaration, by: Option<Thread>) {
        let kind = match made.object {
            Object::Context(gpu) => ObjectKind::Context(gpu),
            Object::Scope(target) => ObjectKind::Scope(target),
            Object::Stream { place, .. } if made.foreign => {
                ObjectKind::Stream(self.name_raw(place))
            }
            Object::Stream { place, .. } => ObjectKind::Stream(self.context_at(place, false)),
        };
        self.has_used_cuda = true;
        let entry = Entry {
            green: made.green,
            ..Entry::new(kind, made.foreign, by)
        };
        self.live.insert(made.name, entry);
    }

    /// Foreign code retains a primary context when it first names it.
    fn name_raw(&mut self, place: Place) -> ContextId {
        match place {
            Place::Device(gpu) if !self.foreign_retains.contains(&gpu) => {
                self.foreign_retains.push(gpu);
            }
            _ => {}
        }
        self.context_at(place, true)
    }

    /// Takes a step, which is admitted unless it was skipped. `index` is its place in the program.
    pub(crate) fn apply(&mut self, index: usize, step: &Step, taken: Taken) {
        let thread = step.thread;
        self.has_used_cuda |= !matches!(step.action, Action::Count | Action::Start(_));
        match (&step.action, taken) {
            (Action::With(_), Taken::Failed | Taken::Skipped) => {
                self.thread_mut(thread)
                    .open(ScopeKind::Refused, index, None);
            }
            (Action::End(_), _) => self.thread_mut(thread).end(),
            (_, Taken::Skipped) => {}
            // These take effect even when they fail.
            (Action::Pop, _) if !self.forbids(step) => self.thread_mut(thread).pop(),
            (Action::Drop(name), _) => {
                self.thread_mut(thread);
                self.dropped.extend(self.live.remove_entry(name));
            }
            (Action::Collect(owner), _) => {
                self.thread_mut(thread);
                self.threads.remove(owner);
                self.abandoned.push(*owner);
            }
            (_, Taken::Failed) => drop(self.thread_mut(thread)),
            (action, Taken::Done) => self.succeed(index, thread, action),
        }
    }

    fn succeed(&mut self, index: usize, thread: Thread, action: &Action) {
        self.thread_mut(thread);
        match *action {
            Action::Use(target) => self.choose(index, thread, target, None),
            Action::With(target) => self.choose(index, thread, target, Some(ScopeKind::With)),
            Action::Push(target) => self.choose(index, thread, target, Some(ScopeKind::Push)),
            Action::Make(made) => self.declare(&made, Some(thread)),
            Action::Call {
                operation,
                result: Some(name),
                ..
            } => {
                let entry = Entry::new(ObjectKind::MadeBy(operation), false, Some(thread));
                self.live.insert(name, entry);
            }
            Action::Routing(ref step) => self.take_routes(thread, step),
            Action::Start(started) => drop(self.thread_mut(started)),
            Action::Exit => drop(self.threads.remove(&thread)),
            Action::Foreign(Foreign::Set(place)) => {
                let context = self.name_raw(place);
                self.thread_mut(thread).replace_top(context);
            }
            Action::Foreign(Foreign::Push(place)) => {
                let context = self.name_raw(place);
                self.thread_mut(thread).foreign_push(context, index);
            }
            Action::Foreign(Foreign::Pop) => self.thread_mut(thread).foreign_pop(),
            Action::Foreign(Foreign::Release(gpu)) => {
                self.foreign_retains.retain(|&retained| retained != gpu);
            }
            Action::Foreign(Foreign::Visible(count)) => self.visible = Some(count),
            // Every other step leaves all as it was.
            _ => {}
        }
    }

    fn choose(&mut self, step: usize, thread: Thread, target: Target, opens: Option<ScopeKind>) {
        let (context, stream) = self.resolve(target);
        let is_object = self.is_scope_object(target);
        let state = self.thread_mut(thread);
        if let Some(kind) = opens {
            state.open(kind, step, Some((context, stream))).is_object = is_object;
        }
        if opens.is_none() && state.options.use_pushes {
            state.stack.push(context);
        } else {
            state.replace_top(context);
        }
        if let Some(stream) = stream {
            state.set_stream(CurrentStream {
                context,
                stream,
                step: Some(step),
            });
        }
    }

    /// The next thing that must be closed before a thread can exit. Pushes outside all other
    /// scopes stay open: closing them is the subject's job.
    pub(crate) fn closing_action(&self, thread: Thread) -> Option<Action> {
        let state = self.thread(thread);
        let mut inner_first = state.scope_kinds();
        Some(match inner_first.find(|&kind| kind != ScopeKind::Push)? {
            ScopeKind::Foreign if state.innermost() == Some(ScopeKind::Push) => Action::Pop,
            ScopeKind::Foreign => Action::Foreign(Foreign::Pop),
            _ => Action::End(Exit::Normal),
        })
    }
}

//! Dropped objects that outlive their last use, for a library that promises that none does.

use std::collections::BTreeSet;

use super::Judge;
use crate::contract::{ContextId, ObjectKind};
use crate::finding::Kind;
use crate::program::{Action, Name, Routing, Step};
use crate::runner::{Effect, Observation};

#[derive(Default)]
pub(super) struct Lingering {
    /// The subject's streams and contexts that the program has dropped, until they are destroyed.
    dropped: BTreeSet<Name>,
    /// Those that the subject may rightly keep, as it cannot know that they are unused.
    excused: BTreeSet<Name>,
}

impl Judge {
    /// Call it before the step is applied. `failed` says that a driver call was made to fail.
    pub(super) fn note_lingering(&mut self, step: &Step, failed: bool) {
        if !self.profile.options.frees_promptly {
            return;
        }
        let Lingering { dropped, excused } = &mut self.lingering;
        match step.action {
            Action::Drop(name) if self.contract.object(name).is_some_and(|it| !it.foreign) => {
                dropped.insert(name);
            }
            Action::Routing(Routing::Supply { stream, .. }) => drop(excused.insert(stream)),
            _ => {}
        }
        if failed {
            excused.append(dropped);
        }
        if failed || matches!(step.action, Action::Foreign(_)) {
            excused.extend(self.contract.contexts_known_to(step.thread));
        }
    }

    /// An operation that returns nothing has nothing to keep a stream of its own for.
    pub(super) fn compare_scratch_streams(&mut self, step: &Step, seen: &Observation) {
        let Action::Call { operation, .. } = step.action else {
            return;
        };
        let known = self.profile.operation(operation);
        let is_bare_call = known.is_some_and(|known| known.makes.is_none());
        if !self.profile.options.frees_promptly || !is_bare_call || seen.fault.is_some() {
            return;
        }
        let mut alive = BTreeSet::new();
        for effect in seen.effects.iter().flatten() {
            match *effect {
                Effect::StreamBorn(handle, _) => alive.insert(handle),
                Effect::StreamGone(handle) => alive.remove(&handle),
                _ => continue,
            };
        }
        if !alive.is_empty() {
            let message = format!("{} made a stream, and left it alive", self.doing());
            self.report(Kind::Leak, message);
        }
    }

    pub(super) fn compare_lingering(&mut self) {
        let mut dropped = std::mem::take(&mut self.lingering.dropped);
        dropped.retain(|&name| {
            let is_unused = match self.contract.object(name).map(|entry| entry.kind) {
                _ if self.lingering.excused.contains(&name) => return false,
                Some(ObjectKind::Stream(_)) if self.handles.has_stream(name) => {
                    self.contract.is_stream_unused(name)
                }
                Some(ObjectKind::Context(gpu))
                    if self.handles.has_context(ContextId::Named(name, gpu)) =>
                {
                    let context = ContextId::Named(name, gpu);
                    self.contract.is_context_unused(context) && !self.handles.has_streams(context)
                }
                _ => return false,
            };
            if is_unused {
                let doing = self.doing();
                self.report(
                    Kind::Leak,
                    format!("{doing} left {name} alive, though nothing holds it"),
                );
            }
            !is_unused
        });
        self.lingering.dropped = dropped;
    }
}

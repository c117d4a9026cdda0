//! Dropped objects that outlive their last use, for a library that promises that none does.

use std::collections::BTreeSet;

use super::state::{DroppedObjects, Judge};
use crate::contract::{ContextId, ObjectKind};
use crate::finding::Kind;
use crate::program::{Action, Routing, Step};
use crate::runner::observation::{Effect, Observation};

impl Judge {
    /// Call it before the step is applied. `failed` says that a driver call was made to fail.
    pub(super) fn note_dropped(&mut self, step: &Step, failed: bool) {
        if !self.profile.options.frees_promptly {
            return;
        }
        let DroppedObjects {
            alive: dropped,
            exempt,
        } = &mut self.dropped;
        match step.action {
            Action::Drop(name) if self.contract.object(name).is_some_and(|it| !it.foreign) => {
                dropped.insert(name);
            }
            Action::Routing(Routing::Supply { stream, .. }) => drop(exempt.insert(stream)),
            _ => {}
        }
        if failed {
            exempt.append(dropped);
        }
        if failed || matches!(step.action, Action::Foreign(_)) {
            exempt.extend(self.contract.contexts_known_to(step.thread));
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
                Effect::StreamCreated(handle, _) => alive.insert(handle),
                Effect::StreamDestroyed(handle) => alive.remove(&handle),
                _ => continue,
            };
        }
        if !alive.is_empty() {
            let message = format!("{} made a stream, and left it alive", self.doing());
            self.report(Kind::Leak, message);
        }
    }

    pub(super) fn compare_dropped(&mut self) {
        let mut dropped = std::mem::take(&mut self.dropped.alive);
        dropped.retain(|&name| {
            let is_unused = match self.contract.object(name).map(|entry| entry.kind) {
                _ if self.dropped.exempt.contains(&name) => return false,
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
        self.dropped.alive = dropped;
    }
}

//! Telling apart the library's operations behind one kind of step.
//!
//! A real library has separate code, and separate bugs, for its device scope and its stream
//! scope. Findings are distinct by operation, so without this one would stand for both.

use super::state::Judge;
use crate::contract::{ObjectKind, Taken};
use crate::program::{Action, Foreign, Step, Target};

impl Judge {
    /// Ask before the step is applied. `index` is its place in the program.
    pub(super) fn qualifier(&self, index: usize, step: &Step) -> Option<String> {
        match step.action {
            Action::Use(target) | Action::With(target) | Action::Push(target) => {
                Some(self.sort_of_target(target).into())
            }
            Action::End(_) => {
                let opened_at = self.contract.thread(step.thread).opened_at(true)?;
                let Action::With(target) = self.program.steps[opened_at].action else {
                    return None;
                };
                let manner = self.manner_of_scope(target, opened_at, index);
                Some(format!("{manner}{}-scope", self.sort_of_target(target)))
            }
            Action::Drop(name) => match self.contract.object(name)?.kind {
                ObjectKind::Stream(_) => Some("stream".into()),
                ObjectKind::Scope(_) => Some("scope".into()),
                _ => self.sort_of(name).cloned(),
            },
            _ => None,
        }
    }

    /// Counts what a subject that lists its abilities was asked to do, beyond its own operations.
    pub(super) fn note_asked(&mut self, step: &Step, taken: Taken) {
        if self.profile.abilities.is_none() || !self.profile.supports(&step.action, &self.contract)
        {
            return;
        }
        let kind = step.action.kind();
        let asked = match step.action {
            Action::Use(target) | Action::With(target) | Action::Push(target) => {
                format!("{kind} {}", self.sort_of_target(target))
            }
            Action::Init(_) | Action::Work(_) | Action::Look => kind.into(),
            _ => return,
        };
        *self.run.coverage.asked.entry(asked).or_default() |= taken != Taken::Skipped;
    }

    fn sort_of_target(&self, target: Target) -> &'static str {
        self.contract
            .resolve(target)
            .1
            .map_or("device", |_| "stream")
    }

    fn manner_of_scope(&self, target: Target, opened_at: usize, ends_at: usize) -> &'static str {
        let steps = &self.program.steps;
        let (opening, inside) = (&steps[opened_at], &steps[opened_at + 1..ends_at]);
        let threads = self.contract.live_threads();
        let open = threads.flat_map(|thread| self.contract.thread(thread).open_scopes());
        let around = open
            .filter(|&index| index < opened_at)
            .map(|index| &steps[index]);
        let mut overlapping = around
            .chain(inside)
            .filter(|step| step.action == opening.action);
        let changes = |step: &Step| {
            let sets = matches!(
                step.action,
                Action::Use(_) | Action::Foreign(Foreign::Set(_))
            );
            sets && step.thread == opening.thread
        };
        match overlapping
            .next()
            .filter(|_| self.contract.is_scope_object(target))
        {
            Some(other) if other.thread == opening.thread => "re-entered-",
            Some(_) => "shared-",
            None if inside.iter().any(changes) => "changed-",
            None => "",
        }
    }
}

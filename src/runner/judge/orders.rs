//! Choosing what the runner does next.

use super::state::{Judge, Order, Role};
use crate::contract::{ContextId, ObjectKind, Taken};
use crate::program::{Action, Foreign, Step};

impl Judge {
    pub(crate) fn next(&mut self) -> Order {
        self.error = None;
        self.current = self.choose_order();
        self.current.0.clone()
    }

    fn choose_order(&mut self) -> (Order, Role) {
        if self.stopped {
            return (Order::Finish, Role::Closing);
        }
        if !std::mem::replace(&mut self.started, true) {
            return (Order::Start, Role::Closing);
        }
        while let Some(&made) = self.program.declarations.get(self.declared) {
            self.declared += 1;
            if self.contract.admit_object(&made).is_ok() {
                return (Order::Declare(made), Role::Closing);
            }
        }
        while let Some((step, role)) = self.upcoming() {
            let closing = (step.action == Action::Exit)
                .then(|| self.contract.closing_action(step.thread))
                .flatten();
            let (mut step, role) = match closing {
                Some(action) => (Step::new(step.thread, action), Role::Closing),
                None => {
                    self.pass_upcoming();
                    (step, role)
                }
            };
            // The stream may never have been made, and an `end` must still be taken.
            if let (Some(_), Role::Written(index)) = (step.capturing, role)
                && !self.can_run(&step)
            {
                step.capturing = None;
                self.run
                    .coverage
                    .unsupported
                    .extend(self.can_run(&step).then_some(index));
            }
            if self.can_run(&step) {
                if let Role::Written(index) = role
                    && let Some(next) = self.overlapped_by(index, &step)
                {
                    self.pass_upcoming();
                    return (Order::Overlap(Box::new([step, next])), role);
                }
                return (Order::Step(step), role);
            }
            self.take(&step, role, Taken::Skipped);
        }
        (Order::Finish, Role::Closing)
    }

    fn upcoming(&mut self) -> Option<(Step, Role)> {
        if let Some(step) = self.program.steps.get(self.stepped) {
            return Some((step.clone(), Role::Written(self.stepped)));
        }
        let ending = self.ending.get_or_insert_with(|| {
            // Out from the thread that has the turn and back again, for the fewest hand-overs.
            let mut threads: Vec<_> = self.contract.live_threads().collect();
            let last = self.program.steps.last().map(|step| step.thread);
            threads.sort_by_key(|&thread| Some(thread) != last);
            let looks = threads.iter().map(|&it| Step::new(it, Action::Look));
            let exits = threads.iter().rev().map(|&it| Step::new(it, Action::Exit));
            looks.chain(exits).collect()
        });
        Some((ending.front()?.clone(), Role::LastLook))
    }

    fn pass_upcoming(&mut self) {
        match &mut self.ending {
            Some(ending) => drop(ending.pop_front()),
            None => self.stepped += 1,
        }
    }

    /// A valid program can still lose a step to an earlier one that failed or was unsupported.
    pub(super) fn can_run(&self, step: &Step) -> bool {
        if self.contract.admit(step).is_err()
            || self.contract.is_unspecified(step)
            || self.is_unsafe_after_error(step)
        {
            return false;
        }
        let state = self.contract.thread(step.thread);
        match &step.action {
            Action::End(_) => !state.ends_refused(),
            // A subject may keep a stream for longer than it must, and its context must last too.
            Action::Drop(name) => match self.contract.object(*name) {
                Some(entry) if entry.foreign => match entry.kind {
                    ObjectKind::Context(gpu) => {
                        !self.handles.has_streams(ContextId::Named(*name, gpu))
                    }
                    _ => true,
                },
                _ => true,
            },
            Action::Foreign(Foreign::Release(gpu)) => {
                !self.handles.has_streams(ContextId::Primary(*gpu))
            }
            Action::Call {
                operation,
                arguments,
                result,
            } => self.profile.operation(*operation).is_some_and(|known| {
                let sorts = arguments.iter().map(|&name| self.sort_of(name));
                sorts.eq(known.takes.iter().map(Some))
                    && (result.is_none() || known.makes.is_some())
                    && (!known.needs_context || state.top().is_some())
            }),
            _ => true,
        }
    }

    /// Foreign code can no longer know what is safe to release.
    fn is_unsafe_after_error(&self, step: &Step) -> bool {
        matches!(step.action, Action::Foreign(Foreign::Release(_))) && !self.run.findings.is_empty()
    }
}

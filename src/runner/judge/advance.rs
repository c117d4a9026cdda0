//! Moving the contract on by a step.

use super::state::{Judge, Role};
use crate::contract::Taken;
use crate::program::{Action, Step};
use crate::runner::coverage::bump;

impl Judge {
    /// Moves the contract on, and counts the step.
    pub(super) fn take(&mut self, step: &Step, role: Role, taken: Taken) {
        let Role::Written(index) = role else {
            self.history.note_unwritten(step, role == Role::Closing);
            return self.contract.apply(self.stepped, step, taken);
        };
        if self.profile.capabilities.qualifies_operations && taken != Taken::Skipped {
            let qualifier = self.qualifier(index, step);
            self.qualifiers.extend(qualifier.map(|text| (index, text)));
        }
        // What depends on a step that rightly failed is rightly skipped.
        self.has_failed_step |= taken == Taken::Failed;
        let coverage = &mut self.run.coverage;
        if taken == Taken::Skipped {
            bump(&mut coverage.skipped, step.action.kind());
            if !self.has_failed_step || self.current.1 == role {
                coverage.unsupported.push(index);
            }
        } else {
            bump(&mut coverage.steps, step.action.kind());
            if let Action::Call { operation, .. } = step.action {
                bump(&mut coverage.operations, operation);
            }
            self.contract
                .rules(step, taken, |rule| bump(&mut coverage.rules, rule));
            let on_foreign = |name| self.contract.object(name).is_some_and(|one| one.foreign);
            coverage.checked += u64::from(match step.action {
                Action::Make(made) => !made.foreign,
                Action::Drop(name) => !on_foreign(name),
                ref action => action.calls_subject(),
            });
            if let Action::Use(target) | Action::With(target) | Action::Push(target) = step.action {
                coverage.stream_choices += u64::from(self.contract.resolve(target).1.is_some());
            }
        }
        let state = self.contract.thread(step.thread);
        let opened_at = state.opened_at(step.action != Action::Pop);
        let changes = taken != Taken::Skipped && !self.contract.forbids(step);
        self.contract.apply(index, step, taken);
        let state = self.contract.thread(step.thread);
        self.history.note(index, step, changes, opened_at, state);
    }
}

//! Which comparisons follow each order.

use super::state::{Judge, Order, Role};
use crate::contract::{Contract, Taken};
use crate::finding::Finding;
use crate::program::{Action, Declaration, Step};
use crate::runner::coverage::bump;
use crate::runner::observation::{Observation, Outcome};

impl Judge {
    /// Compares what came of the last order with the contract.
    pub(crate) fn observe(&mut self, seen: Observation) {
        if self.stopped {
            return;
        }
        let (order, role) = self.current.clone();
        match (&order, &seen.outcome) {
            (_, Outcome::Broken(cause)) => self.give_up(cause.clone()),
            (Order::Start, Outcome::Failed(cause) | Outcome::Panicked(cause)) => {
                self.give_up(format!("the subject would not start: {cause}"));
            }
            (Order::Start, Outcome::Hung) => {
                self.give_up("the subject did not start in time".into())
            }
            (Order::Step(step), _) => self.observe_step(step, role, seen),
            (Order::Overlap(_), _) => self.compare_outcome(&seen, None),
            (Order::Declare(made), _) => self.observe_declaration(made, seen),
            (Order::Start, _) => {
                self.compare_start(&seen);
                self.compare_effects(seen.effects);
            }
            (Order::Finish, _) => {
                // Nothing needs to be alive any more.
                self.contract = Contract::new(self.profile.options);
                self.compare_outcome(&seen, None);
                self.compare_effects(seen.effects);
            }
        }
    }

    fn observe_declaration(&mut self, made: &Declaration, seen: Observation) {
        self.compare_outcome(&seen, None);
        if seen.outcome == Outcome::Done {
            self.contract.declare(made, None);
            self.compare_made(made, &seen);
        }
        self.compare_effects(seen.effects);
    }

    fn observe_step(&mut self, step: &Step, role: Role, seen: Observation) {
        let taken = match seen.outcome {
            Outcome::Done => Taken::Done,
            Outcome::Unsupported => Taken::Skipped,
            _ => Taken::Failed,
        };
        if taken == Taken::Skipped && role == Role::Closing {
            return self.give_up(format!(
                "the subject cannot `{}` what it opened",
                step.action
            ));
        }
        let is_foreign = matches!(step.action, Action::Foreign(_));
        // The stack is not what foreign code left, and a pop that failed would be tried for ever.
        let is_lost =
            || self.is_in_unjudged_end() || self.run.findings.iter().any(Finding::is_error);
        if is_foreign && taken == Taken::Failed && is_lost() {
            self.stopped = true;
            return;
        }
        let refusal = self.contract.refusal(step);
        let is_excused = self.contract.may_refuse(step);
        let state = self.contract.thread(step.thread);
        let before = state.top();
        let closes = matches!(step.action, Action::End(_) | Action::Pop);
        let is_unverifiable = closes
            && self
                .unverifiable
                .covers_scope(state.opened_at(step.action != Action::Pop));
        // A thread's stack is read just before it exits.
        let exits = step.action == Action::Exit;
        if exits && !self.history.is_closing(step.thread) {
            self.compare_stack(step, before, &seen);
        }
        self.note_asked(step, taken);
        self.note_dropped(step, seen.fault.is_some());
        self.take(step, role, taken);
        if let Some(fault) = seen.fault {
            bump(&mut self.run.coverage.faults, fault.call);
        } else if let (Role::Written(index), Some(_)) = (role, step.fault)
            && taken != Taken::Skipped
        {
            self.run.coverage.unstruck.push(index);
        }
        if let (Role::Written(index), Taken::Done | Taken::Failed) = (role, taken) {
            let coverage = &mut self.run.coverage;
            if (seen.preemptions as usize) < step.preemptions.len() {
                coverage.unpreempted.push(index);
            }
            match step.capturing {
                Some(_) if seen.was_captured => coverage.captures += 1,
                Some(_) => coverage.unsupported.push(index),
                None => {}
            }
        }
        let may_fail = is_excused || is_unverifiable || self.is_in_unjudged_end();
        if !(may_fail && matches!(seen.outcome, Outcome::Failed(_))) {
            self.compare_outcome(&seen, refusal);
        }
        if let (Action::Make(made), Taken::Done) = (&step.action, taken) {
            self.compare_made(made, &seen);
        }
        if is_unverifiable {
            self.adopt_stack(step.thread, &seen.stack);
        } else if role != Role::Closing && !exits {
            self.compare_stack(step, before, &seen);
        }
        if taken == Taken::Done {
            self.compare_getters(step.thread, seen.getters);
            self.compare_count(seen.getters);
            self.compare_route(step, &seen);
            self.compare_memory(step, &seen);
            self.compare_scratch_streams(step, &seen);
        }
        if let Some(kind) = self.error.filter(|_| !self.stopped && !exits) {
            self.adopt(step.thread, kind, &seen);
        }
        if let (Action::Routing(routing), Some(routed)) = (&step.action, seen.routed) {
            self.compare_routing(step.thread, routing, routed);
        }
        let sees_lifetimes = seen.effects.is_some();
        self.compare_effects(seen.effects);
        if sees_lifetimes {
            self.compare_dropped();
        }
    }
}

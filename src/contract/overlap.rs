//! Which steps users may run at once, on two threads.

use super::admit::{Admitted, about, refuse};
use super::{Contract, Invalid, Options, Taken};
use crate::program::{Action, Program, Routing, Step, Target};

impl Contract {
    /// Two steps may overlap if neither depends on the other, so that either could come first.
    pub(crate) fn admit_overlap(&self, steps: [&Step; 2]) -> Admitted {
        let [first, second] = steps;
        if first.thread == second.thread {
            return refuse("a preempted step overlaps the next, which must be on another thread");
        }
        for step in steps {
            if !self.can_overlap(&step.action) {
                return refuse(format!("`{}` cannot overlap another step", step.action));
            }
            if step.fault.is_some() || step.capturing.is_some() {
                return refuse("a step that overlaps another has no failing call and no capture");
            }
        }
        // Streams and contexts are made to be shared. Other objects need not be thread-safe.
        match (&first.action, &second.action) {
            (
                Action::Call { arguments, .. },
                Action::Call {
                    arguments: others, ..
                },
            ) => {
                if let Some(&shared) = arguments.iter().find(|name| others.contains(name)) {
                    return about(shared, "is given to both of two steps that overlap");
                }
            }
            (one, other) if self.has_scope_object(first) && self.has_scope_object(second) => {
                return refuse(format!("`{one}` and `{other}` may share a scope object"));
            }
            _ => {}
        }
        for (one, other) in [(first, second), (second, first)] {
            self.admit(one)?;
            let mut after = self.clone();
            after.apply(0, one, Taken::Done);
            if after.admit(other).is_err() || after.refusal(other) != self.refusal(other) {
                let (one, other) = (&one.action, &other.action);
                return refuse(format!("`{other}` depends on whether `{one}` came first"));
            }
        }
        Ok(())
    }

    fn can_overlap(&self, action: &Action) -> bool {
        match action {
            Action::Make(made) => !made.foreign,
            Action::Drop(name) => self.object(*name).is_none_or(|entry| !entry.foreign),
            // Their order is judged from the calls of one thread.
            Action::Routing(Routing::Wait { .. } | Routing::Plan(_)) => false,
            Action::Collect(_) | Action::Count => false,
            other => other.calls_subject(),
        }
    }

    fn has_scope_object(&self, step: &Step) -> bool {
        match step.action {
            Action::With(target) => self.is_scope_object(target),
            Action::Drop(name) => self.is_scope_object(Target::Named(name)),
            Action::End(_) => self
                .thread(step.thread)
                .ending()
                .iter()
                .any(|it| it.is_object),
            _ => false,
        }
    }

    /// The steps whose preemptions make no sense, in a program that is otherwise valid.
    pub(super) fn invalid_overlaps(program: &Program, options: Options) -> Vec<(usize, Invalid)> {
        let mut invalid = Vec::new();
        if program.overlaps().is_empty() {
            return invalid;
        }
        let mut contract = Self::new(options);
        for made in &program.declarations {
            contract.declare(made, None);
        }
        let mut is_second = false;
        for (index, step) in program.steps.iter().enumerate() {
            if !std::mem::take(&mut is_second) && !step.preemptions.is_empty() {
                let admitted = match program.steps.get(index + 1) {
                    Some(next) => contract.admit_overlap([step, next]),
                    None => refuse("a preempted step overlaps the next, and this is the last"),
                };
                is_second = admitted.is_ok();
                invalid.extend(admitted.err().map(|cause| (index, cause)));
            }
            contract.apply(index, step, Taken::Done);
        }
        invalid
    }
}

//! Which of the contract's rules a step puts to the test, so that a pass can say what it means.

use super::{ContextId, Contract, Taken};
use crate::program::{Action, Exit, Foreign, Step};

macro_rules! rules {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Rule { $($variant,)* }

        impl Rule {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

rules! {
    NewThreadIsEmpty "new-thread-is-empty",
    BindsOverForeign "binds-over-foreign",
    RestoresNoContext "restores-no-context",
    RestoresOwnContext "restores-own-context",
    RestoresForeignContext "restores-foreign-context",
    RestoresStreams "restores-streams",
    RestoresOnUnwind "restores-on-unwind",
    EndClosesPushes "end-closes-pushes",
    PopIsRefused "pop-is-refused",
    ExitClosesScopes "exit-closes-scopes",
    CallsLeaveContext "calls-leave-context",
    ForeignPopUndoesUse "foreign-pop-undoes-use",
    DroppedStreamLives "dropped-stream-lives",
    DropsOnAnyThread "drops-on-any-thread",
    FailureChangesNothing "failure-changes-nothing",
    FailedEndCloses "failed-end-closes",
    NppNeedsDevice "npp-needs-device",
    NppFollowsStream "npp-follows-stream",
    RoutesAreCached "routes-are-cached",
    UsesSuppliedStream "uses-supplied-stream",
    BadOperationIsRefused "bad-operation-is-refused",
    ConflictsAreOrdered "conflicts-are-ordered",
    ManualEventsOrder "manual-events-order",
    DispatchesByPriority "dispatches-by-priority",
}

impl Contract {
    /// Ask before the step is applied.
    pub(crate) fn rules(&self, step: &Step, taken: Taken, mut tested: impl FnMut(Rule)) {
        let state = self.thread(step.thread);
        let mut when = |condition: bool, rule| {
            if condition {
                tested(rule);
            }
        };
        if let Action::Routing(routing) = &step.action
            && (taken == Taken::Done || self.forbids(step))
        {
            return self.routing_rules(step.thread, routing, when);
        }
        if self.forbids(step) {
            return when(step.action == Action::Pop, Rule::PopIsRefused);
        }
        let closing = match step.action {
            Action::End(_) => state.ending(),
            Action::Pop => state.popping(),
            _ => &[],
        };
        if taken == Taken::Failed {
            when(closing.is_empty(), Rule::FailureChangesNothing);
            return when(!closing.is_empty(), Rule::FailedEndCloses);
        }
        if let [scope, inner @ ..] = closing {
            let found = scope.saved_stack.last().copied();
            let restores = match found {
                None => Rule::RestoresNoContext,
                Some(found) if self.is_foreign(found) => Rule::RestoresForeignContext,
                Some(_) => Rule::RestoresOwnContext,
            };
            when(found != state.top(), restores);
            when(scope.saved_streams != state.streams, Rule::RestoresStreams);
            when(
                !inner.is_empty() && step.action != Action::Pop,
                Rule::EndClosesPushes,
            );
        }
        let over_foreign = state.top().is_some_and(|top| self.is_foreign(top));
        match step.action {
            Action::Use(_) | Action::With(_) | Action::Push(_) => {
                when(over_foreign, Rule::BindsOverForeign);
            }
            Action::End(exit) => when(exit != Exit::Normal, Rule::RestoresOnUnwind),
            Action::Look => when(state.top().is_none(), Rule::NewThreadIsEmpty),
            Action::Exit => when(state.in_scope(), Rule::ExitClosesScopes),
            Action::Init(_) | Action::Make(_) | Action::Work(_) | Action::Call { .. } => {
                when(true, Rule::CallsLeaveContext);
            }
            Action::Foreign(Foreign::Pop) => {
                let pushed_at = state.scopes.last().map(|scope| scope.opened_at);
                let chosen_at = state.stream().and_then(|chosen| chosen.step);
                when(chosen_at > pushed_at, Rule::ForeignPopUndoesUse);
            }
            Action::Drop(name) => {
                when(self.is_stream_in_use(name), Rule::DroppedStreamLives);
                let made_by = self.object(name).and_then(|entry| entry.made_by);
                when(made_by != Some(step.thread), Rule::DropsOnAnyThread);
            }
            _ => {}
        }
    }

    fn is_foreign(&self, context: ContextId) -> bool {
        match context {
            ContextId::Named(name, _) => self.object(name).is_some_and(|entry| entry.foreign),
            ContextId::Primary(_) => self.options.private_contexts,
            ContextId::Own(_) | ContextId::Unknown(..) => false,
        }
    }
}

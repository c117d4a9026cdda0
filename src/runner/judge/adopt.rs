//! Going on after a finding, so that one bug does not hide the next.
//!
//! The contract takes on the state that was observed. What the library has saved cannot be
//! seen, so whatever depends on that is taken on trust too.

use super::state::Judge;
use crate::contract::CurrentStream;
use crate::finding::Kind;
use crate::program::Thread;
use crate::runner::observation::{Observation, Stack};

impl Judge {
    pub(super) fn adopt(&mut self, thread: Thread, kind: Kind, seen: &Observation) {
        if kind == Kind::StrayContext {
            return;
        }
        let of_context = [
            Kind::ContextNotRestored,
            Kind::ContextChanged,
            Kind::WrongContext,
        ];
        // With another top than it should have, a library may restore another device's stream.
        if !of_context.contains(&kind) || self.profile.options.separate_scopes {
            self.unverifiable.getters.insert(thread);
        }
        self.unverifiable
            .scopes
            .extend(self.contract.thread(thread).open_scopes());
        self.adopt_stack(thread, &seen.stack);
        let stream = seen.getters.stream.flatten();
        let state = self.contract.thread_mut(thread);
        if let Some((stream, context)) = stream
            .and_then(|it| self.handles.stream(it))
            .zip(state.current())
        {
            let step = None;
            state.set_stream(CurrentStream {
                context,
                stream,
                step,
            });
        }
    }

    pub(super) fn adopt_stack(&mut self, thread: Thread, seen: &Stack) {
        let state = self.contract.thread_mut(thread);
        let name = |&seen| self.handles.context(seen);
        match seen {
            Stack::Unseen => {}
            Stack::Top(top) => state.adopt_top(top.as_ref().map(name)),
            Stack::Whole(stack) => {
                let stack: Vec<_> = stack.iter().map(name).collect();
                state.adopt_stack(stack[state.leftovers(stack.iter().copied())..].to_vec());
            }
        }
    }
}

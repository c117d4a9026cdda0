//! Going on after a finding, so that one fault does not hide the next.
//!
//! The contract takes the witnesses' word for the state. What the library has saved cannot be
//! seen, so whatever depends on that is taken on trust too.

use std::collections::BTreeSet;

use super::Judge;
use crate::contract::CurrentStream;
use crate::finding::Kind;
use crate::program::{Action, Foreign, Step, Thread};
use crate::runner::{Observation, Stack};

#[derive(Default)]
pub(super) struct Doubts {
    /// The steps that opened scopes in which something went wrong.
    scopes: BTreeSet<usize>,
    /// Threads on which the library's own idea of the stream or device has been wrong.
    getters: BTreeSet<Thread>,
}

impl Doubts {
    pub(super) fn covers_scope(&self, opened_at: Option<usize>) -> bool {
        opened_at.is_some_and(|index| self.scopes.contains(&index))
    }

    pub(super) fn covers_getters(&self, thread: Thread) -> bool {
        self.getters.contains(&thread)
    }

    pub(super) fn covers_any_getter(&self) -> bool {
        !self.getters.is_empty()
    }
}

impl Judge {
    /// After other kinds, the names in the program no longer stand for sound objects.
    pub(super) fn can_go_on_after(&self, kind: Kind) -> bool {
        use Kind::*;
        let is_of_state = matches!(
            kind,
            ContextNotRestored
                | ContextChanged
                | WrongContext
                | StreamNotRestored
                | WrongStream
                | WrongDevice
                | WrongRoute
                | UnexpectedError
                | MissingError
                | StrayContext
        );
        is_of_state && self.profile.is_remote()
    }

    /// Foreign code can no longer know what is safe to release.
    pub(super) fn is_unsafe_after_error(&self, step: &Step) -> bool {
        matches!(step.action, Action::Foreign(Foreign::Release(_))) && !self.run.findings.is_empty()
    }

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
            self.doubts.getters.insert(thread);
        }
        self.doubts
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

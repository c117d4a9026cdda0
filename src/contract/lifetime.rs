//! What must be alive.

use super::{ContextId, Contract, ObjectKind, StreamId};
use crate::program::{Name, Thread};

/// A thread's reference to a context, and perhaps to a stream in it.
#[derive(Clone, Copy)]
struct Reference {
    thread: Thread,
    context: ContextId,
    stream: Option<StreamId>,
}

impl Reference {
    fn new(thread: Thread, (context, stream): (ContextId, Option<StreamId>)) -> Self {
        Self {
            thread,
            context,
            stream,
        }
    }
}

fn stream_use(mut references: impl Iterator<Item = Reference>, name: Name) -> Option<String> {
    let reference = references.find(|reference| reference.stream == Some(StreamId::Named(name)))?;
    Some(format!("{} has it current or saved", reference.thread))
}

impl Contract {
    /// Everything that is on a stack, current or saved.
    fn references(&self) -> impl Iterator<Item = Reference> {
        self.threads.iter().flat_map(|(&thread, state)| {
            let saved = state.scopes.iter();
            let saved = saved.map(|scope| (&scope.saved_stack, &scope.saved_streams));
            let all = saved.chain([(&state.stack, &state.streams)]);
            let pairs = all.flat_map(|(stack, streams)| {
                let streams = streams.iter().map(|one| (one.context, Some(one.stream)));
                stack.iter().map(|&context| (context, None)).chain(streams)
            });
            pairs.map(move |pair| Reference::new(thread, pair))
        })
    }

    /// Those, and what open scopes entered: a subject may hold that until they end, but need not.
    fn possible_references(&self) -> impl Iterator<Item = Reference> {
        let entered = self.threads.iter().flat_map(|(&thread, state)| {
            let entered = state.scopes.iter().filter_map(|scope| scope.entered);
            entered.map(move |pair| Reference::new(thread, pair))
        });
        self.references().chain(entered)
    }

    pub(super) fn is_stream_in_use(&self, name: Name) -> bool {
        stream_use(self.references(), name).is_some()
    }

    /// Whether a dropped stream is held by no thread, even in the ways that a subject need not.
    pub(crate) fn is_stream_unused(&self, name: Name) -> bool {
        self.foreign_stream_blocker(name).is_none()
    }

    /// The same for a dropped context.
    pub(crate) fn is_context_unused(&self, context: ContextId) -> bool {
        self.foreign_context_blocker(context).is_none()
    }

    /// The named contexts that a thread may be holding.
    pub(crate) fn contexts_known_to(&self, thread: Thread) -> impl Iterator<Item = Name> {
        let references = self.possible_references();
        references.filter_map(move |reference| match reference.context {
            ContextId::Named(name, _) if reference.thread == thread => Some(name),
            _ => None,
        })
    }

    /// Why the stream must be alive, if it must.
    pub(crate) fn stream_need(&self, name: Name) -> Option<String> {
        stream_use(self.references(), name).or_else(|| self.programs_need(name))
    }

    fn programs_need(&self, name: Name) -> Option<String> {
        let is_live = self.live.contains_key(&name);
        is_live.then(|| "the program holds it".into())
    }

    /// Why the subject must keep the context alive, if it must. A default stream is no reason.
    pub(crate) fn context_need(&self, context: ContextId) -> Option<String> {
        if let ContextId::Named(name, _) = context {
            // Nothing needs one that was never made.
            self.object(name)?;
            if let Some(need) = self.programs_need(name) {
                return Some(need);
            }
        }
        let is_default = |reference: &Reference| {
            matches!(
                reference.stream,
                Some(StreamId::Legacy | StreamId::PerThread)
            )
        };
        self.context_use(
            self.references().filter(|reference| !is_default(reference)),
            context,
        )
    }

    /// Why foreign code may not destroy the context, if it may not.
    pub(super) fn foreign_context_blocker(&self, context: ContextId) -> Option<String> {
        self.context_use(self.possible_references(), context)
    }

    /// Why foreign code may not destroy the stream, if it may not.
    pub(super) fn foreign_stream_blocker(&self, name: Name) -> Option<String> {
        stream_use(self.possible_references(), name)
    }

    fn context_use(
        &self,
        mut references: impl Iterator<Item = Reference>,
        context: ContextId,
    ) -> Option<String> {
        if let Some(reference) = references.find(|reference| reference.context == context) {
            let what = reference.stream.map_or("it", |_| "a stream of it");
            return Some(format!("{} has {what} current or saved", reference.thread));
        }
        let (stream, _) = self
            .live_objects()
            .find(|(_, entry)| entry.kind == ObjectKind::Stream(context))?;
        Some(format!("it owns the live stream `{stream}`"))
    }
}

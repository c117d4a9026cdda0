//! What must be alive.

use super::{ContextId, Contract, StreamId, Thing};
use crate::program::{Name, Thread};

/// A thread's hold on a context, and perhaps on a stream in it.
#[derive(Clone, Copy)]
struct Claim {
    thread: Thread,
    context: ContextId,
    stream: Option<StreamId>,
}

impl Claim {
    fn new(thread: Thread, (context, stream): (ContextId, Option<StreamId>)) -> Self {
        Self {
            thread,
            context,
            stream,
        }
    }
}

fn stream_use(mut claims: impl Iterator<Item = Claim>, name: Name) -> Option<String> {
    let claim = claims.find(|claim| claim.stream == Some(StreamId::Named(name)))?;
    Some(format!("{} has it current or saved", claim.thread))
}

impl Contract {
    /// Everything that is on a stack, current or saved.
    fn claims(&self) -> impl Iterator<Item = Claim> {
        self.threads.iter().flat_map(|(&thread, state)| {
            let saved = state.scopes.iter();
            let saved = saved.map(|scope| (&scope.saved_stack, &scope.saved_streams));
            let all = saved.chain([(&state.stack, &state.streams)]);
            let held = all.flat_map(|(stack, streams)| {
                let streams = streams.iter().map(|one| (one.context, Some(one.stream)));
                stack.iter().map(|&context| (context, None)).chain(streams)
            });
            held.map(move |held| Claim::new(thread, held))
        })
    }

    /// Those, and what open scopes entered: a subject may hold that until they end, but need not.
    fn possible_claims(&self) -> impl Iterator<Item = Claim> {
        let entered = self.threads.iter().flat_map(|(&thread, state)| {
            let entered = state.scopes.iter().filter_map(|scope| scope.entered);
            entered.map(move |held| Claim::new(thread, held))
        });
        self.claims().chain(entered)
    }

    pub(super) fn is_stream_in_use(&self, name: Name) -> bool {
        stream_use(self.claims(), name).is_some()
    }

    /// Whether a dropped stream is held by no thread, even in the ways that a subject need not.
    pub(crate) fn is_stream_unused(&self, name: Name) -> bool {
        self.foreign_stream_obstacle(name).is_none()
    }

    /// The same for a dropped context.
    pub(crate) fn is_context_unused(&self, context: ContextId) -> bool {
        self.foreign_obstacle(context).is_none()
    }

    /// The named contexts that a thread may be holding.
    pub(crate) fn contexts_known_to(&self, thread: Thread) -> impl Iterator<Item = Name> {
        let claims = self.possible_claims();
        claims.filter_map(move |claim| match claim.context {
            ContextId::Named(name, _) if claim.thread == thread => Some(name),
            _ => None,
        })
    }

    /// Why the stream must be alive, if it must.
    pub(crate) fn stream_need(&self, name: Name) -> Option<String> {
        stream_use(self.claims(), name).or_else(|| self.programs_need(name))
    }

    fn programs_need(&self, name: Name) -> Option<String> {
        let is_held = self.held.contains_key(&name);
        is_held.then(|| "the program holds it".into())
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
        let is_default =
            |claim: &Claim| matches!(claim.stream, Some(StreamId::Legacy | StreamId::PerThread));
        self.context_use(self.claims().filter(|claim| !is_default(claim)), context)
    }

    /// Why foreign code may not destroy the context, if it may not.
    pub(super) fn foreign_obstacle(&self, context: ContextId) -> Option<String> {
        self.context_use(self.possible_claims(), context)
    }

    /// Why foreign code may not destroy the stream, if it may not.
    pub(super) fn foreign_stream_obstacle(&self, name: Name) -> Option<String> {
        stream_use(self.possible_claims(), name)
    }

    fn context_use(
        &self,
        mut claims: impl Iterator<Item = Claim>,
        context: ContextId,
    ) -> Option<String> {
        if let Some(claim) = claims.find(|claim| claim.context == context) {
            let what = claim.stream.map_or("it", |_| "a stream of it");
            return Some(format!("{} has {what} current or saved", claim.thread));
        }
        let (stream, _) = self
            .held()
            .find(|(_, entry)| entry.thing == Thing::Stream(context))?;
        Some(format!("it owns the live stream `{stream}`"))
    }
}

//! Which driver handles go with the program's names. The driver may hand out a value again.

use std::collections::{BTreeMap, BTreeSet};

use crate::contract::{ContextId, StreamId};
use crate::driver::StreamHandle;
use crate::program::Name;
use crate::runner::seen::SeenContext;

#[derive(Default)]
pub(super) struct Handles {
    /// Live contexts other than the primary ones.
    contexts: BTreeMap<usize, ContextId>,
    streams: BTreeMap<Name, usize>,
    /// The reverse. A library with a pool may give one handle to several names.
    names: BTreeMap<usize, BTreeSet<Name>>,
    /// The context of every live stream, named or not.
    owners: BTreeMap<usize, SeenContext>,
}

impl Handles {
    pub(super) fn name_context(&mut self, seen: SeenContext, name: Name) {
        let id = ContextId::Named(name, seen.gpu);
        self.contexts.insert(seen.handle, id);
    }

    pub(super) fn name_stream(&mut self, handle: usize, name: Name) {
        self.streams.insert(name, handle);
        self.names.entry(handle).or_default().insert(name);
    }

    /// A private context without a name is the subject's own, if that is expected and the device
    /// has none yet.
    pub(super) fn recognise(
        &mut self,
        seen: SeenContext,
        expected: Option<ContextId>,
    ) -> ContextId {
        let own = ContextId::Own(seen.gpu);
        let is_new = matches!(self.context(seen), ContextId::Unknown(..));
        if is_new && expected == Some(own) && !self.contexts.values().any(|&id| id == own) {
            self.contexts.insert(seen.handle, own);
        }
        self.context(seen)
    }

    pub(super) fn context(&self, seen: SeenContext) -> ContextId {
        if seen.primary {
            return ContextId::Primary(seen.gpu);
        }
        let known = self.contexts.get(&seen.handle).copied();
        known.unwrap_or(ContextId::Unknown(seen.handle, seen.gpu))
    }

    pub(super) fn is_stream(&self, handle: usize, expected: StreamId) -> bool {
        match expected {
            StreamId::Legacy => handle == StreamHandle::LEGACY.raw(),
            StreamId::PerThread => handle == StreamHandle::PER_THREAD.raw(),
            StreamId::Named(name) => self.streams.get(&name) == Some(&handle),
        }
    }

    pub(super) fn stream(&self, handle: usize) -> Option<StreamId> {
        let named = self.names.get(&handle).and_then(BTreeSet::first);
        let named = named.map(|&name| StreamId::Named(name));
        let mut known = [StreamId::Legacy, StreamId::PerThread]
            .into_iter()
            .chain(named);
        known.find(|&id| self.is_stream(handle, id))
    }

    pub(super) fn show_stream(&self, handle: usize) -> String {
        let known = self.stream(handle);
        known.map_or_else(|| "another stream".into(), |id| id.to_string())
    }

    pub(super) fn has_stream(&self, name: Name) -> bool {
        self.streams.contains_key(&name)
    }

    pub(super) fn has_context(&self, context: ContextId) -> bool {
        self.contexts.values().any(|&known| known == context)
    }

    pub(super) fn has_streams(&self, context: ContextId) -> bool {
        self.owners
            .values()
            .any(|&seen| self.context(seen) == context)
    }

    pub(super) fn stream_created(&mut self, handle: usize, owner: SeenContext) {
        self.owners.insert(handle, owner);
    }

    pub(super) fn stream_destroyed(&mut self, handle: usize) {
        self.owners.remove(&handle);
        for name in self.names.remove(&handle).unwrap_or_default() {
            self.streams.remove(&name);
        }
    }

    pub(super) fn context_destroyed(&mut self, seen: SeenContext) {
        self.contexts.remove(&seen.handle);
    }
}

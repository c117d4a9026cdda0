//! Which of a real driver's handles are alive. The driver cannot be asked: it may crash on one that
//! is not, and a pooled context is never really destroyed.

use std::collections::BTreeMap;

use super::tracked::{Event, LiveResource, Resource};
use crate::driver::{Address, ContextHandle, DriverError, Status};
use crate::finding::{Finding, Kind};
use crate::program::Gpu;
use crate::runner::observation::Effect;
use crate::runner::seen::SeenContext;

#[derive(Clone, Copy)]
pub(super) struct ContextEntry {
    pub(super) seen: SeenContext,
    /// Retains of a primary context, or 1 for a live private one.
    pub(super) references: u32,
}

#[derive(Default)]
pub(super) struct HandleTable {
    /// Destroyed ones stay until their handle is used again, as they may still be on a stack.
    pub(super) contexts: BTreeMap<ContextHandle, ContextEntry>,
    /// Each with its size, if it is memory.
    resources: BTreeMap<Resource, (LiveResource, usize)>,
    pub(super) events: Vec<Event>,
}

impl HandleTable {
    pub(super) fn note(&mut self, effect: Effect) {
        self.events.push(Event::Effect(effect));
    }

    pub(super) fn live_contexts(&self) -> impl Iterator<Item = (ContextHandle, ContextEntry)> {
        let all = self
            .contexts
            .iter()
            .map(|(&handle, &entry)| (handle, entry));
        all.filter(|(_, entry)| entry.references > 0)
    }

    pub(super) fn live_primary(&self, gpu: Gpu) -> Option<(ContextHandle, ContextEntry)> {
        self.live_contexts()
            .find(|(_, entry)| entry.seen.primary && entry.seen.gpu == gpu)
    }

    pub(super) fn live_resources(&self) -> impl Iterator<Item = LiveResource> {
        self.resources.values().map(|&(live, _)| live)
    }

    pub(super) fn get(&self, resource: Resource) -> Option<LiveResource> {
        self.resources.get(&resource).map(|&(live, _)| live)
    }

    pub(super) fn memory_at(&self, address: Address) -> Option<LiveResource> {
        let below = Resource::Memory(Address(0))..=Resource::Memory(address);
        let (resource, &(live, bytes)) = self.resources.range(below).next_back()?;
        matches!(resource, Resource::Memory(base) if address.0 - base.0 < bytes as u64)
            .then_some(live)
    }

    pub(super) fn add_reference(&mut self, context: ContextHandle, gpu: Gpu, primary: bool) {
        let handle = context.raw();
        let seen = SeenContext {
            handle,
            gpu,
            primary,
        };
        let references = self.contexts.get(&context).map_or(0, |it| it.references) + 1;
        self.contexts
            .insert(context, ContextEntry { seen, references });
        if references == 1 {
            self.note(Effect::ContextCreated(seen));
        }
    }

    /// Returns the resources that end with the context, if this was its last reference.
    pub(super) fn remove_reference(&mut self, context: ContextHandle) -> Vec<Resource> {
        let Some(entry) = self.contexts.get_mut(&context) else {
            return Vec::new();
        };
        entry.references = entry.references.saturating_sub(1);
        if entry.references > 0 {
            return Vec::new();
        }
        let seen = entry.seen;
        self.note(Effect::ContextDestroyed(seen));
        let inside = self.live_resources().filter(|it| it.context == Some(seen));
        let inside: Vec<_> = inside.map(|it| it.resource).collect();
        for &resource in &inside {
            self.remove(resource);
            self.events.push(Event::EndedWithContext(resource));
        }
        inside
    }

    pub(super) fn add(&mut self, live: LiveResource, bytes: usize) {
        if let (Resource::Stream(stream), Some(owner)) = (live.resource, live.context) {
            self.note(Effect::StreamCreated(stream.raw(), owner));
        }
        self.resources.insert(live.resource, (live, bytes));
    }

    pub(super) fn remove(&mut self, resource: Resource) {
        if let (Some(_), Resource::Stream(stream)) = (self.resources.remove(&resource), resource) {
            self.note(Effect::StreamDestroyed(stream.raw()));
        }
    }

    /// Reports a call that was kept from the driver, and gives its error.
    pub(super) fn refuse(&mut self, call: &'static str, noun: &str, status: Status) -> DriverError {
        let message = format!("{call} was given a destroyed {noun}");
        self.note(Finding::new(Kind::UseAfterDestroy, message).into());
        DriverError::new(call, status)
    }
}

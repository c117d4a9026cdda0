//! The recorder's account of what is alive in the driver, and who answers for it.

use std::collections::BTreeMap;

use crate::driver::{
    Address, ContextHandle, DriverError, EventHandle, Status, StreamHandle, StreamOptions,
};
use crate::finding::{Finding, Kind};
use crate::program::Gpu;
use crate::runner::{Effect, SeenContext, plural};

/// Something that is made in a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Stream(StreamHandle),
    Event(EventHandle),
    Memory(Address),
    Pinned(Address),
}

impl Resource {
    fn noun(self) -> &'static str {
        match self {
            Self::Stream(_) => "stream",
            Self::Event(_) => "event",
            Self::Memory(_) | Self::Pinned(_) => "allocation",
        }
    }
}

pub(super) struct ResourceEntry {
    pub(super) context: SeenContext,
    /// Whether the subject must give it back. It need not once its attempt has been made to fail.
    pub(super) owed: bool,
    /// Stream-ordered memory does. Its context is that of the stream on which it was allocated.
    pub(super) outlives_context: bool,
    pub(super) options: Option<StreamOptions>,
}

pub(super) struct ContextEntry {
    pub(super) seen: SeenContext,
    /// Retains of a primary context, or 1 for a live private one.
    pub(super) references: u32,
    /// How many of them are the subject's.
    pub(super) subjects: u32,
    /// How many of those it tried to give back, in a call that was made to fail.
    pub(super) forgiven: u32,
}

#[derive(Default)]
pub(super) struct Books {
    /// Dead ones stay until their handle is used again, as they may still be on a stack.
    pub(super) contexts: BTreeMap<ContextHandle, ContextEntry>,
    pub(super) resources: BTreeMap<Resource, ResourceEntry>,
    pub(super) effects: Vec<Effect>,
}

impl Books {
    pub(super) fn violation(&mut self, kind: Kind, message: String) {
        let finding = Finding::new(kind, message);
        self.effects.push(Effect::Violation(Box::new(finding)));
    }

    pub(super) fn live_context(&self, context: ContextHandle) -> Option<SeenContext> {
        let entry = self.contexts.get(&context)?;
        (entry.references > 0).then_some(entry.seen)
    }

    pub(super) fn primary(&mut self, gpu: Gpu) -> Option<(ContextHandle, &mut ContextEntry)> {
        let mut contexts = self.contexts.iter_mut();
        let found = contexts.find(|(_, entry)| entry.seen.primary && entry.seen.gpu == gpu);
        found.map(|(handle, entry)| (*handle, entry))
    }

    pub(super) fn add_reference(&mut self, context: ContextHandle, seen: SeenContext, owed: bool) {
        let dead = || ContextEntry {
            seen,
            references: 0,
            subjects: 0,
            forgiven: 0,
        };
        let entry = self.contexts.entry(context).or_insert_with(dead);
        if entry.references == 0 {
            *entry = dead();
            self.effects.push(Effect::ContextBorn(seen));
        }
        entry.references += 1;
        entry.subjects += u32::from(owed);
    }

    /// Returns the resources that die with the context, if this was its last reference.
    pub(super) fn remove_reference(&mut self, context: ContextHandle, owed: bool) -> Vec<Resource> {
        let Some(entry) = self.contexts.get_mut(&context) else {
            return Vec::new();
        };
        entry.references = entry.references.saturating_sub(1);
        entry.subjects = entry.subjects.saturating_sub(owed.into());
        if entry.references > 0 {
            return Vec::new();
        }
        let seen = entry.seen;
        self.effects.push(Effect::ContextGone(seen));
        let inside = self
            .resources
            .iter()
            .filter(|(_, entry)| entry.context == seen && !entry.outlives_context);
        let inside: Vec<_> = inside.map(|(resource, _)| *resource).collect();
        self.report_leaks(&inside);
        inside.iter().for_each(|&resource| self.remove(resource));
        inside
    }

    pub(super) fn is_anything_owed(&self) -> bool {
        self.resources.values().any(|one| one.owed)
            || self
                .contexts
                .values()
                .any(|one| one.subjects > one.forgiven)
    }

    /// Whether the context has one reference left, and the subject still has something made in it.
    pub(super) fn would_take_subjects_along(&self, context: ContextHandle) -> bool {
        let is_inside = |one: &ResourceEntry| one.owed && one.context.handle == context.raw();
        self.contexts
            .get(&context)
            .is_some_and(|one| one.references == 1)
            && self.resources.values().any(is_inside)
    }

    pub(super) fn add(&mut self, resource: Resource, entry: ResourceEntry) {
        if let Resource::Stream(stream) = resource {
            self.effects
                .push(Effect::StreamBorn(stream.raw(), entry.context));
        }
        self.resources.insert(resource, entry);
    }

    pub(super) fn remove(&mut self, resource: Resource) {
        if let (Some(_), Resource::Stream(stream)) = (self.resources.remove(&resource), resource) {
            self.effects.push(Effect::StreamGone(stream.raw()));
        }
    }

    /// Refuses a stale handle, on which a real driver might crash.
    pub(super) fn require(
        &mut self,
        call: &'static str,
        resource: Resource,
    ) -> Result<SeenContext, DriverError> {
        if let Some(entry) = self.resources.get(&resource) {
            return Ok(entry.context);
        }
        Err(self.stale(call, resource.noun(), Status::INVALID_HANDLE))
    }

    pub(super) fn stale(&mut self, call: &'static str, noun: &str, status: Status) -> DriverError {
        let message = format!("{call} was given a destroyed {noun}");
        self.violation(Kind::UseAfterDestroy, message);
        DriverError::new(call, status)
    }

    pub(super) fn report_leaks(&mut self, resources: &[Resource]) {
        let mut counts = BTreeMap::<_, u64>::new();
        let owed = |resource: &&Resource| self.resources.get(resource).is_some_and(|one| one.owed);
        for resource in resources.iter().filter(owed) {
            *counts.entry(resource.noun()).or_default() += 1;
        }
        for (noun, count) in counts {
            let message = format!("the library never gave back {}", plural(count, noun));
            self.violation(Kind::Leak, message);
        }
    }

    pub(super) fn report_leaked_contexts(&mut self) {
        let leaked = self
            .contexts
            .values()
            .filter(|entry| entry.subjects > entry.forgiven);
        let messages = leaked.map(|entry| match entry.seen {
            SeenContext {
                gpu, primary: true, ..
            } => {
                let retains = plural((entry.subjects - entry.forgiven).into(), "retain");
                format!("the library is gone, but {retains} of primary({gpu}) had no release")
            }
            SeenContext { gpu, .. } => {
                format!("the library is gone, but its private context on {gpu} is still alive")
            }
        });
        for message in messages.collect::<Vec<_>>() {
            self.violation(Kind::ContextLeaked, message);
        }
    }
}

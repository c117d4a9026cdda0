//! Which of the things that the backend says are alive are the subject's to release.

use std::collections::{BTreeMap, BTreeSet};

use crate::driver::{ContextHandle, Device};
use crate::finding::{Finding, Kind};
use crate::runner::coverage::plural;
use crate::runner::in_process::backend::{LiveResource, Resource, TrackedDriver};
use crate::runner::seen::SeenContext;

/// The retains of a primary context that are not the subject's to release.
#[derive(Clone, Copy, Default)]
pub(super) struct OtherRetains {
    pub(super) foreign: u32,
    /// The subject's, whose release was made to fail.
    pub(super) release_failed: u32,
}

/// Everything is the subject's, unless it is listed here.
#[derive(Default)]
pub(super) struct Ownership {
    /// What foreign code made, and what the subject could not release for an injected fault.
    others: BTreeSet<Resource>,
    retains: BTreeMap<Device, OtherRetains>,
}

impl Ownership {
    pub(super) fn set_owned(&mut self, resource: Resource, by_subject: bool) {
        match by_subject {
            true => self.others.remove(&resource),
            false => self.others.insert(resource),
        };
    }

    pub(super) fn retains(&mut self, device: Device) -> &mut OtherRetains {
        self.retains.entry(device).or_default()
    }

    /// Each live context with how many of its references are the subject's to release, if any are.
    fn owned_contexts(&self, backend: &dyn TrackedDriver) -> Vec<(SeenContext, u32)> {
        let count = |context: SeenContext| {
            if !context.primary {
                let handle = ContextHandle::from_raw(context.handle);
                return handle
                    .is_some_and(|it| self.owns(Resource::Context(it)))
                    .into();
            }
            let device = Device(context.gpu.0);
            let others = self.retains.get(&device).copied().unwrap_or_default();
            backend
                .retain_count(device)
                .saturating_sub(others.foreign + others.release_failed)
        };
        let counted = backend
            .live_contexts()
            .into_iter()
            .map(|it| (it, count(it)));
        counted.filter(|&(_, count)| count > 0).collect()
    }

    fn owns(&self, resource: Resource) -> bool {
        !self.others.contains(&resource)
    }

    pub(super) fn owns_anything(&self, backend: &dyn TrackedDriver) -> bool {
        backend
            .live_resources()
            .iter()
            .any(|it| self.owns(it.resource))
            || !self.owned_contexts(backend).is_empty()
    }

    /// Stream-ordered memory counts for each context of its device: freeing it takes a stream.
    pub(super) fn owns_anything_in(
        &self,
        backend: &dyn TrackedDriver,
        context: SeenContext,
    ) -> bool {
        let is_inside =
            |it: &&LiveResource| it.context.map_or(it.gpu == context.gpu, |it| it == context);
        let live = backend.live_resources();
        live.iter()
            .filter(is_inside)
            .any(|it| self.owns(it.resource))
    }

    /// One finding for each sort of thing among these that was the subject's to release.
    pub(super) fn leaks(&self, left: impl IntoIterator<Item = Resource>) -> Vec<Finding> {
        let mut counts = BTreeMap::<_, u64>::new();
        for resource in left.into_iter().filter(|&it| self.owns(it)) {
            *counts.entry(resource.noun()).or_default() += 1;
        }
        let leak = |(noun, count)| {
            let message = format!("the library never gave back {}", plural(count, noun));
            Finding::new(Kind::Leak, message)
        };
        counts.into_iter().map(leak).collect()
    }

    /// All that the subject has left behind, once it is gone.
    pub(super) fn final_leaks(&self, backend: &dyn TrackedDriver) -> Vec<Finding> {
        let leak = |(SeenContext { gpu, primary, .. }, count): (_, u32)| {
            let left = match primary {
                true => format!(
                    "{} of primary({gpu}) had no release",
                    plural(count.into(), "retain")
                ),
                false => format!("its private context on {gpu} is still alive"),
            };
            Finding::new(
                Kind::ContextLeaked,
                format!("the library is gone, but {left}"),
            )
        };
        let contexts = self.owned_contexts(backend).into_iter().map(leak);
        let resources = backend.live_resources().into_iter().map(|it| it.resource);
        contexts.chain(self.leaks(resources)).collect()
    }
}

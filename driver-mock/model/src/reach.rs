//! Which memory a device's kernels can reach. These rules need two GPUs, so they are the docs'.

use std::sync::Arc;

use crate::check::{MemoryAccess, MisuseKind};
use crate::memory::DEVICE_ADDRESSES;
use crate::{Allocation, Context, Device, MemoryKind, Model, ThreadId};

/// A lower number that PTX adds to an address is more likely an offset than a pointer.
const LOWEST_LIKELY_POINTER: u64 = 1 << 40;
const END_OF_USER_SPACE: u64 = 1 << 47;

impl Model {
    /// Another device's memory takes peer access, or for a pool's, access to that pool.
    fn access_lacking(
        &self,
        context: Context,
        device: Device,
        memory: &Allocation,
    ) -> Option<&'static str> {
        match memory.kind {
            kind if kind.is_on_host() || memory.device == device => None,
            MemoryKind::Mapped => None,
            MemoryKind::Pooled(pool) => {
                (self.pool_access(pool, device) == Ok(0)).then_some("access to its pool")
            }
            _ => {
                // A context that is being destroyed has lost its peers, but its work goes on.
                let (own, owner) = (self.live(context).ok()?, memory.context?);
                // What a context opens from another process comes with peer access.
                (owner != context && self.context_is_alive(owner) && !own.peers.contains(&owner))
                    .then_some("peer access")
            }
        }
    }

    /// The same for one address. A mapping has access of its own.
    pub(crate) fn lacks_at(
        &self,
        context: Context,
        device: Device,
        memory: &Allocation,
        address: u64,
    ) -> Option<&'static str> {
        match memory.kind {
            MemoryKind::Mapped => (!self.is_mapped_for(address, Some(device)))
                .then_some("a mapping that it may access"),
            _ => self.access_lacking(context, device, memory),
        }
    }

    /// Whether the thread's kernels could use the memory. If not, it has no device pointer.
    pub(crate) fn is_in_reach(&self, thread: ThreadId, memory: &Allocation) -> bool {
        let device = self.runtime_device(thread);
        match self.context_in_use(thread).ok().or(self.primary_of(device)) {
            Some(context) => self.access_lacking(context, device, memory).is_none(),
            None => memory.kind.is_on_host() || memory.device == device,
        }
    }

    /// From field reports: between devices, only a peer copy takes pool memory without access to it.
    pub(crate) fn may_copy(&self, context: Context, [from, to]: [Allocation; 2]) -> bool {
        let device = self.contexts[context].device;
        let is_denied = |end: &Allocation| {
            matches!(end.kind, MemoryKind::Pooled(_))
                && self.access_lacking(context, device, end).is_some()
        };
        from.kind.is_on_host()
            || to.kind.is_on_host()
            || from.device == to.device
            || !(is_denied(&from) || is_denied(&to))
    }

    /// For a kernel that is not executed: reports each declared or inferred access out of its reach.
    pub(crate) fn check_reach(
        &self,
        context: Context,
        kernel: &Arc<str>,
        accesses: &[MemoryAccess],
    ) {
        let device = self.contexts[context].device;
        for access in accesses {
            let address = access.addresses.start;
            let is_pageable = || {
                (access.certain || (LOWEST_LIKELY_POINTER..END_OF_USER_SPACE).contains(&address))
                    && !DEVICE_ADDRESSES.contains(&address)
                    && !self.memory.is_stale_on_host(address)
            };
            let (object, place) = match self.memory.block(address) {
                Some(block) => {
                    let Some(lacks) = self.lacks_at(context, device, &block.allocation, address)
                    else {
                        continue;
                    };
                    let Some(object) = self.checker.ledger.memory_near(address, 0) else {
                        continue;
                    };
                    let place = format!("{}, from gpu{} without {lacks}", object.name, device.0);
                    (Some(object), place)
                }
                None if is_pageable() => (None, "pageable host memory".into()),
                None => continue,
            };
            let (kind, verb) = match access.certain {
                true => (MisuseKind::IllegalAddress, "accesses"),
                false => (MisuseKind::PossibleIllegalAddress, "may access"),
            };
            let ledger = &self.checker.ledger;
            ledger.blame_kernel(kind, kernel, object, format!("{verb} {place}"));
        }
    }
}

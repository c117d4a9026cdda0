//! The runtime's allocations, where they differ from the driver's.

use crate::pointer::NO_DEVICE;
use crate::{MemoryKind, Model, Result, ThreadId};

/// The fields that `cudaPointerAttributes` has in every release.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PointerAttributes {
    kind: u32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

/// Measured: unlike the driver, the runtime answers a request for no bytes with null.
fn unless_empty<T: Default>(size: u64, allocate: impl FnOnce() -> Result<T>) -> Result<T> {
    if size == 0 {
        Ok(T::default())
    } else {
        allocate()
    }
}

impl Model {
    /// `cudaMalloc`.
    pub fn runtime_alloc(&mut self, thread: ThreadId, size: u64) -> Result<u64> {
        unless_empty(size, || self.alloc(thread, size))
    }

    /// `cudaMallocManaged`.
    pub fn runtime_alloc_managed(
        &mut self,
        thread: ThreadId,
        size: u64,
        flags: u32,
    ) -> Result<u64> {
        unless_empty(size, || self.alloc_managed(thread, size, flags))
    }

    /// `cudaHostAlloc` and `cudaMallocHost`.
    pub fn runtime_alloc_pinned(&mut self, thread: ThreadId, size: u64, flags: u32) -> Result<u64> {
        unless_empty(size, || self.alloc_pinned(thread, size, flags))
    }

    /// `cudaMallocPitch`: the address and the pitch.
    pub fn runtime_alloc_pitched(
        &mut self,
        thread: ThreadId,
        width: u64,
        height: u64,
    ) -> Result<(u64, u64)> {
        unless_empty(width.min(height), || {
            self.alloc_pitched(thread, width, height, 4)
        })
    }

    /// `cudaPointerGetAttributes`. Measured: it binds no context, and without one nothing has a
    /// device pointer.
    pub fn runtime_pointer_attributes(&self, thread: ThreadId, address: u64) -> PointerAttributes {
        let found = self.allocation_at(address);
        let (kind, on_host) = match found.map(|allocation| allocation.kind) {
            None => (0, address),
            Some(MemoryKind::Pinned | MemoryKind::Registered) => (1, address),
            Some(MemoryKind::Managed) => (3, address),
            Some(_) => (2, 0),
        };
        let on_device = self.address_on_device(thread, address);
        PointerAttributes {
            kind,
            device: found.map_or(NO_DEVICE, |allocation| allocation.device.0),
            on_device,
            on_host,
        }
    }
}

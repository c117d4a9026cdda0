//! The runtime's memory calls, where they differ from the driver's.

use super::errors;
use crate::pointer::NO_DEVICE;
use crate::{MemoryKind, Model, Place, Result, Stream, ThreadId, Transfer};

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

impl Transfer {
    /// One run of bytes, in the direction that a `cudaMemcpyKind` gives.
    pub fn directed(to: u64, from: u64, size: u64, direction: u32) -> Result<Self> {
        let (to, from) = match direction {
            0 | 4 => (Place::any(to), Place::any(from)),
            1 => (Place::device(to), Place::host(from)),
            2 => (Place::host(to), Place::device(from)),
            3 => (Place::device(to), Place::device(from)),
            _ => return Err(errors::INVALID_DIRECTION),
        };
        Ok(Self::new(to, from, size))
    }

    /// For `cudaMemcpy2D`: the same on `height` rows.
    pub fn with_rows(self, to_pitch: u64, from_pitch: u64, height: u64) -> Result<Self> {
        if height > 1 && self.width > to_pitch.min(from_pitch) {
            return Err(errors::INVALID_PITCH);
        }
        Ok(Self {
            to: self.to.with_pitch(to_pitch),
            from: self.from.with_pitch(from_pitch),
            height,
            ..self
        })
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

    /// What `cudaMallocAsync` and `cudaFreeAsync` do first. Measured: they bind no context for a
    /// created stream.
    pub fn runtime_bind_for(&mut self, thread: ThreadId, stream: Stream) -> Result<()> {
        match stream {
            Stream::NULL | Stream::LEGACY | Stream::PER_THREAD => self.runtime_bind(thread),
            _ => Ok(()),
        }
    }

    /// `cudaPointerGetAttributes`.
    pub fn runtime_pointer_attributes(&self, thread: ThreadId, address: u64) -> PointerAttributes {
        let found = self.allocation_at(address);
        let (kind, on_device, on_host) = match found.map(|allocation| allocation.kind) {
            None => (0, 0, address),
            Some(MemoryKind::Pinned | MemoryKind::Registered) => (1, address, address),
            Some(MemoryKind::Managed) => (3, address, address),
            Some(_) if found.is_some_and(|it| self.is_in_reach(thread, &it)) => (2, address, 0),
            Some(_) => (2, 0, 0),
        };
        PointerAttributes {
            kind,
            device: found.map_or(NO_DEVICE, |allocation| allocation.device.0),
            on_device,
            on_host,
        }
    }
}

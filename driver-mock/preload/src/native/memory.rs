//! The model's memory, in this process's address space.
//!
//! A device address is never mapped, so the host faults on it as it does with a GPU. The bytes
//! behind it lie in a second mapping, one for each allocation.

use std::ptr;
use std::sync::{Arc, PoisonError, RwLock};

use model::{Buffer, Memory, SparseBuffer};

use super::device_pages::DevicePages;
use super::mapping::{self, Mapping};

pub struct MappedMemory;

impl Memory for MappedMemory {
    fn device(&mut self, base: u64, size: u64) -> Arc<dyn Buffer> {
        Arc::new(SparseBuffer::new(base, size, DevicePages::new(size)))
    }

    fn pinned(&mut self, size: u64) -> Option<(u64, Arc<dyn Buffer>)> {
        let (mapping, is_live) = (Mapping::anonymous(size)?, RwLock::new(true));
        Some((mapping.address, Arc::new(Pinned { mapping, is_live })))
    }

    fn pageable(&self) -> Arc<dyn Buffer> {
        Arc::new(Pageable)
    }

    fn registered(&self) -> Arc<dyn Buffer> {
        Arc::new(Registered)
    }
}

struct Pinned {
    mapping: Mapping,
    /// A copy of another context's can still be running when the memory is freed.
    is_live: RwLock<bool>,
}

impl Buffer for Pinned {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let is_live = self.is_live.read().unwrap_or_else(PoisonError::into_inner);
        *is_live && Pageable.read(address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        let is_live = self.is_live.read().unwrap_or_else(PoisonError::into_inner);
        if *is_live {
            Pageable.write(address, bytes);
        }
    }

    /// Only checksums gather, and the program may have protected these pages since it copied them.
    fn gather(&self, addresses: &[u64], into: &mut [u8]) -> bool {
        mapping::try_gather(addresses, into)
    }

    /// The program's own stale accesses then fault, as on a GPU.
    fn discard(&self) {
        *self.is_live.write().unwrap_or_else(PoisonError::into_inner) = false;
        // SAFETY: `read` and `write` have finished, and do nothing from now on.
        unsafe { self.mapping.forbid() };
    }
}

struct Pageable;

impl Buffer for Pageable {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the program named these bytes in a copy, and answers for them as on a GPU.
        unsafe { ptr::copy(address as *const u8, into.as_mut_ptr(), into.len()) };
        true
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) }
    }
}

struct Registered;

impl Buffer for Registered {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        mapping::try_read(address, into)
    }

    fn gather(&self, addresses: &[u64], into: &mut [u8]) -> bool {
        mapping::try_gather(addresses, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the program named these bytes as the target of a copy or a fill.
        unsafe { mapping::try_copy(address, bytes.as_ptr() as u64, bytes.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_pinned_memory_is_left_alone() {
        let (address, buffer) = MappedMemory.pinned(10).unwrap();
        assert!(buffer.read(address, &mut [0]));
        buffer.discard();
        buffer.write(address, &[1]);
        assert!(!buffer.read(address, &mut [0]));
    }
}

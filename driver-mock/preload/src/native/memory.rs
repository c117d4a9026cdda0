//! The model's memory, in this process's address space.
//!
//! A device address is never mapped, so the host faults on it as it does with a GPU. The bytes
//! behind it lie in a second mapping, one for each allocation.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};
use std::{ptr, slice};

use model::{Buffer, Memory, PAGE_SIZE, Pages, SparseBuffer};

use super::mapping::{self, Mapping};

pub struct MappedMemory;

impl Memory for MappedMemory {
    fn device(&mut self, base: u64, size: u64) -> Arc<dyn Buffer> {
        Arc::new(SparseBuffer::new(
            base,
            size,
            DevicePages {
                size,
                mapping: None,
            },
        ))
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

/// The address space that device memory has taken.
static RESERVED: AtomicU64 = AtomicU64::new(0);

struct DeviceMapping(Mapping);

impl DeviceMapping {
    /// Under a `ulimit -v`, three quarters are left to the program: a device has far more memory
    /// than such a limit, and most of an allocation is never written.
    fn new(size: u64) -> Option<Self> {
        let fits = RESERVED.load(Relaxed) + size <= mapping::address_space_limit() / 4;
        let mapping = Mapping::anonymous(Some(size).filter(|_| fits)?)?;
        RESERVED.fetch_add(size, Relaxed);
        Some(Self(mapping))
    }
}

impl Drop for DeviceMapping {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0.size, Relaxed);
    }
}

struct DevicePages {
    size: u64,
    /// Made when the first page is written.
    mapping: Option<Arc<DeviceMapping>>,
}

enum DevicePage {
    /// With its address and its length.
    Mapped(
        #[expect(dead_code, reason = "it keeps the bytes")] Arc<DeviceMapping>,
        u64,
        usize,
    ),
    /// Of an allocation that is one page anyway, or for which there is no address space.
    Heap(Box<[u8]>),
}

impl Pages for DevicePages {
    type Page = DevicePage;

    fn commit(&mut self, offset: u64, len: usize) -> DevicePage {
        if self.mapping.is_none() && self.size > PAGE_SIZE {
            self.mapping = DeviceMapping::new(self.size).map(Arc::new);
        }
        match self.mapping.clone() {
            Some(mapping) => {
                assert!(offset + len as u64 <= self.size);
                let address = mapping.0.address + offset;
                DevicePage::Mapped(mapping, address, len)
            }
            None => DevicePage::Heap(vec![0; len].into()),
        }
    }
}

impl Deref for DevicePage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            // SAFETY: the page keeps its mapping alive, and no other page overlaps it.
            Self::Mapped(_, at, len) => unsafe { slice::from_raw_parts(*at as _, *len) },
            Self::Heap(bytes) => bytes,
        }
    }
}

impl DerefMut for DevicePage {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: as for `deref`.
            Self::Mapped(_, at, len) => unsafe { slice::from_raw_parts_mut(*at as _, *len) },
            Self::Heap(bytes) => bytes,
        }
    }
}

impl Drop for DevicePage {
    fn drop(&mut self) {
        if let Self::Mapped(_, _, len) = *self {
            // SAFETY: it turns the page's own bytes to zeros. No system's pages are larger than ours.
            unsafe { libc::madvise(self.as_mut_ptr().cast(), len, libc::MADV_DONTNEED) };
        }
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

    fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the program named these bytes as the target of a copy or a fill.
        unsafe { mapping::try_copy(address, bytes.as_ptr() as u64, bytes.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_of_an_allocation_lie_in_one_mapping() {
        let mut pages = DevicePages {
            size: 2 * PAGE_SIZE + 5,
            mapping: None,
        };
        let (last, mut first) = (
            pages.commit(2 * PAGE_SIZE, 5),
            pages.commit(0, PAGE_SIZE as usize),
        );
        assert_eq!(last.as_ptr() as u64 - first.as_ptr() as u64, 2 * PAGE_SIZE);
        first.fill(1);
        drop(first);
        assert_eq!(
            pages.commit(0, PAGE_SIZE as usize)[9],
            0,
            "it was given back"
        );
    }

    #[test]
    fn freed_pinned_memory_is_left_alone() {
        let (address, buffer) = MappedMemory.pinned(10).unwrap();
        assert!(buffer.read(address, &mut [0]));
        buffer.discard();
        buffer.write(address, &[1]);
        assert!(!buffer.read(address, &mut [0]));
    }
}

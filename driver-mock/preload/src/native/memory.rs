//! The model's memory, in this process's address space.
//!
//! A device address is never mapped, so the host faults on it as it does with a GPU. The bytes
//! behind it lie in a second mapping, one for each allocation.

use std::fs::File;
use std::ptr;
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError};

use model::{Buffer, FileName, Memory, Pattern, Protected, SparseBuffer, Status};
use ptx::Region;

use super::device_pages::DevicePages;
use super::mapping::{self, Mapping};
use super::protection::{self, Opened, Protection};
use super::shared_memory::{self, Reserved};
use super::{Result, recorder, segv, settings};
use crate::records::Record;

pub struct MappedMemory;

impl Memory for MappedMemory {
    fn device(&mut self, base: u64, size: u64) -> Arc<dyn Buffer> {
        // It explains a crash on these addresses.
        segv::install();
        let bytes = SparseBuffer::new(base, size, DevicePages::new(size));
        Arc::new(OnDevice {
            bytes,
            whole: OnceLock::new(),
        })
    }

    fn pinned(&mut self, size: u64) -> Option<(u64, Arc<dyn Buffer>)> {
        protection::start();
        let mapping = Arc::new(Mapping::anonymous(size)?);
        let pages = Mutex::new(Some(Arc::new(Pages(Arc::clone(&mapping)))));
        Some((
            mapping.address,
            Arc::new(Pinned {
                _addresses: mapping,
                pages,
            }),
        ))
    }

    fn pageable(&self) -> Arc<dyn Buffer> {
        Arc::new(Pageable)
    }

    fn registered(&self) -> Arc<dyn Buffer> {
        protection::start();
        Arc::new(Registered)
    }

    fn reserve(&mut self, base: u64, size: u64) -> Result<Arc<dyn Buffer>> {
        segv::install();
        Ok(Arc::new(Reserved::new(base, size)?))
    }

    fn create_file(&mut self, size: u64) -> Result<(File, FileName)> {
        shared_memory::create_file(size).ok_or(Status::OUT_OF_MEMORY)
    }

    fn open_file(&mut self, name: FileName) -> Option<File> {
        shared_memory::open_file(name)
    }
}

struct OnDevice {
    bytes: SparseBuffer<DevicePages>,
    /// Where all of it lies for the host. Finding that takes a step for each page.
    whole: OnceLock<Option<u64>>,
}

impl Buffer for OnDevice {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.bytes.read(address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.bytes.write(address, bytes);
    }

    fn fill(&self, address: u64, size: u64, pattern: Pattern) {
        self.bytes.fill(address, size, pattern);
    }

    fn map(&self, address: u64, size: u64) -> Option<u64> {
        self.bytes.map(address, size)
    }

    fn region(self: Arc<Self>, base: u64, size: u64) -> Option<Region> {
        let host = (*self.whole.get_or_init(|| self.map(base, size)))?;
        // SAFETY: mapped pages stay until the buffer goes, and both addresses are multiples of 16.
        // A copy meanwhile is the program's race, over bytes that mean nothing to us.
        Some(unsafe { Region::new(base, size, host as *mut u8, self) })
    }
}

struct Pinned {
    _addresses: Arc<Mapping>,
    /// None once it is freed. Another context's copy or kernel can still be running then.
    pages: Mutex<Option<Arc<Pages>>>,
}

/// While this lives, the mapping can be read and written.
struct Pages(Arc<Mapping>);

impl Drop for Pages {
    /// The program's own stale accesses then fault, as on a GPU.
    fn drop(&mut self) {
        // SAFETY: whatever reads or writes it holds this.
        unsafe { self.0.forbid() };
    }
}

impl Pinned {
    fn pages(&self) -> std::sync::MutexGuard<'_, Option<Arc<Pages>>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Buffer for Pinned {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let (pages, _open) = (
            self.pages().clone(),
            Opened::for_reading(address, into.len() as u64),
        );
        pages.is_some_and(|_held| Pageable.read(address, into))
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        let (pages, _open) = (
            self.pages().clone(),
            Opened::of(address, bytes.len() as u64),
        );
        if let Some(_held) = pages {
            Pageable.write(address, bytes);
        }
    }

    fn region(self: Arc<Self>, base: u64, size: u64) -> Option<Region> {
        let pages = Arc::new((Opened::of(base, size), self.pages().clone()?));
        // SAFETY: the bytes are those of the mapping, which stays open while `pages` lives.
        Some(unsafe { Region::new(base, size, base as *mut u8, pages) })
    }

    /// Only checksums gather, and the program may have protected these pages since it copied them.
    fn gather(&self, addresses: &[u64], into: &mut [u8]) -> bool {
        Registered.gather(addresses, into)
    }

    /// The rest of its last page is ours too.
    fn protect(&self, what: Protected) -> Option<model::Protection> {
        let within = 0..u64::MAX;
        Registered.protect(Protected { within, ..what })
    }

    fn discard(&self) {
        self.pages().take();
    }
}

pub struct Pageable;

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
        let _open = Opened::for_reading(address, into.len() as u64);
        mapping::try_read(address, into)
    }

    fn gather(&self, addresses: &[u64], into: &mut [u8]) -> bool {
        let end = addresses[addresses.len() - 1] + (into.len() / addresses.len()) as u64;
        let _open = Opened::for_reading(addresses[0], end - addresses[0]);
        mapping::try_gather(addresses, into)
    }

    /// A page at either end may also hold the heap's or the stack's own data.
    fn protect(&self, what: Protected) -> Option<model::Protection> {
        static SAID: Once = Once::new();
        if *settings::WANTS_PROTECTION && !settings::protects_pages() && !what.allows_loads {
            SAID.call_once(|| recorder::write(&Record::Unprotected));
        }
        Some(Box::new(Protection::new(what)?))
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        let _open = Opened::of(address, bytes.len() as u64);
        // SAFETY: the program named these bytes as the target of a copy or a fill.
        unsafe { mapping::try_copy(address, bytes.as_ptr() as u64, bytes.len()) };
    }

    /// A kernel asks again each time that it has waited.
    fn region(self: Arc<Self>, base: u64, size: u64) -> Option<Region> {
        let open = Arc::new(Opened::of(base, size));
        // SAFETY: the program registered these bytes for kernels, and has not unmapped them.
        let region = || unsafe { Region::new(base, size, base as *mut u8, open) };
        mapping::is_mapped(base, size as usize).then(region)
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

    #[test]
    fn a_kernel_keeps_pinned_memory_that_is_freed_under_it() {
        let (address, buffer) = MappedMemory.pinned(10).unwrap();
        let region = Arc::clone(&buffer).region(address, 10).unwrap();
        buffer.discard();
        region.write(9, &[7]);
        assert_eq!(region.read()[9], 7);
        drop(region);
        assert!(!mapping::try_read(address, &mut [0]));
    }
}

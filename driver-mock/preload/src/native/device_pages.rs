//! The bytes of one device allocation, side by side in the host's address space.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use model::Pages;

use super::mapping::{self, Mapping};

/// Up to this size an allocation lies on the heap, as a mapping's page faults would cost ten times
/// as much as writing it.
const LARGEST_ON_HEAP: u64 = 4 << 20;

/// The address space that device memory has taken.
static RESERVED: AtomicU64 = AtomicU64::new(0);

/// Room for a whole allocation.
struct Reservation {
    address: u64,
    size: u64,
    /// None if it is on the heap.
    mapping: Option<Mapping>,
    /// Whether it is about to go as a whole, so that its pages need not be given back one by one.
    is_freed: AtomicBool,
}

fn heap_layout(size: u64) -> Layout {
    Layout::from_size_align(size as usize, 16).expect("it is small")
}

impl Reservation {
    /// Under a `ulimit -v`, three quarters are left to the program: a device has far more memory
    /// than such a limit, and most of an allocation is never written.
    fn new(size: u64) -> Option<Self> {
        let fits = RESERVED.load(Relaxed) + size <= mapping::address_space_limit() / 4;
        let size = Some(size).filter(|size| fits && *size > 0)?;
        let mapping = match size {
            ..=LARGEST_ON_HEAP => None,
            _ => Some(Mapping::anonymous(size)?),
        };
        let address = match &mapping {
            Some(mapping) => mapping.address,
            None => {
                // SAFETY: the size is not zero.
                Some(unsafe { alloc::alloc(heap_layout(size)) } as u64).filter(|it| *it != 0)?
            }
        };
        RESERVED.fetch_add(size, Relaxed);
        Some(Self {
            address,
            size,
            mapping,
            is_freed: AtomicBool::new(false),
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.size, Relaxed);
        if self.mapping.is_none() {
            // SAFETY: `new` allocated it so, and each page holds the reservation.
            unsafe { alloc::dealloc(self.address as *mut u8, heap_layout(self.size)) };
        }
    }
}

pub struct DevicePages {
    size: u64,
    /// Made when the first page is written.
    reservation: Option<Arc<Reservation>>,
}

impl DevicePages {
    pub fn new(size: u64) -> Self {
        let reservation = None;
        Self { size, reservation }
    }
}

impl Drop for DevicePages {
    fn drop(&mut self) {
        if let Some(reservation) = &self.reservation {
            reservation.is_freed.store(true, Relaxed);
        }
    }
}

pub struct DevicePage(Bytes);

enum Bytes {
    /// With its address and its length.
    Reserved(Arc<Reservation>, u64, usize),
    /// There was no address space for the whole allocation.
    Apart(Box<[u8]>),
}

impl Pages for DevicePages {
    type Page = DevicePage;

    fn commit(&mut self, offset: u64, len: usize) -> DevicePage {
        if self.reservation.is_none() {
            self.reservation = Reservation::new(self.size).map(Arc::new);
        }
        let Some(reservation) = self.reservation.clone() else {
            return DevicePage(Bytes::Apart(vec![0; len].into()));
        };
        assert!(offset + len as u64 <= self.size);
        let address = reservation.address + offset;
        if reservation.mapping.is_none() {
            // SAFETY: these bytes lie in the reservation, and no page has them now.
            unsafe { (address as *mut u8).write_bytes(0, len) };
        }
        DevicePage(Bytes::Reserved(reservation, address, len))
    }
}

impl Deref for DevicePage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: the page keeps its reservation alive, and no other page overlaps it.
            Bytes::Reserved(_, at, len) => unsafe { slice::from_raw_parts(*at as _, *len) },
            Bytes::Apart(bytes) => bytes,
        }
    }
}

impl DerefMut for DevicePage {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            // SAFETY: as for `deref`.
            Bytes::Reserved(_, at, len) => unsafe { slice::from_raw_parts_mut(*at as _, *len) },
            Bytes::Apart(bytes) => bytes,
        }
    }
}

impl Drop for DevicePage {
    fn drop(&mut self) {
        if let Bytes::Reserved(whole, at, len) = &self.0
            && whole.mapping.is_some()
            && !whole.is_freed.load(Relaxed)
        {
            // SAFETY: it turns the page's own bytes to zeros. No system's pages are larger than ours.
            unsafe { libc::madvise(*at as _, *len, libc::MADV_DONTNEED) };
        }
    }
}

#[cfg(test)]
mod tests {
    use model::{Buffer, PAGE_SIZE, SparseBuffer};

    use super::*;

    const SIZES: [u64; 2] = [2 * PAGE_SIZE + 5, 2 * LARGEST_ON_HEAP + 5];

    #[test]
    fn pages_lie_side_by_side_and_come_back_as_zeros() {
        for size in SIZES {
            let mut pages = DevicePages::new(size);
            let (last, mut first) = (pages.commit(size - 5, 5), pages.commit(0, 1 << 16));
            assert_eq!(last.as_ptr() as u64 - first.as_ptr() as u64, size - 5);
            first.fill(1);
            drop(first);
            assert_eq!(pages.commit(0, 1 << 16)[9], 0);
        }
    }

    #[test]
    fn mapped_bytes_show_earlier_and_later_fills_and_writes() {
        for size in SIZES {
            let buffer = SparseBuffer::new(0, size, DevicePages::new(size));
            buffer.fill(0, size, [7; 4]);
            let last = buffer.map(1, size - 1).unwrap() + size - 2;
            // SAFETY: both lie in what was mapped, and the buffer is alive.
            let ends = || [last - (size - 2), last].map(|at| unsafe { *(at as *const u8) });
            assert_eq!(ends(), [7, 7]);
            buffer.fill(0, size, [8; 4]);
            assert_eq!(ends(), [8, 8]);
            buffer.write(0, &[9; PAGE_SIZE as usize]);
            assert_eq!(ends(), [9, 8]);
        }
    }
}

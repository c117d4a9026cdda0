//! What a kernel sees of the world.

#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The memory and services of the device that a kernel runs on. Several threads may call it at once.
pub trait Device: Send + Sync {
    /// The allocation that holds this byte, if the kernel may touch it. Answers are kept until the
    /// kernel frees something, or [`Execution::run`](crate::Execution::run) returns.
    fn region(&self, address: u64) -> Option<Region>;

    /// The output of one `printf`.
    fn print(&self, text: &[u8]);

    /// Device `malloc`. The address is a multiple of 16.
    fn malloc(&self, size: u64) -> Option<u64>;

    /// Device `free`. Says whether `malloc` gave the address.
    fn free(&self, address: u64) -> bool;
}

/// One allocation, and the host memory that holds its bytes.
#[derive(Clone, Debug)]
pub struct Region {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) host: *mut u8,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: `new` asks for memory that any thread may access.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// # Safety
    ///
    /// While `owner` lives, any thread must be able to read and write `size` bytes at `host`, and
    /// no Rust reference may point to them. `host` and `address` must be equal modulo 8.
    pub unsafe fn new(
        address: u64,
        size: u64,
        host: *mut u8,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self {
            address,
            size,
            host,
            _owner: owner,
        }
    }

    /// A region with zeroed memory of its own.
    pub fn zeroed(address: u64, size: u64) -> Self {
        let words = (0..=size / 8 + 1).map(|_| AtomicU64::new(0));
        let owner: Arc<Vec<_>> = Arc::new(words.collect());
        let host = owner.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the words are atomics that nothing else refers to, with room for the offset.
        unsafe { Self::new(address, size, host.add(address as usize % 8), owner) }
    }

    /// Its device addresses.
    pub fn span(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    /// A copy of its bytes.
    pub fn read(&self) -> Vec<u8> {
        std::sync::atomic::fence(Ordering::SeqCst);
        let mut bytes = vec![0; self.size as usize];
        // SAFETY: the region has that many bytes, and the vector is new.
        unsafe { (self.host).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    /// Writes bytes, from an offset on.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        assert!(offset <= self.size && bytes.len() as u64 <= self.size - offset);
        // SAFETY: they fit, and no reference points into the region.
        unsafe {
            (self.host.add(offset as usize)).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        std::sync::atomic::fence(Ordering::SeqCst);
    }
}

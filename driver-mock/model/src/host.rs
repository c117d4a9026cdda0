//! How the model reaches host bytes.

use super::Model;
use super::bytes::Bytes;

/// The host's address space.
pub trait HostMemory: Send {
    /// Reserves `size` zeroed, page-aligned bytes for pinned or managed memory.
    fn allocate(&mut self, size: u64) -> Option<u64>;
    /// Says that what [`allocate`](Self::allocate) returned will not be read or written again. Its
    /// addresses stay reserved until it is released.
    fn discard(&mut self, _address: u64, _size: u64) {}
    /// Gives back what [`allocate`](Self::allocate) returned.
    fn release(&mut self, address: u64, size: u64);
    /// Reads bytes that the program named in a copy.
    fn read(&self, address: u64, into: &mut [u8]);
    /// Writes bytes that the program named in a copy or fill.
    fn write(&mut self, address: u64, bytes: &[u8]);
}

/// Simulated host memory, in which every address can be read and written.
pub struct VirtualHost {
    bytes: Bytes,
    next: u64,
}

impl Default for VirtualHost {
    fn default() -> Self {
        Self {
            bytes: Bytes::with_page_size(u64::MAX, Self::PAGE),
            next: 0x7000_0000_0000,
        }
    }
}

impl VirtualHost {
    const PAGE: u64 = 4096;
    const LARGEST: u64 = 1 << 40;
}

impl HostMemory for VirtualHost {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        let address = self.next;
        (size <= Self::LARGEST).then(|| {
            self.next += (size + 1).next_multiple_of(Self::PAGE);
            address
        })
    }

    fn discard(&mut self, address: u64, size: u64) {
        self.bytes.discard(address, size);
    }

    fn release(&mut self, address: u64, size: u64) {
        self.bytes.discard(address, size);
    }

    fn read(&self, address: u64, into: &mut [u8]) {
        self.bytes.read(address, into);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes.write(address, bytes);
    }
}

impl Model {
    /// Reads host memory as the program would: no driver call, and no ordering.
    pub fn host_read(&self, address: u64, into: &mut [u8]) {
        self.host.read(address, into);
    }

    /// Writes host memory as the program would: no driver call, and no ordering.
    pub fn host_write(&mut self, address: u64, bytes: &[u8]) {
        self.host.write(address, bytes);
    }
}

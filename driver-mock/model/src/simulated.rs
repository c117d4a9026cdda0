//! Memory that is no part of this process's address space, for tests of the model.

use std::sync::Arc;

use crate::sparse::{HeapPages, SparseBuffer};
use crate::{Buffer, Memory, Model};

const PAGE: u64 = 4096;
const LARGEST: u64 = 1 << 40;

/// Simulated memory, in which every host address can be read and written.
pub struct SimulatedMemory {
    pageable: Arc<dyn Buffer>,
    next: u64,
}

impl Default for SimulatedMemory {
    fn default() -> Self {
        Self {
            pageable: Arc::new(SparseBuffer::new(0, u64::MAX, HeapPages)),
            next: 0x7000_0000_0000,
        }
    }
}

impl Memory for SimulatedMemory {
    fn pinned(&mut self, size: u64) -> Option<(u64, Arc<dyn Buffer>)> {
        let address = self.next;
        (size <= LARGEST).then(|| {
            self.next += (size + 1).next_multiple_of(PAGE);
            (address, self.device(address, size))
        })
    }

    fn pageable(&self) -> Arc<dyn Buffer> {
        Arc::clone(&self.pageable)
    }
}

impl Model {
    fn bytes_at(&self, address: u64) -> Arc<dyn Buffer> {
        let block = self.memory.block(address);
        block.map_or_else(|| self.backing.pageable(), |block| Arc::clone(&block.bytes))
    }

    /// Reads memory of any kind as it is now: no driver call, and no ordering. The bytes must lie
    /// in one allocation, or in none.
    pub fn peek(&self, address: u64, into: &mut [u8]) {
        _ = self.bytes_at(address).read(address, into);
    }

    /// Writes memory as [`peek`](Self::peek) reads it.
    pub fn poke(&mut self, address: u64, bytes: &[u8]) {
        self.bytes_at(address).write(address, bytes);
    }
}

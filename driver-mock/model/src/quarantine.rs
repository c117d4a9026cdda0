//! Freed pinned and managed memory, kept from the host's allocator for a while.
//!
//! Once given back, a stale address looks like pageable memory, or like the next allocation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Buffer;

const MAX_RANGES: usize = 1024;
/// The latest range stays, however large.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Quarantine {
    sizes: BTreeMap<u64, u64>,
    oldest_first: VecDeque<(u64, Arc<dyn Buffer>)>,
    bytes: u64,
}

impl Quarantine {
    pub fn holds(&self, address: u64) -> bool {
        let last = self.sizes.range(..=address).next_back();
        last.is_some_and(|(base, size)| address - base < *size)
    }

    pub fn admit(&mut self, base: u64, size: u64, bytes: Arc<dyn Buffer>) {
        while (self.sizes.len() == MAX_RANGES || self.bytes + size > MAX_BYTES)
            && let Some((oldest, _)) = self.oldest_first.pop_front()
            && let Some(size) = self.sizes.remove(&oldest)
        {
            self.bytes -= size;
        }
        bytes.discard();
        self.sizes.insert(base, size);
        self.oldest_first.push_back((base, bytes));
        self.bytes += size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Memory, SimulatedMemory};

    #[test]
    fn the_oldest_ranges_leave_past_either_limit() {
        let (mut quarantine, memory) = (Quarantine::default(), SimulatedMemory::default());
        for index in 0..=MAX_RANGES as u64 {
            quarantine.admit(index * 4096, 8, memory.pageable());
        }
        assert_eq!(
            [0, 4096, 4103, 4104].map(|address| quarantine.holds(address)),
            [false, true, true, false]
        );
        quarantine.admit(1 << 40, MAX_BYTES + 1, memory.pageable());
        assert!(quarantine.holds(1 << 40) && quarantine.sizes.len() == 1);
    }
}

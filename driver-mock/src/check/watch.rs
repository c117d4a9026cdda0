//! Notices when the host changes pinned memory under a copy that it has not waited for.
//!
//! The host's stores do not pass through the driver. So the bytes are summed when the copy is
//! queued, and again when the host learns that it is over.

use std::collections::VecDeque;
use std::ops::Range;

use super::shadow::Entry;
use crate::HostMemory;

/// Older copies go unwatched.
const MAX_WATCHES: usize = 256;
const LINE: usize = 256;
/// A longer range is sampled: this many lines, evenly spread from its first byte to its last.
const MAX_LINES: u64 = 256;

#[derive(Debug)]
pub(super) struct Watch {
    pub copy: Entry,
    pub addresses: Range<u64>,
    sum: u64,
}

#[derive(Debug, Default)]
pub(super) struct Watches(VecDeque<Watch>);

impl Watches {
    pub fn add(&mut self, copy: Entry, addresses: Range<u64>, host: &dyn HostMemory) {
        if self.0.len() == MAX_WATCHES {
            self.0.pop_front();
        }
        self.0.push_back(Watch {
            copy,
            sum: sum(&addresses, host),
            addresses,
        });
    }

    /// Ends the watches that `is_over` picks, and gives those whose bytes have changed.
    pub fn end(&mut self, is_over: impl Fn(&Watch) -> bool, host: &dyn HostMemory) -> Vec<Watch> {
        if !self.0.iter().any(&is_over) {
            return Vec::new();
        }
        let (mut over, kept): (VecDeque<_>, _) = self.0.drain(..).partition(is_over);
        self.0 = kept;
        over.retain(|watch| watch.sum != sum(&watch.addresses, host));
        over.into()
    }
}

fn sum(addresses: &Range<u64>, host: &dyn HostMemory) -> u64 {
    let size = addresses.end - addresses.start;
    let length = size.min(LINE as u64);
    let lines = size.div_ceil(LINE as u64).min(MAX_LINES);
    let (mut line, mut sum) = ([0; LINE], 0_u64);
    for index in 0..lines {
        let offset = u128::from(size - length) * u128::from(index) / u128::from((lines - 1).max(1));
        host.read(
            addresses.start + offset as u64,
            &mut line[..length as usize],
        );
        for word in line.as_chunks().0 {
            sum = (sum.rotate_left(23) ^ u64::from_ne_bytes(*word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
    sum
}

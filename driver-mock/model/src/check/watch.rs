//! Notices when the host changes pinned memory under a copy that it has not waited for.
//!
//! The host's stores do not pass through the driver. So the bytes are summed when the copy is
//! queued, and again when the host learns that it is over.

use std::collections::VecDeque;

use super::access::MemoryAccess;
use super::shadow::Entry;
use crate::HostMemory;

/// Older copies go unwatched.
const MAX_WATCHES: usize = 256;
const LINE: u64 = 256;
/// A copy of more bytes than this many lines is sampled, evenly from its first byte to its last.
const MAX_LINES: u64 = 256;

#[derive(Debug)]
pub(super) struct Watch {
    pub copy: Entry,
    pub bytes: MemoryAccess,
    sum: u64,
}

#[derive(Debug, Default)]
pub(super) struct Watches(VecDeque<Watch>);

impl Watches {
    pub fn add(&mut self, copy: Entry, bytes: MemoryAccess, host: &dyn HostMemory) {
        if self.0.len() == MAX_WATCHES {
            self.0.pop_front();
        }
        self.0.push_back(Watch {
            copy,
            sum: sum(&bytes, host),
            bytes,
        });
    }

    /// Ends the watches that `is_over` picks, and gives those whose bytes have changed.
    pub fn end(&mut self, is_over: impl Fn(&Watch) -> bool, host: &dyn HostMemory) -> Vec<Watch> {
        if !self.0.iter().any(&is_over) {
            return Vec::new();
        }
        let (mut over, kept): (VecDeque<_>, _) = self.0.drain(..).partition(is_over);
        self.0 = kept;
        over.retain(|watch| watch.sum != sum(&watch.bytes, host));
        over.into()
    }
}

fn sum(bytes: &MemoryAccess, host: &dyn HostMemory) -> u64 {
    let width = bytes.addresses.end - bytes.addresses.start;
    let (length, in_a_row) = (width.min(LINE), width.div_ceil(LINE));
    let all = in_a_row * bytes.rows;
    let is_sampled = width * bytes.rows > MAX_LINES * LINE;
    let lines = if is_sampled { all.min(MAX_LINES) } else { all };
    let (mut line, mut sum) = ([0; LINE as usize], 0_u64);
    for index in 0..lines {
        let chosen =
            (u128::from(all - 1) * u128::from(index) / u128::from((lines - 1).max(1))) as u64;
        let offset =
            chosen / in_a_row * bytes.pitch + (chosen % in_a_row * LINE).min(width - length);
        host.read(bytes.addresses.start + offset, &mut line[..length as usize]);
        for word in line[..length.next_multiple_of(8) as usize].as_chunks().0 {
            sum = (sum.rotate_left(23) ^ u64::from_ne_bytes(*word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
    sum
}

//! Notices when the host changes pinned memory under a copy that it has not waited for.
//!
//! The host's stores do not pass through the driver. So the bytes are summed when the copy has
//! run, and again when the host learns that it is over.

use std::collections::VecDeque;
use std::sync::Arc;

use super::access::MemoryAccess;
use super::shadow::Entry;
use crate::Buffer;

/// Older copies go unwatched.
const MAX_WATCHES: usize = 256;
const LINE: u64 = 256;
/// A copy of more bytes than this many lines is sampled, evenly from its first byte to its last.
const MAX_LINES: u64 = 256;

pub(super) struct Watch {
    op: u64,
    pub copy: Entry,
    pub bytes: MemoryAccess,
    buffer: Arc<dyn Buffer>,
    /// None until the copy has run.
    sum: Option<u64>,
}

/// In the order of their `op`.
#[derive(Default)]
pub(super) struct Watches(VecDeque<Watch>);

impl Watches {
    pub fn add(&mut self, op: u64, copy: Entry, bytes: MemoryAccess, buffer: Arc<dyn Buffer>) {
        if self.0.len() == MAX_WATCHES {
            self.0.pop_front();
        }
        self.0.push_back(Watch {
            op,
            copy,
            bytes,
            buffer,
            sum: None,
        });
    }

    pub fn start(&mut self, op: u64) {
        let since = self.0.iter_mut().rev().take_while(|watch| watch.op >= op);
        for watch in since.filter(|watch| watch.op == op) {
            watch.sum = sum(&watch.bytes, &*watch.buffer);
        }
    }

    /// Ends the watches that `is_over` picks, and gives those whose bytes have changed.
    pub fn end(&mut self, is_over: impl Fn(&Watch) -> bool) -> Vec<Watch> {
        if !self.0.iter().any(&is_over) {
            return Vec::new();
        }
        let (mut over, kept): (VecDeque<_>, _) = self.0.drain(..).partition(is_over);
        self.0 = kept;
        over.retain(
            |Watch {
                 sum: old,
                 bytes,
                 buffer,
                 ..
             }| {
                old.is_some_and(|old| sum(bytes, &**buffer).is_some_and(|new| new != old))
            },
        );
        over.into()
    }
}

/// None if the bytes are gone, as when the program has unmapped what it registered.
fn sum(bytes: &MemoryAccess, buffer: &dyn Buffer) -> Option<u64> {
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
        let into = &mut line[..length as usize];
        buffer
            .read(bytes.addresses.start + offset, into)
            .then_some(())?;
        for word in line[..length.next_multiple_of(8) as usize].as_chunks().0 {
            sum = (sum.rotate_left(23) ^ u64::from_ne_bytes(*word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
    Some(sum)
}

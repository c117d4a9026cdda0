//! Notices when the host changes pinned memory under a copy that it has not waited for.
//!
//! The host's stores do not pass through the driver. So the bytes are summed when the copy has
//! run, and again when the host learns that it is over. Protecting them shows where the first store
//! was made, but only the sum tells a change from a store of the same value.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::access::MemoryAccess;
use super::shadow::Entry;
use super::violation::{Access, Action};
use crate::{Buffer, Protected, Protection};

/// Older copies go unwatched.
const MAX_WATCHES: usize = 4096;
const LINE: u64 = 256;
/// A copy of more bytes than this many lines is sampled, evenly from its first byte to its last.
const MAX_LINES: u64 = 256;
/// A copy takes over the protection of an equal one among this many before it.
const RECENT: usize = 64;

pub(super) struct Watch {
    op: u64,
    pub copy: Entry,
    pub bytes: MemoryAccess,
    buffer: Arc<dyn Buffer>,
    allocation: Range<u64>,
    protection: Option<Protection>,
    /// The host's first store since the copy, if that was seen.
    pub store: Option<Access>,
    /// The bytes around that store, which a sample may leave out, and their sum before it.
    stored_to: Option<(MemoryAccess, Option<u64>)>,
    /// None until the copy has run, and while a host function may change the bytes.
    sum: Option<u64>,
    /// The first host function that follows the copy, once it has started.
    pub host_function: Option<u64>,
}

impl Watch {
    fn begin(&mut self) {
        self.sum = sum(&self.bytes, &*self.buffer);
        // What a copy writes is protected as a download.
        if self.protection.is_none() && self.bytes.action == Action::Read {
            self.protection = self.buffer.protect(Protected {
                bytes: self.bytes.span(),
                within: self.allocation.clone(),
                allows_loads: true,
            });
        }
    }

    pub fn has_changed(&self) -> bool {
        let differs = |bytes, old: Option<u64>| {
            old.is_some_and(|old| sum(bytes, &*self.buffer).is_some_and(|new| new != old))
        };
        differs(&self.bytes, self.sum)
            || self.sum.is_some()
                && (self.stored_to.as_ref()).is_some_and(|(bytes, old)| differs(bytes, *old))
    }
}

/// In the order of their `op`.
#[derive(Default)]
pub(super) struct Watches(VecDeque<Watch>);

impl Watches {
    /// Gives a watch that had to make room.
    pub fn add(
        &mut self,
        op: u64,
        copy: Entry,
        bytes: MemoryAccess,
        (buffer, allocation): (Arc<dyn Buffer>, Range<u64>),
    ) -> Option<Watch> {
        let mut recent = self.0.iter_mut().rev().take(RECENT);
        let equal = recent.find(|it| it.bytes.span() == bytes.span());
        let protection = equal.and_then(|it| it.protection.take());
        self.0.push_back(Watch {
            op,
            copy,
            bytes,
            buffer,
            allocation,
            protection,
            store: None,
            stored_to: None,
            sum: None,
            host_function: None,
        });
        (self.0.len() > MAX_WATCHES).then(|| self.0.pop_front())?
    }

    pub fn start(&mut self, op: u64) {
        let since = self.0.iter_mut().rev().take_while(|watch| watch.op >= op);
        since.filter(|watch| watch.op == op).for_each(Watch::begin);
    }

    pub fn has(&self, access: &MemoryAccess) -> bool {
        self.0.iter().any(|it| it.bytes.overlaps(access))
    }

    /// Lets a store through. `by_host` is None if it is made in stream order.
    pub fn store(&mut self, access: &MemoryAccess, by_host: Option<&Access>) {
        for watch in self.0.iter_mut().filter(|it| it.bytes.overlaps(access)) {
            watch.protection = None;
            if let (Some(store), None) = (by_host, &watch.store) {
                watch.store = Some(store.clone());
                if watch.bytes.gaps.is_none() {
                    let start = access.addresses.start.max(watch.bytes.addresses.start);
                    let size = (watch.bytes.addresses.end - start).min(MAX_LINES * LINE);
                    let bytes = MemoryAccess::new(Action::Read, start, size);
                    watch.stored_to = Some((bytes.clone(), sum(&bytes, &*watch.buffer)));
                }
                // A host function that is running could otherwise take the blame.
                if watch.host_function.is_some() {
                    watch.sum = watch.sum.or_else(|| sum(&watch.bytes, &*watch.buffer));
                }
            }
        }
    }

    /// Leaves the bytes of the copies that `precede` it to the host function `op`.
    pub fn pause(&mut self, op: u64, precede: impl Fn(&Watch) -> bool) {
        for watch in self.0.iter_mut().filter(|watch| precede(watch)) {
            watch.sum.take_if(|_| watch.store.is_none());
            watch.host_function = Some(op);
        }
    }

    pub fn resume(&mut self, op: u64) {
        let is_paused = |it: &&mut Watch| it.host_function == Some(op) && it.sum.is_none();
        self.0.iter_mut().filter(is_paused).for_each(Watch::begin);
    }

    pub fn forget(&mut self, is_needless: impl Fn(&Watch) -> bool) {
        self.0.retain(|it| !is_needless(it));
    }

    /// Ends the watches that `is_over` picks, and gives those whose bytes have changed.
    pub fn end(&mut self, is_over: impl Fn(&Watch) -> bool) -> Vec<Watch> {
        if !self.0.iter().any(&is_over) {
            return Vec::new();
        }
        let (mut over, kept): (VecDeque<_>, _) = self.0.drain(..).partition(is_over);
        self.0 = kept;
        over.retain(Watch::has_changed);
        over.into()
    }
}

/// None if the bytes are gone, as when the program has unmapped what it registered.
fn sum(bytes: &MemoryAccess, buffer: &dyn Buffer) -> Option<u64> {
    let width = bytes.addresses.end - bytes.addresses.start;
    let rows = (bytes.gaps.as_ref()).and_then(|it| it.layout()?.dimensions.first());
    let (rows, pitch) = rows.map_or((1, 0), |it| (it.count, it.stride));
    let is_sampled = width * rows > MAX_LINES * LINE;
    let length = if is_sampled { width.min(LINE) } else { width };
    let in_a_row = width.div_ceil(length);
    let all = in_a_row * rows;
    let lines = if is_sampled { all.min(MAX_LINES) } else { all };
    let address = |index: u64| {
        let chosen =
            (u128::from(all - 1) * u128::from(index) / u128::from((lines - 1).max(1))) as u64;
        let in_row = (chosen % in_a_row * length).min(width - length);
        bytes.addresses.start + chosen / in_a_row * pitch + in_row
    };
    let mut read = vec![0; (lines * length).next_multiple_of(8) as usize];
    let addresses: Vec<_> = (0..lines).map(address).collect();
    let batches = read[..(lines * length) as usize].chunks_mut((MAX_LINES * length) as usize);
    for (addresses, into) in addresses.chunks(MAX_LINES as usize).zip(batches) {
        buffer.gather(addresses, into).then_some(())?;
    }
    Some(read.as_chunks().0.iter().fold(0_u64, |sum, word| {
        (sum.rotate_left(23) ^ u64::from_ne_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }))
}

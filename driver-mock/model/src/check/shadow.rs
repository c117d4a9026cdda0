//! For each byte of one allocation, the accesses that a later one could still race with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::layout::{Extent, Layout, overlap};
use super::order::{Clock, Epoch, Order};
use super::violation::Access;

/// Past this many separately touched ranges, the older half is forgotten. That can hide a race,
/// but cannot invent one.
const MAX_SEGMENTS: usize = 1 << 14;
/// Likewise for accesses with gaps, of which the oldest is forgotten.
const MAX_STRIDED: usize = 1 << 10;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub epoch: Epoch,
    pub access: Arc<Access>,
    writes: bool,
    certain: bool,
}

impl Entry {
    pub fn new(epoch: Epoch, access: Arc<Access>) -> Self {
        Entry {
            epoch,
            writes: access.action.writes(),
            certain: access.certain,
            access,
        }
    }

    /// Whether all that would race with `older`, which comes before this, races with this as surely.
    fn replaces(&self, older: &Entry) -> bool {
        (self.writes || !older.writes) && (self.certain || !older.certain)
    }
}

/// Reads are kept apart, as there can be one for each stream and other reads need not see them.
#[derive(Clone, Debug, Default)]
struct Segment {
    end: u64,
    writes: Vec<Entry>,
    reads: Vec<Entry>,
}

impl Segment {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.writes.iter().chain(&self.reads)
    }

    fn holds_the_same_as(&self, other: &Segment) -> bool {
        let identity = |entry: &Entry| Arc::as_ptr(&entry.access);
        self.entries()
            .map(identity)
            .eq(other.entries().map(identity))
    }

    fn forget(&mut self, is_obsolete: impl Fn(&Entry) -> bool) {
        self.writes.retain(|entry| !is_obsolete(entry));
        self.reads.retain(|entry| !is_obsolete(entry));
    }

    fn add(&mut self, new: &Entry, (order, clock): (&Order, &Clock)) {
        let is_own = |old: &&mut Entry| old.epoch.is_in_slot_of(new.epoch) && new.replaces(old);
        if !new.writes
            && let Some(old) = self.reads.iter_mut().find(is_own)
        {
            return old.clone_from(new);
        }
        self.forget(|old| {
            order.is_done(old.epoch) || (clock.covers(old.epoch) && new.replaces(old))
        });
        match new.writes {
            true => self.writes.push(new.clone()),
            false => self.reads.push(new.clone()),
        }
    }
}

/// An access with gaps. As segments, each of its runs would cost an entry.
#[derive(Clone, Debug)]
struct StridedEntry {
    first: Range<u64>,
    layout: Arc<Layout>,
    /// Of its last run.
    end: u64,
    entry: Entry,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shadow {
    /// Disjoint, by their first byte.
    segments: BTreeMap<u64, Segment>,
    /// Oldest first.
    strided: Vec<StridedEntry>,
    prune_above: usize,
}

impl Shadow {
    /// Calls `found` with each access to `extent` that conflicts and is not before `clock`.
    pub fn conflicts(
        &self,
        extent @ (first, layout): Extent,
        writes: bool,
        (order, clock): (&Order, &Clock),
        mut found: impl FnMut(&Entry, Range<u64>),
    ) {
        let bytes = first.start..first.end + layout.map_or(0, Layout::reach);
        let overlapping = self.segments.range(..bytes.end).rev();
        for (&start, segment) in overlapping.take_while(|(_, segment)| segment.end > bytes.start) {
            let reads = if writes { &segment.reads[..] } else { &[] };
            for entry in segment.writes.iter().chain(reads) {
                if !order.is_before(entry.epoch, clock)
                    && let Some(shared) = overlap(extent, (&(start..segment.end), None))
                {
                    found(entry, shared);
                }
            }
        }
        for old in &self.strided {
            if (old.first.start < bytes.end && bytes.start < old.end)
                && (writes || old.entry.writes)
                && !order.is_before(old.entry.epoch, clock)
                && let Some(shared) = overlap(extent, (&old.first, Some(&old.layout)))
            {
                found(&old.entry, shared);
            }
        }
    }

    /// Notes an access, queued at `clock`, to a run of bytes and its repeats.
    pub fn record(
        &mut self,
        (first, layout): (Range<u64>, Option<&Arc<Layout>>),
        new: &Entry,
        clocks @ (order, clock): (&Order, &Clock),
    ) {
        if first.is_empty() {
            return;
        }
        self.strided.retain(|old| {
            let is_covered = match layout {
                Some(layout) => old.first == first && old.layout == *layout,
                None => first.start <= old.first.start && old.end <= first.end,
            };
            let epoch = old.entry.epoch;
            !(order.is_done(epoch) || is_covered && clock.covers(epoch) && new.replaces(&old.entry))
        });
        let Some(layout) = layout else {
            return self.record_run(first, new, clocks);
        };
        if self.strided.len() == MAX_STRIDED {
            self.strided.remove(0);
        }
        self.strided.push(StridedEntry {
            end: first.end + layout.reach(),
            first,
            layout: Arc::clone(layout),
            entry: new.clone(),
        });
    }

    fn record_run(&mut self, bytes: Range<u64>, new: &Entry, clocks: (&Order, &Clock)) {
        if let Some(exact) = self
            .segments
            .get_mut(&bytes.start)
            .filter(|segment| segment.end == bytes.end)
        {
            return exact.add(new, clocks);
        }
        self.split(bytes.start);
        self.split(bytes.end);
        let mut start = bytes.start;
        while start < bytes.end {
            let mut segment = self.segments.remove(&start).unwrap_or_else(|| {
                let next = self.segments.range(start..bytes.end).next();
                Segment {
                    end: next.map_or(bytes.end, |(&next, _)| next),
                    ..Segment::default()
                }
            });
            segment.add(new, clocks);
            let end = segment.end;
            match self.segments.range_mut(bytes.start..start).next_back() {
                Some((_, previous)) if previous.holds_the_same_as(&segment) => previous.end = end,
                _ => drop(self.segments.insert(start, segment)),
            }
            start = end;
        }
        if self.segments.len() > self.prune_above {
            self.prune(clocks.0);
        }
    }

    fn split(&mut self, at: u64) {
        if let Some((_, segment)) = self
            .segments
            .range_mut(..at)
            .next_back()
            .filter(|(_, segment)| segment.end > at)
        {
            let upper = segment.clone();
            segment.end = at;
            self.segments.insert(at, upper);
        }
    }

    fn prune(&mut self, order: &Order) {
        self.segments.retain(|_, segment| {
            segment.forget(|entry| order.is_done(entry.epoch));
            segment.entries().next().is_some()
        });
        if self.segments.len() > MAX_SEGMENTS {
            let newest =
                |segment: &Segment| segment.entries().map(|entry| entry.access.number).max();
            let mut ages: Vec<_> = self
                .segments
                .iter()
                .map(|(&start, segment)| (newest(segment), start))
                .collect();
            let (older, ..) = ages.select_nth_unstable(self.segments.len() - MAX_SEGMENTS / 2);
            for (_, start) in older {
                self.segments.remove(start);
            }
        }
        self.prune_above = (2 * self.segments.len()).max(16);
    }
}

//! For each byte of one allocation, the accesses that a later one could still race with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::order::{Clock, Epoch, Order};
use super::violation::Access;

/// Past this many separately touched ranges, the older half is forgotten. That can hide a race,
/// but cannot invent one.
const MAX_SEGMENTS: usize = 1 << 14;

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

#[derive(Clone, Debug)]
struct Segment {
    end: u64,
    entries: Vec<Entry>,
}

impl Segment {
    fn holds_the_same_as(&self, other: &Segment) -> bool {
        let same = |(own, other): (&Entry, &Entry)| Arc::ptr_eq(&own.access, &other.access);
        self.entries.len() == other.entries.len()
            && self.entries.iter().zip(&other.entries).all(same)
    }
}

/// Disjoint segments, by their first byte.
#[derive(Clone, Debug, Default)]
pub(super) struct Shadow {
    segments: BTreeMap<u64, Segment>,
    prune_above: usize,
}

impl Shadow {
    /// Calls `found` with each access to `bytes` that conflicts and is not before `clock`.
    pub fn conflicts(
        &self,
        bytes: Range<u64>,
        writes: bool,
        (order, clock): (&Order, &Clock),
        mut found: impl FnMut(&Entry, Range<u64>),
    ) {
        let overlapping = self.segments.range(..bytes.end).rev();
        for (&start, segment) in overlapping.take_while(|(_, segment)| segment.end > bytes.start) {
            for entry in &segment.entries {
                if (writes || entry.writes) && !order.is_before(entry.epoch, clock) {
                    found(entry, start.max(bytes.start)..segment.end.min(bytes.end));
                }
            }
        }
    }

    /// Notes an access to `bytes`, which must not be empty, queued at `clock`.
    pub fn record(&mut self, bytes: Range<u64>, new: &Entry, (order, clock): (&Order, &Clock)) {
        let update = |segment: &mut Segment| {
            let is_obsolete = |old: &Entry| {
                order.is_done(old.epoch) || (clock.covers(old.epoch) && new.replaces(old))
            };
            segment.entries.retain(|old| !is_obsolete(old));
            segment.entries.push(new.clone());
        };
        if let Some(exact) = self
            .segments
            .get_mut(&bytes.start)
            .filter(|segment| segment.end == bytes.end)
        {
            return update(exact);
        }
        self.split(bytes.start);
        self.split(bytes.end);
        let mut start = bytes.start;
        while start < bytes.end {
            let mut segment = self.segments.remove(&start).unwrap_or_else(|| {
                let next = self.segments.range(start..bytes.end).next();
                Segment {
                    end: next.map_or(bytes.end, |(&next, _)| next),
                    entries: Vec::new(),
                }
            });
            update(&mut segment);
            let end = segment.end;
            match self.segments.range_mut(bytes.start..start).next_back() {
                Some((_, previous)) if previous.holds_the_same_as(&segment) => previous.end = end,
                _ => drop(self.segments.insert(start, segment)),
            }
            start = end;
        }
        if self.segments.len() > self.prune_above {
            self.prune(order);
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
            segment.entries.retain(|entry| !order.is_done(entry.epoch));
            !segment.entries.is_empty()
        });
        if self.segments.len() > MAX_SEGMENTS {
            let newest =
                |segment: &Segment| segment.entries.last().map(|entry| entry.access.number);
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

//! For each byte of one allocation, the accesses that a later one could still race with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::clock::Epoch;
use super::gaps::{Extent, Gaps, overlap, span};
use super::order::Clocks;
use super::summary::Summary;
use super::violation::{Access, Action};
use crate::Map;

/// Past this many separately touched ranges, the older half is forgotten. That can hide a race,
/// but cannot invent one.
const MAX_SEGMENTS: usize = 1 << 14;
/// Likewise for accesses with gaps, of which the oldest is forgotten.
const MAX_WITH_GAPS: usize = 1 << 10;
/// A set that comes to share its span with this many unordered ones also goes into a summary.
const CROWD: usize = 16;
/// Past this many reads of a range, each new one is not compared with them all.
const MANY_READS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub epoch: Epoch,
    pub access: Arc<Access>,
    action: Action,
    certain: bool,
}

impl Entry {
    pub fn new(epoch: Epoch, access: Arc<Access>) -> Self {
        Entry {
            epoch,
            action: access.action,
            certain: access.certain,
            access,
        }
    }

    /// Whether all that would race with `older`, which comes before this, races with this as surely.
    fn replaces(&self, older: &Entry) -> bool {
        let is_as_wide = match self.action {
            Action::Atomic | Action::Poll => self.action == older.action,
            action => action.writes() || !older.action.writes(),
        };
        is_as_wide && (self.certain || !older.certain)
    }
}

/// Reads are kept apart, as there can be one for each stream and other reads need not see them.
#[derive(Clone, Debug, Default)]
struct Segment {
    end: u64,
    writes: Vec<Entry>,
    reads: Vec<Entry>,
    /// How many reads the last pruning left.
    pruned_to: usize,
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

    fn prune_reads(&mut self, clocks: Clocks) {
        let mut latest = Map::<usize, Entry>::default();
        self.reads.reverse();
        self.reads.retain(|old| {
            let is_replaced = latest
                .get(&old.epoch.slot)
                .is_some_and(|it| it.replaces(old));
            latest.entry(old.epoch.slot).or_insert_with(|| old.clone());
            !is_replaced && !clocks.is_done(old.epoch)
        });
        self.reads.reverse();
        self.pruned_to = self.reads.len();
    }

    fn add(&mut self, new: &Entry, clocks: Clocks) {
        if !new.action.writes() && self.reads.len() >= MANY_READS {
            self.reads.push(new.clone());
            if self.reads.len() > 2 * self.pruned_to {
                self.prune_reads(clocks);
            }
            return;
        }
        let is_own = |old: &&mut Entry| old.epoch.slot == new.epoch.slot && new.replaces(old);
        if !new.action.writes()
            && let Some(old) = self.reads.iter_mut().find(is_own)
        {
            return old.clone_from(new);
        }
        self.forget(|old| {
            clocks.is_done(old.epoch) || (clocks.is_after(old.epoch) && new.replaces(old))
        });
        match new.action.writes() {
            true => self.writes.push(new.clone()),
            false => self.reads.push(new.clone()),
        }
    }
}

/// An access with gaps. As segments, each of its runs would cost an entry.
#[derive(Clone, Debug)]
struct EntryWithGaps {
    first: Range<u64>,
    gaps: Arc<Gaps>,
    /// Of its last run.
    end: u64,
    entry: Entry,
    is_summarized: bool,
}

impl Summary {
    fn is_for(&self, entry: &Entry) -> bool {
        self.epoch.slot == entry.epoch.slot && self.writes == entry.action.writes()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shadow {
    /// Disjoint, by their first byte.
    segments: BTreeMap<u64, Segment>,
    /// Oldest first.
    with_gaps: Vec<EntryWithGaps>,
    summaries: Vec<Summary>,
    prune_above: usize,
}

impl Shadow {
    /// Calls `found` with each access to `extent` that conflicts and is not before `clocks`.
    pub fn conflicts(
        &self,
        extent: Extent,
        writes: bool,
        clocks: Clocks,
        mut found: impl FnMut(&Entry, Range<u64>),
    ) {
        let bytes = span(extent);
        let overlapping = self.segments.range(..bytes.end).rev();
        for (&start, segment) in overlapping.take_while(|(_, segment)| segment.end > bytes.start) {
            let reads = if writes { &segment.reads[..] } else { &[] };
            for entry in segment.writes.iter().chain(reads) {
                if !clocks.is_after(entry.epoch)
                    && let Some(shared) = overlap(extent, (&(start..segment.end), None))
                {
                    found(entry, shared);
                }
            }
        }
        let set = extent.1.and_then(Gaps::set);
        let apart = Vec::from_iter(self.summaries.iter().filter(|it| {
            let may_conflict = (writes || it.writes) && !clocks.is_after(it.epoch);
            may_conflict && set.is_some_and(|bytes| !it.meets(bytes))
        }));
        for old in &self.with_gaps {
            if !(old.is_summarized && apart.iter().any(|it| it.is_for(&old.entry)))
                && (old.first.start < bytes.end && bytes.start < old.end)
                && (writes || old.entry.action.writes())
                && !clocks.is_after(old.entry.epoch)
                && let Some(shared) = overlap(extent, (&old.first, Some(&old.gaps)))
            {
                found(&old.entry, shared);
            }
        }
    }

    /// Notes an access, queued at `clocks`, to a first run of bytes and any others. Says whether
    /// that made it forget one that could still race.
    pub fn record(
        &mut self,
        (first, gaps): (Range<u64>, Option<&Arc<Gaps>>),
        new: &Entry,
        clocks: Clocks,
    ) -> bool {
        if first.is_empty() {
            return false;
        }
        self.summaries.retain(|it| !clocks.is_done(it.epoch));
        self.with_gaps.retain(|old| {
            let is_covered = || match gaps {
                Some(gaps) => old.first == first && old.gaps == *gaps,
                None => first.start <= old.first.start && old.end <= first.end,
            };
            let epoch = old.entry.epoch;
            let is_replaced = || clocks.is_after(epoch) && new.replaces(&old.entry) && is_covered();
            !(clocks.is_done(epoch) || is_replaced())
        });
        let Some(gaps) = gaps else {
            return self.record_run(first, new, clocks);
        };
        let forgets = self.with_gaps.len() == MAX_WITH_GAPS;
        if forgets {
            self.with_gaps.remove(0);
        }
        let end = span((&first, Some(gaps))).end;
        let others = (self.with_gaps.iter()).filter(|old| {
            old.first.start < end && first.start < old.end && !clocks.is_after(old.entry.epoch)
        });
        let crowded = gaps.set().filter(|_| others.count() >= CROWD);
        if let Some(bytes) = crowded {
            let known = self.summaries.iter().position(|it| it.is_for(new));
            let index = known.unwrap_or_else(|| {
                self.summaries
                    .push(Summary::new(new.epoch, new.action.writes()));
                self.summaries.len() - 1
            });
            self.summaries[index].add(new.epoch, bytes);
        }
        self.with_gaps.push(EntryWithGaps {
            is_summarized: crowded.is_some(),
            end,
            first,
            gaps: Arc::clone(gaps),
            entry: new.clone(),
        });
        forgets
    }

    fn record_run(&mut self, bytes: Range<u64>, new: &Entry, clocks: Clocks) -> bool {
        if let Some(exact) = self
            .segments
            .get_mut(&bytes.start)
            .filter(|segment| segment.end == bytes.end)
        {
            exact.add(new, clocks);
            return false;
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
        self.segments.len() > self.prune_above && self.prune(clocks)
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

    fn prune(&mut self, clocks: Clocks) -> bool {
        self.segments.retain(|_, segment| {
            segment.forget(|entry| clocks.is_done(entry.epoch));
            segment.entries().next().is_some()
        });
        let forgets = self.segments.len() > MAX_SEGMENTS;
        if forgets {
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
        forgets
    }
}

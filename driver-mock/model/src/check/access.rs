//! The bytes that one operation accesses, and the earlier accesses that race with it.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use ptx::ByteSet;

use super::gaps::{self, Gaps};
use super::layout::{Dimension, Layout};
use super::ledger::LiveObject;
use super::order::Clocks;
use super::violation::{Access, Action, Object, Operand};

/// An earlier access, and the addresses from the first to the last byte that both access.
pub(super) struct Conflict {
    pub access: Arc<Access>,
    pub addresses: Range<u64>,
    pub precedes_host_function: bool,
}

/// Memory that one operation accesses.
#[derive(Clone, Debug)]
pub(crate) struct MemoryAccess {
    /// The first run of bytes. If it is the only one, it is cut off at the end of its allocation.
    pub addresses: Range<u64>,
    pub gaps: Option<Arc<Gaps>>,
    pub action: Action,
    pub certain: bool,
    pub operand: Option<Arc<Operand>>,
}

impl MemoryAccess {
    pub fn new(action: Action, address: u64, bytes: u64) -> Self {
        MemoryAccess {
            addresses: address..address.saturating_add(bytes),
            gaps: None,
            action,
            certain: true,
            operand: None,
        }
    }

    /// None if the set is empty.
    pub fn of_set(action: Action, bytes: ByteSet) -> Option<Self> {
        let first = bytes.runs().next()?;
        Some(MemoryAccess {
            gaps: (first != bytes.span()).then(|| Arc::new(Gaps::Set(bytes))),
            ..Self::new(action, first.start, first.end - first.start)
        })
    }

    /// Each level has a stride and a count.
    pub fn with_rows<const N: usize>(self, levels: [(u64, u64); N]) -> Self {
        match levels.iter().all(|(_, count)| *count == 1) {
            true => self,
            false => self.repeated(
                levels.map(|(stride, count)| Dimension { count, stride }),
                vec![0],
            ),
        }
    }

    /// See [`Layout`] for the arguments.
    pub fn repeated(self, by: impl IntoIterator<Item = Dimension>, offsets: Vec<u64>) -> Self {
        let Range { start, end } = self.addresses;
        let (width, layout) = Layout::new(end - start, by, offsets);
        MemoryAccess {
            addresses: start..start + width,
            gaps: layout.map(|it| Arc::new(Gaps::Strided(it))),
            ..self
        }
    }

    /// From the start of the first run to the end of the last.
    pub fn span(&self) -> Range<u64> {
        gaps::span((&self.addresses, self.gaps.as_deref()))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        // An access to the end of its allocation has no length that can be compared.
        let [a, b] = [self, other].map(|it| it.addresses.start..it.addresses.end.min(1 << 62));
        gaps::overlap((&a, self.gaps.as_deref()), (&b, other.gaps.as_deref())).is_some()
    }

    /// The first run, within the allocation that it starts in.
    pub(super) fn first_run_in(&self, allocation: &Object) -> Range<u64> {
        let end = allocation.name.handle + allocation.bytes;
        self.addresses.start..end.min(self.addresses.end)
    }

    /// The surest and latest come first. Atomics and polls that are no race come last.
    pub(super) fn conflicts(&self, live: &LiveObject, clocks: Clocks) -> Vec<Conflict> {
        let mut conflicts = Vec::new();
        let first = self.first_run_in(&live.object);
        if first.is_empty() {
            return conflicts;
        }
        let extent = (&first, self.gaps.as_deref());
        live.shadow
            .conflicts(extent, self.action.writes(), clocks, |entry, addresses| {
                conflicts.push(Conflict {
                    access: Arc::clone(&entry.access),
                    addresses,
                    precedes_host_function: clocks.before_host_function.covers(entry.epoch),
                });
            });
        conflicts.sort_by_key(|conflict| {
            let access = &conflict.access;
            let is_sure = access.certain && !conflict.precedes_host_function;
            let races = access.action.races_with(self.action);
            Reverse((races, is_sure, access.number, access.action.writes()))
        });
        conflicts.dedup_by(|piece, whole| {
            let (piece_at, whole_at) = (&piece.addresses, &mut whole.addresses);
            if Arc::ptr_eq(&piece.access, &whole.access) {
                *whole_at = whole_at.start.min(piece_at.start)..whole_at.end.max(piece_at.end);
            }
            piece.access.number == whole.access.number
        });
        conflicts
    }
}

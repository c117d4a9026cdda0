//! The bytes that one operation touches, and the earlier accesses that race with it.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::ledger::LiveObject;
use super::order::{Clock, Order};
use super::violation::{Access, Action, Object};

/// An earlier access, and the addresses from the first to the last byte that both touch.
pub(super) struct Conflict {
    pub access: Arc<Access>,
    pub addresses: Range<u64>,
}

/// Memory that one operation touches.
#[derive(Clone, Debug)]
pub(crate) struct MemoryAccess {
    /// The first row. It is cut off at the end of its allocation.
    pub addresses: Range<u64>,
    pub pitch: u64,
    pub rows: u64,
    pub action: Action,
    pub certain: bool,
}

impl MemoryAccess {
    pub fn new(action: Action, address: u64, bytes: u64) -> Self {
        MemoryAccess {
            addresses: address..address.saturating_add(bytes),
            pitch: 0,
            rows: 1,
            action,
            certain: true,
        }
    }

    pub fn with_rows(self, pitch: u64, rows: u64) -> Self {
        let width = self.addresses.end - self.addresses.start;
        if pitch == width {
            return MemoryAccess::new(self.action, self.addresses.start, width * rows);
        }
        MemoryAccess {
            pitch,
            rows,
            ..self
        }
    }

    /// From the start of the first row to the end of the last.
    pub fn span(&self) -> Range<u64> {
        self.addresses.start..self.addresses.end + (self.rows - 1) * self.pitch
    }

    /// The addresses of each row, within the allocation that the first one starts in.
    pub(super) fn rows_in(
        &self,
        allocation: &Object,
    ) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let end = allocation.name.handle + allocation.bytes;
        let shifts = (0..self.rows).map(|row| row * self.pitch);
        let rows = shifts
            .map(move |shift| self.addresses.start + shift..end.min(self.addresses.end + shift));
        rows.take_while(|row| !row.is_empty())
    }

    /// The surest and latest come first.
    pub(super) fn conflicts(&self, live: &LiveObject, clocks: (&Order, &Clock)) -> Vec<Conflict> {
        let mut conflicts = Vec::new();
        for row in self.rows_in(&live.object) {
            live.shadow
                .conflicts(row, self.action.writes(), clocks, |entry, addresses| {
                    conflicts.push(Conflict {
                        access: Arc::clone(&entry.access),
                        addresses,
                    });
                });
        }
        conflicts.sort_by_key(|Conflict { access, .. }| {
            Reverse((access.certain, access.number, access.action.writes()))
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

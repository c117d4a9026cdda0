//! The bytes that one operation accesses, and the earlier accesses that race with it.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::layout::{Dimension, Layout};
use super::ledger::LiveObject;
use super::order::{Clock, Order};
use super::violation::{Access, Action, Object, Operand};

/// An earlier access, and the addresses from the first to the last byte that both access.
pub(super) struct Conflict {
    pub access: Arc<Access>,
    pub addresses: Range<u64>,
}

/// Memory that one operation accesses.
#[derive(Clone, Debug)]
pub(crate) struct MemoryAccess {
    /// The first run of bytes. If it is the only one, it is cut off at the end of its allocation.
    pub addresses: Range<u64>,
    pub layout: Option<Arc<Layout>>,
    pub action: Action,
    pub certain: bool,
    pub operand: Option<Arc<Operand>>,
}

impl MemoryAccess {
    pub fn new(action: Action, address: u64, bytes: u64) -> Self {
        MemoryAccess {
            addresses: address..address.saturating_add(bytes),
            layout: None,
            action,
            certain: true,
            operand: None,
        }
    }

    pub fn with_rows(self, stride: u64, count: u64) -> Self {
        match count {
            1 => self,
            _ => self.repeated([Dimension { count, stride }], vec![0]),
        }
    }

    /// See [`Layout`] for the arguments.
    pub fn repeated(self, by: impl IntoIterator<Item = Dimension>, offsets: Vec<u64>) -> Self {
        let Range { start, end } = self.addresses;
        let (width, layout) = Layout::new(end - start, by, offsets);
        MemoryAccess {
            addresses: start..start + width,
            layout: layout.map(Arc::new),
            ..self
        }
    }

    /// From the start of the first run to the end of the last.
    pub fn span(&self) -> Range<u64> {
        let reach = self.layout.as_deref().map_or(0, Layout::reach);
        self.addresses.start..self.addresses.end + reach
    }

    /// The first run, within the allocation that it starts in.
    pub(super) fn first_run_in(&self, allocation: &Object) -> Range<u64> {
        let end = allocation.name.handle + allocation.bytes;
        self.addresses.start..end.min(self.addresses.end)
    }

    /// The surest and latest come first.
    pub(super) fn conflicts(&self, live: &LiveObject, clocks: (&Order, &Clock)) -> Vec<Conflict> {
        let mut conflicts = Vec::new();
        let first = self.first_run_in(&live.object);
        if first.is_empty() {
            return conflicts;
        }
        let extent = (&first, self.layout.as_deref());
        live.shadow
            .conflicts(extent, self.action.writes(), clocks, |entry, addresses| {
                conflicts.push(Conflict {
                    access: Arc::clone(&entry.access),
                    addresses,
                });
            });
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

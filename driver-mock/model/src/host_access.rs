//! The host's own loads and stores, which pass through no call.

use std::ops::Range;
use std::sync::Arc;

use crate::check::{Action, Download, LARGEST_FLAG, MemoryAccess, Queued};
use crate::checking::{ends, filled};
use crate::memory::{Block, DEVICE_ADDRESSES};
use crate::queue::{OpId, Work};
use crate::{Machine, Model};

/// How the host is about to use memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostUse {
    /// One instruction reads it, which may be polling.
    Load,
    /// One instruction writes it.
    Store,
    /// A system call reads it.
    Output,
}

/// A few bytes that the host has read too early, unless it goes on to poll them. To learn which,
/// show it what a busy GPU would, and see whether it looks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PossibleFlag {
    /// The work that writes them.
    pub op: OpId,
    /// Where they lie.
    pub address: u64,
    /// How many there are.
    pub size: usize,
    /// Starts with what they held before that work.
    pub stale: [u8; LARGEST_FLAG as usize],
    /// Whether that work has run.
    pub is_written: bool,
}

impl Model {
    /// Declares that the host reads these bytes of pinned or managed memory now.
    pub fn declare_host_read(&mut self, address: u64, bytes: u64) {
        self.declare_host(&MemoryAccess::new(Action::Read, address, bytes));
    }

    /// Declares that the host is about to write these bytes of pinned or managed memory.
    pub fn declare_host_write(&mut self, address: u64, bytes: u64) {
        self.declare_host(&MemoryAccess::new(Action::Write, address, bytes));
    }

    pub(super) fn declare_host(&mut self, access: &MemoryAccess) {
        self.checker.unprotect(access);
        // A host function is in stream order, and the checker has already seen the work after it.
        if !self.in_host_function {
            self.check_access(None, access, None);
        }
    }

    /// Whether this use conflicts with work that the host has not waited for.
    pub fn is_early(&self, bytes: Range<u64>, how: HostUse) -> bool {
        let access = MemoryAccess::new(Action::Read, bytes.start, bytes.end - bytes.start);
        self.checker.download_at(&access).is_some()
            || how == HostUse::Store && self.checker.is_watched(&access)
    }

    /// Checks a use of [protected](crate::Buffer::protect) bytes. They stay protected only if they
    /// may be a flag.
    pub fn host_uses(&mut self, bytes: Range<u64>, how: HostUse) -> Option<PossibleFlag> {
        let action = if how == HostUse::Store {
            Action::Write
        } else {
            Action::Read
        };
        let access = MemoryAccess::new(action, bytes.start, bytes.end - bytes.start);
        if how == HostUse::Store {
            self.checker.note_store(&access, Machine::is_worker());
        }
        let Download {
            op, bytes, stale, ..
        } = self.checker.download_at(&access)?;
        let (op, span, stale) = (OpId(*op), bytes.span(), *stale);
        let size = span.end - span.start;
        let may_be_flag = size <= LARGEST_FLAG || bytes.action == Action::Atomic;
        // Whatever a worker runs is in stream order, but a host function may be on the wrong stream.
        if Machine::is_worker() {
            let is_early = self.in_host_function && self.checker.host_functions_overtake(&access);
            if is_early && how == HostUse::Load && may_be_flag {
                self.host_polls(access.addresses.start);
            }
            self.checker.unprotect(&access);
            if is_early {
                self.checker.check_in_host_function(&access);
            }
            return None;
        }
        if how == HostUse::Load && may_be_flag {
            let is_written = self.is_finished(op);
            // Other work could write the bytes while they show their old value.
            let can_show = self.checker.is_up_to_date() && (!is_written || self.is_idle());
            if let Some(stale) = stale.filter(|_| can_show) {
                self.check_access(None, &access, None);
                let (address, size) = (span.start, size as usize);
                return Some(PossibleFlag {
                    op,
                    address,
                    size,
                    stale,
                    is_written,
                });
            }
            self.host_polls(access.addresses.start);
        }
        self.declare_host(&access);
        None
    }

    /// The host polls the flag at `address`, so it may follow the work that sets it.
    pub fn host_polls(&mut self, address: u64) {
        let flag = MemoryAccess::new(Action::Read, address, 1);
        self.checker.host_may_poll(&flag);
        self.checker.unprotect(&flag);
        self.finish_slow_work();
    }

    /// Whether no address but a device's can be this one.
    pub fn is_device_address(address: u64) -> bool {
        DEVICE_ADDRESSES.contains(&address)
    }

    /// Reports that the host has faulted on a device's address.
    pub fn host_faulted(&mut self, address: u64, how: HostUse) {
        self.checker
            .ledger
            .host_dereferenced(address, how == HostUse::Store);
    }

    /// Follows the memory of this work that the host can reach.
    pub(super) fn watch_host_memory(&mut self, op: OpId, work: &Work, queued: Option<Queued>) {
        match (work, queued) {
            (Work::Fill(fill), Some(_)) if !DEVICE_ADDRESSES.contains(&fill.to.address) => {
                self.watch_write(op, queued, &filled(fill));
            }
            (Work::Copy(copy, _, operands), Some(place)) => {
                let [from, to] = ends(copy, operands);
                self.watch_pinned(op, place, &from);
                self.watch_pinned(op, place, &to);
                self.watch_write(op, queued, &to);
            }
            // An operator's hook declares the host's accesses itself.
            (Work::Launch(launched), Some(_)) if launched.name.is_some() => {
                let writes = launched.accesses.iter().filter(|it| it.action.writes());
                for access in writes.filter(|it| !DEVICE_ADDRESSES.contains(&it.addresses.start)) {
                    let mut access = access.clone();
                    if let Some(memory) = self.allocation_at(access.addresses.start) {
                        access.addresses.end = access.addresses.end.min(memory.range().end);
                        self.watch_write(op, queued, &access);
                    }
                }
            }
            _ => {}
        }
    }

    /// The live allocation on the host that holds all of `access`.
    fn block_on_host(&self, access: &MemoryAccess) -> Option<&Block> {
        let start = Some(access.addresses.start).filter(|it| !DEVICE_ADDRESSES.contains(it))?;
        let block = self.memory.block(start).filter(|it| !it.freed)?;
        (access.span().end <= block.allocation.range().end).then_some(block)
    }

    fn watch_pinned(&mut self, op: OpId, queued: Queued, end: &MemoryAccess) {
        let block = self
            .block_on_host(end)
            .filter(|it| it.allocation.kind.is_pinned());
        if let Some(allocation) = block.map(|it| (Arc::clone(&it.bytes), it.allocation.range()))
            // That write may run later, and would pass for the host's. Its race is reported.
            && (self.is_idle() || !self.checker.races_with_a_write(queued, end))
        {
            self.checker.watch(op.0, queued, end, allocation);
        }
    }

    /// `queued` is None for a kernel, whose writes are known only once they are made.
    pub(super) fn watch_write(&mut self, op: OpId, queued: Option<Queued>, bytes: &MemoryAccess) {
        let Some(block) = self.block_on_host(bytes) else {
            return;
        };
        let (span, mut stale) = (bytes.span(), [0; _]);
        let few = stale
            .get_mut(..(span.end - span.start) as usize)
            .filter(|_| queued.is_some());
        let is_read = few.is_some_and(|few| block.bytes.gather(&[span.start], few));
        let download = Download {
            op: op.0,
            bytes: bytes.clone(),
            buffer: Arc::clone(&block.bytes),
            allocation: block.allocation.range(),
            stale: is_read.then_some(stale),
        };
        self.checker.add_download(queued, download);
    }
}

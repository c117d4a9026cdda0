//! Stream memory operations: writing a value, and waiting for one.
//!
//! A wait for what an earlier operation writes is ordered after it, as if by an event. Any other
//! wait polls, and what it may order is only a possible race.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::check::{Action, CallSite, Executed, MemoryAccess, Misuse, MisuseKind};
use crate::graph::NodeWork;
use crate::queue::{After, Work};
use crate::stream::StreamIndex;
use crate::task::TaskKind;
use crate::{
    Buffer, InCapture, Machine, Model, OpId, Place, Result, Status, Stream, ThreadId, require,
};

const MAX_REMEMBERED: usize = 256;
/// A kernel that is not executed sets no flag, so a wait beside one ends after this long.
const WAIT_BESIDE_KERNELS: Duration = Duration::from_millis(200);
/// The same if the host may set it.
const WAIT_FOR_HOST: Duration = Duration::from_secs(5);
const FLUSH: u32 = 1 << 30;

/// A write, after its place in its stream and before the value that it replaced.
pub(crate) type WrittenValue = (OpId, MemOp, Option<u64>);

/// One operation on 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemOp {
    pub(crate) kind: Kind,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Write,
    /// Writes unless the memory holds more already.
    Raise,
    AtLeast,
    Equal,
    And,
    Nor,
}

impl MemOp {
    /// The most in one call or node. Measured.
    pub const MAX_BATCH: usize = 255;

    fn new(kind: Kind, size: u64, address: u64, value: u64) -> Result<Self> {
        require(address.is_multiple_of(size), Status::INVALID_VALUE)?;
        let value = value & u64::MAX >> (64 - 8 * size);
        Ok(Self {
            kind,
            address,
            size,
            value,
        })
    }

    /// `cuStreamWriteValue32` and its kin. Measured: they take no flag.
    pub fn write(size: u64, address: u64, value: u64, flags: u32) -> Result<Self> {
        require(flags == 0, Status::INVALID_VALUE)?;
        Self::new(Kind::Write, size, address, value)
    }

    /// `cuStreamWaitValue32` and its kin. Measured: an H100 cannot flush remote writes.
    pub fn wait(size: u64, address: u64, value: u64, flags: u32) -> Result<Self> {
        let conditions = [Kind::AtLeast, Kind::Equal, Kind::And, Kind::Nor];
        let kind = conditions
            .get((flags & !FLUSH) as usize)
            .ok_or(Status::INVALID_VALUE)?;
        require(flags & FLUSH == 0, Status::NOT_SUPPORTED)?;
        Self::new(*kind, size, address, value)
    }

    pub(crate) fn is_wait(&self) -> bool {
        !matches!(self.kind, Kind::Write | Kind::Raise)
    }

    pub(crate) fn access(&self) -> MemoryAccess {
        let action = if self.is_wait() {
            Action::Poll
        } else {
            Action::Write
        };
        MemoryAccess::new(action, self.address, self.size)
    }

    /// Measured: counts wrap round.
    fn is_met_by(&self, found: u64) -> bool {
        let unused = 64 - 8 * self.size;
        match self.kind {
            Kind::AtLeast | Kind::Raise => (found.wrapping_sub(self.value) << unused) as i64 >= 0,
            Kind::Equal | Kind::Write => found == self.value,
            Kind::And => found & self.value != 0,
            Kind::Nor => !(found | self.value) << unused != 0,
        }
    }

    fn found_in(&self, bytes: &dyn Buffer) -> Option<u64> {
        let mut found = [0; 8];
        let is_there = bytes.read(self.address, &mut found[..self.size as usize]);
        is_there.then_some(u64::from_le_bytes(found))
    }

    /// Bytes that are gone hold nothing up.
    pub(crate) fn is_met_in(&self, bytes: &dyn Buffer) -> bool {
        self.found_in(bytes).is_none_or(|it| self.is_met_by(it))
    }
}

/// An operation whose turn has come.
pub(crate) struct ValueTask {
    what: MemOp,
    bytes: Arc<dyn Buffer>,
    /// For a wait that the checker knows of: its work, and the call that started it.
    checked: Option<(OpId, CallSite)>,
    waits_since: Option<Instant>,
}

impl ValueTask {
    /// Says whether it has ended.
    pub fn resume(&mut self, machine: &Machine) -> bool {
        let (what, bytes) = (self.what, &*self.bytes);
        if !what.is_wait() {
            if what.kind == Kind::Write || !what.is_met_in(bytes) {
                bytes.write(
                    what.address,
                    &what.value.to_le_bytes()[..what.size as usize],
                );
            }
            return true;
        }
        let is_met = what.is_met_in(bytes);
        let Some((op, call)) = &self.checked else {
            return is_met;
        };
        let mut model = machine.lock();
        if !is_met {
            let waited = self.waits_since.get_or_insert_with(Instant::now).elapsed();
            if !model.gives_up_waiting(&what, waited, call) {
                return false;
            }
        }
        let executed = Executed {
            accesses: vec![what.access()],
            // A kernel's PTX does not tell which of its writes are flags.
            may_have_waited: self.waits_since.is_some() || model.is_shared_with_host(what.address),
            ..Executed::default()
        };
        model.checker.executed(op.0, executed);
        true
    }
}

impl Model {
    fn gives_up_waiting(&mut self, wait: &MemOp, waited: Duration, call: &CallSite) -> bool {
        if !self.executes {
            let is_for_host = self.is_shared_with_host(wait.address)
                && self.checker.download_at(&wait.access()).is_none();
            let limit = if is_for_host {
                WAIT_FOR_HOST
            } else {
                WAIT_BESIDE_KERNELS
            };
            let gives_up = self.kernels_launched > 0 && waited >= limit;
            if gives_up && is_for_host {
                let summary = "a stream stopped waiting for a value, which a kernel that was not executed may write";
                let misuse = Misuse::new(MisuseKind::WaitAbandoned, call, None, summary.into());
                self.checker.ledger.report(misuse);
            }
            return gives_up;
        }
        let Some(limit) = self.kernel_timeout.filter(|limit| waited >= *limit) else {
            return self.failure().is_some();
        };
        let summary = format!(
            "a stream has waited {} s for a value that nothing writes",
            limit.as_secs_f64()
        );
        self.checker
            .ledger
            .report(Misuse::new(MisuseKind::KernelHung, call, None, summary));
        true
    }

    pub(crate) fn value_task(
        &mut self,
        op: OpId,
        what: MemOp,
        own: Option<Arc<dyn Buffer>>,
    ) -> Option<TaskKind> {
        let checked =
            (own.is_none() && what.is_wait()).then(|| (op, self.checker.ledger.call.clone()));
        let Some(bytes) = own.or_else(|| self.bytes_of(&what)) else {
            self.checker.executed(op.0, Executed::default());
            return None;
        };
        Some(TaskKind::Value(Box::new(ValueTask {
            what,
            bytes,
            checked,
            waits_since: None,
        })))
    }

    fn bytes_of(&self, what: &MemOp) -> Option<Arc<dyn Buffer>> {
        Some(
            self.rows_at(Place::device(what.address), [what.size, 1, 1])?
                .bytes,
        )
    }

    pub(crate) fn check_mem_ops(&self, all: &[MemOp], is_for_graph: bool) -> Result<()> {
        all.iter().try_for_each(|it| {
            self.locate(Place::device(it.address), [it.size, 1, 1], is_for_graph)
                .map(drop)
        })
    }

    /// `cuStreamBatchMemOp`, and the calls that make one such operation.
    pub fn stream_mem_ops(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        all: &[MemOp],
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let is_captured = self.streams[stream].capture.is_some();
        self.check_mem_ops(all, is_captured)?;
        if is_captured {
            self.capture_node(stream, NodeWork::MemOps(all.into()));
        } else {
            self.enqueue(thread, stream, Work::Marker, None)?;
            all.iter().for_each(|it| self.schedule_mem_op(stream, *it));
        }
        Ok(())
    }

    pub(crate) fn schedule_mem_op(&mut self, stream: StreamIndex, what: MemOp) {
        if let Some(write) = self.write_that_ends(&what) {
            self.schedule(stream, Work::Marker, &[After::Saved(write)]);
            return;
        }
        let before = self.value_before(&what);
        self.schedule(stream, Work::Value(what, None), &[]);
        if what.is_wait() {
            return;
        }
        if self.is_shared_with_host(what.address) {
            self.may_become_known(After::Stream(stream));
        }
        let place = self.save_place(stream);
        self.written_values.push_back((place, what, before));
        if self.written_values.len() > MAX_REMEMBERED
            && let Some((oldest, ..)) = self.written_values.pop_front()
        {
            self.forget_place(oldest);
        }
    }

    /// What a write replaces, if no work that is still to run, or that is not executed, can change that.
    fn value_before(&self, write: &MemOp) -> Option<u64> {
        let is_known = self.is_idle() && (self.executes || self.kernels_launched == 0);
        (is_known && !write.is_wait()).then_some(())?;
        write.found_in(&*self.bytes_of(write)?)
    }

    /// The first write from which on a wait's condition has held.
    fn write_that_ends(&self, wait: &MemOp) -> Option<OpId> {
        (wait.is_wait() && self.checker.is_up_to_date()).then_some(())?;
        let here = self
            .written_values
            .iter()
            .rev()
            .filter(|(_, it, _)| it.access().overlaps(&wait.access()));
        let meets = |(_, it, _): &&WrittenValue| it.size == wait.size && wait.is_met_by(it.value);
        let (write, _, before) = here.take_while(meets).last()?;
        before.is_none_or(|it| !wait.is_met_by(it)).then_some(())?;
        // The host, or another process, may have changed it since.
        (!self.is_finished(*write) || wait.is_met_in(&*self.bytes_of(wait)?)).then_some(*write)
    }

    pub(crate) fn forget_written_values(&mut self, access: &MemoryAccess) {
        if !self.written_values.is_empty() && access.action.writes() {
            for (place, what, before) in std::mem::take(&mut self.written_values) {
                match what.access().overlaps(access) {
                    true => self.forget_place(place),
                    false => self.written_values.push_back((place, what, before)),
                }
            }
        }
    }
}

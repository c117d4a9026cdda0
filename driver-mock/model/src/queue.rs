//! The one path of all queued work, and the one path of all host waits.
//!
//! This decides what work is ordered after. `pending.rs` follows it from there.

use std::sync::Arc;

use super::checking::{CopyOperands, Launched};
use super::event::Record;
use super::extent::{Fill, Transfer};
use super::operator::Effect;
use super::stream::{StreamIndex, StreamKind};
use super::task::Rows;
use super::{
    Allocation, Buffer, Context, Event, GraphExec, HostFunction, MemOp, Model, Result, Status,
    ThreadId, require,
};

/// One piece of queued work. Later work has a greater number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(pub(super) u64);

impl OpId {
    /// Stands for no work, and so is always finished.
    pub(super) const NONE: Self = Self(0);
}

/// What the caller must wait for before its call returns.
#[must_use = "the call is not over until the wait is"]
#[derive(Debug, PartialEq, Eq)]
pub struct Wait(pub(crate) Vec<OpId>);

impl Wait {
    /// Nothing to wait for.
    pub const NONE: Self = Self(Vec::new());

    /// Whether the call could return at once.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone)]
pub(crate) enum Work {
    /// Does nothing, in order: a wait for an event, or a join.
    Marker,
    /// The event takes on its stream's order and its predecessors'. The stream takes on nothing.
    Record(Event),
    Fill(Fill),
    /// With the source's bytes, if they were pageable and had to be taken early.
    Copy(Transfer, Option<Rows>, CopyOperands),
    /// Takes those bytes. It is on no stream.
    StagingCopy(Transfer, Rows),
    Launch(Launched),
    Host(HostFunction),
    /// A user object's. It is on no stream.
    Destructor(HostFunction),
    /// A stream-ordered allocation.
    Allocate(Allocation),
    Free(u64),
    /// A stream memory operation. With bytes of its own it is an IPC event's, and on no stream.
    Value(MemOp, Option<Arc<dyn Buffer>>),
}

impl Work {
    /// The same on every run, and about what a CPU takes. Autotuners repeat a kernel until a time
    /// has passed, and at a GPU's speed that would be for hours.
    fn nanoseconds(&self) -> u64 {
        const BYTES_IN_A_NANOSECOND: u64 = 8;
        const BYTES_FOR_A_THREAD: u64 = 64;
        let bytes = match self {
            Self::Fill(fill) => fill.width.saturating_mul(fill.height),
            Self::Copy(copy, ..) => copy.bytes(),
            Self::Launch(Launched {
                effect: Effect::Execute(kernel, _),
                ..
            }) => (kernel.launch.grid.iter().chain(&kernel.launch.block))
                .fold(BYTES_FOR_A_THREAD, |all, it| {
                    all.saturating_mul((*it).into())
                }),
            Self::Launch(launched) => (launched.accesses.iter())
                .filter(|it| it.operand.is_some())
                .map(|it| it.addresses.end - it.addresses.start)
                .fold(0, u64::saturating_add),
            _ => 0,
        };
        1000 + bytes / BYTES_IN_A_NANOSECOND
    }

    fn records(&self) -> Option<Event> {
        match self {
            Self::Record(event) => Some(*event),
            _ => None,
        }
    }
}

/// A predecessor, as it stands now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    /// All that has been queued on a stream.
    Stream(StreamIndex),
    /// An event's latest record.
    Event(Event),
    /// A graph's latest launch.
    Launch(GraphExec),
    /// Work whose place was [saved](Model::save_place).
    Saved(OpId),
    /// Work of the model's own, of which the checker knows nothing.
    Op(OpId),
}

#[derive(Default)]
pub(super) struct Queue {
    pub last: u64,
    /// The made-up time at which all work so far has ended.
    pub nanoseconds: u64,
    /// Saves an allocation on each call.
    scratch: Vec<After>,
}

impl Model {
    /// Queues a caller's work: into a capture if there is one, or else after its stream, `waited`,
    /// and what the legacy stream implies. Returns none if it was captured.
    pub(super) fn enqueue(
        &mut self,
        thread: ThreadId,
        stream: StreamIndex,
        work: Work,
        waited: Option<After>,
    ) -> Result<Option<OpId>> {
        if self.streams[stream].capture.is_some() {
            return self.capture_work(stream, work).map(|()| None);
        }
        if matches!(work, Work::Fill(_) | Work::Copy(..) | Work::Launch(_)) {
            self.check_uncaptured(thread, stream);
        }
        let mut after = std::mem::take(&mut self.queue.scratch);
        after.clear();
        after.extend(waited);
        // Measured: on the legacy stream, even a record or a wait is a barrier. On a blocking
        // stream, the record of a bare event is no work, and nor are most waits.
        let on_legacy = self.streams[stream].kind == StreamKind::Legacy;
        let idle_wait =
            matches!(waited, Some(After::Event(event)) if !self.waiting_is_work(stream, event));
        match work {
            Work::Record(event) if on_legacy || !self.events[event].is_bare() => {
                self.add_implicit_order(stream, false, &mut after);
                if on_legacy || !after.is_empty() {
                    self.schedule(stream, Work::Marker, &after);
                    after.clear();
                }
            }
            Work::Record(_) => self.add_implicit_order(stream, true, &mut after),
            _ if idle_wait && !on_legacy => {}
            _ => self.add_implicit_order(stream, false, &mut after),
        }
        let op = self.schedule(stream, work, &after);
        self.queue.scratch = after;
        Ok(Some(op))
    }

    /// Measured: a wait is work only for another context's event that has yet to happen.
    fn waiting_is_work(&self, stream: StreamIndex, event: Event) -> bool {
        self.events[event].context != self.streams[stream].context
            && self.is_deferred(self.latest_record(event))
    }

    /// Measured: the legacy stream and the blocking streams of its context wait for each other.
    /// Docs: default streams of different contexts are unordered.
    fn add_implicit_order(&mut self, stream: StreamIndex, is_record: bool, after: &mut Vec<After>) {
        let kind = self.streams[stream].kind;
        if kind == StreamKind::NonBlocking {
            return;
        }
        let Some(live) = &mut self.contexts[self.streams[stream].scope].live else {
            return;
        };
        if kind == StreamKind::Legacy {
            for blocking in live.streams.ahead_of_legacy.drain(..) {
                self.streams[blocking].ahead_of_legacy = None;
                after.push(After::Stream(blocking));
            }
            return;
        }
        let legacy_tail = self.streams[live.streams.legacy].tail;
        if self.streams[stream].follows_legacy != legacy_tail {
            after.push(After::Stream(live.streams.legacy));
            // Measured: a bare record makes the event wait for the legacy stream, not its stream.
            if !is_record {
                self.streams[stream].follows_legacy = legacy_tail;
            }
        }
    }

    /// What new work on `stream` would follow without being asked to. Unlike work, this changes nothing.
    pub(super) fn implied_by(&self, stream: StreamIndex) -> Vec<After> {
        let streams = self
            .live(self.streams[stream].scope)
            .map(|live| &live.streams);
        match (self.streams[stream].kind, streams) {
            (StreamKind::Legacy, Ok(streams)) => streams
                .ahead_of_legacy
                .iter()
                .copied()
                .map(After::Stream)
                .collect(),
            (StreamKind::Blocking, Ok(streams)) => vec![After::Stream(streams.legacy)],
            _ => Vec::new(),
        }
    }

    /// Puts work after its stream and `after`. All work passes through here, the model's own too.
    pub(super) fn schedule(&mut self, stream: StreamIndex, work: Work, after: &[After]) -> OpId {
        if matches!(work, Work::Fill(_) | Work::Copy(..) | Work::Launch(_)) {
            self.note_new_work();
        }
        let op = self.next_op();
        let blockers = self.unfinished(after.iter().copied().chain([After::Stream(stream)]));
        self.queue.nanoseconds = self.queue.nanoseconds.wrapping_add(work.nanoseconds());
        let checked = self.check_work(op, stream, &work, after);
        match work {
            Work::Record(event) => self.note_record(event, op, stream),
            _ => self.advance(stream, op),
        }
        self.watch_host_memory(op, &work, checked);
        let recorded = work.records();
        self.submit(op, work, self.streams[stream].context, &blockers);
        if let Some(event) = recorded {
            self.publish_record(event);
        }
        op
    }

    /// Puts work of the model's own after `blockers`, on no stream.
    pub(super) fn schedule_aside(&mut self, work: Work, blockers: &[OpId]) -> OpId {
        let op = self.next_op();
        self.submit(op, work, Context::NULL, blockers);
        op
    }

    fn next_op(&mut self) -> OpId {
        self.queue.last += 1;
        OpId(self.queue.last)
    }

    fn advance(&mut self, stream: StreamIndex, op: OpId) {
        let state = &mut self.streams[stream];
        state.tail = op;
        if state.kind == StreamKind::Blocking && state.ahead_of_legacy.is_none() {
            let scope = state.scope;
            let ahead = &mut self.live_mut(scope).streams.ahead_of_legacy;
            ahead.push(stream);
            self.streams[stream].ahead_of_legacy = Some(ahead.len() - 1);
        }
    }

    pub(super) fn unfinished(&self, after: impl Iterator<Item = After>) -> Vec<OpId> {
        if self.is_idle() {
            return Vec::new();
        }
        let latest = after.map(|it| self.latest_of(it));
        latest.filter(|op| !self.is_finished(*op)).collect()
    }

    pub(super) fn latest_of(&self, after: After) -> OpId {
        match after {
            After::Stream(stream) => self.streams[stream].tail,
            After::Event(event) => self.latest_record(event),
            After::Launch(executable) => self.executables[executable].latest_launch,
            After::Op(op) | After::Saved(op) => op,
        }
    }

    /// Orders the host after `awaited`. Every wait and successful query passes through here.
    pub(super) fn host_wait(&mut self, awaited: &[After]) -> Wait {
        self.check_host_wait(awaited);
        self.stall(awaited)
    }

    /// A wait that the program asked for by name. Measured: only these settle the frees that they cover.
    pub(super) fn synchronize(&mut self, awaited: &[After]) -> Wait {
        for after in awaited {
            let (stream, until) = match *after {
                After::Stream(stream) => (stream, self.latest_op()),
                After::Event(event) => match self.events[event].record {
                    Record::Queued(op, stream, _) => (stream, op),
                    _ => continue,
                },
                After::Launch(_) | After::Op(_) | After::Saved(_) => continue,
            };
            self.streams.settle_free(stream, until);
            self.settle_pool_frees(stream, until);
            self.large_uploads_may_be_done(until);
        }
        self.host_wait(awaited)
    }

    /// A wait that the driver makes for reasons of its own, and that a program cannot rely on.
    pub(super) fn stall(&self, awaited: &[After]) -> Wait {
        Wait(self.unfinished(awaited.iter().copied()))
    }

    /// A query that succeeds is a wait that took no time. One that fails orders nothing.
    pub(super) fn host_query(&mut self, awaited: &[After]) -> Result<()> {
        let has_run = self.unfinished(awaited.iter().copied()).is_empty();
        require(self.poll(awaited, has_run), Status::NOT_READY)?;
        drop(self.host_wait(awaited));
        Ok(())
    }

    pub(super) fn all_work_of(&self, context: Context) -> Vec<After> {
        self.streams_of(context).map(After::Stream).collect()
    }

    pub(super) fn wait_for_context(&mut self, context: Context) -> Wait {
        self.host_wait(&self.all_work_of(context))
    }
}

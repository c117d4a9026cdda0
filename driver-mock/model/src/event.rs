//! Events: recording, waiting and timing.

use super::capture::Branch;
use super::graph::NodeWork;
use super::ipc::SharedEvent;
use super::polling::Polls;
use super::queue::{After, OpId, Wait, Work};
use super::stream::StreamIndex;
use super::{Context, Event, InCapture, Model, Result, Status, Stream, ThreadId, require};
use crate::check::ObjectKind;

impl Event {
    /// The flag of an event on which the host sleeps instead of spinning.
    pub const BLOCKING_SYNC: u32 = 1;
    /// The flag of an event that keeps no time.
    pub const DISABLE_TIMING: u32 = 2;
    /// The flag of an event that other processes may open.
    pub const INTERPROCESS: u32 = 4;
    pub(crate) const ALL_FLAGS: u32 =
        Self::BLOCKING_SYNC | Self::DISABLE_TIMING | Self::INTERPROCESS;
}

pub(super) struct EventState {
    pub context: Context,
    pub flags: u32,
    /// Set once another process may have it too.
    pub shared: Option<SharedEvent>,
    pub record: Record,
    pub polls: Polls,
}

impl EventState {
    fn keeps_time(&self) -> bool {
        self.flags & Event::DISABLE_TIMING == 0
    }

    /// Whether recording it gives the device nothing to do: no time to note, and nobody to wake.
    pub fn is_bare(&self) -> bool {
        self.flags == Event::DISABLE_TIMING
    }
}

#[derive(Clone)]
pub(super) enum Record {
    Never,
    /// With the time in nanoseconds.
    Queued(OpId, StreamIndex, u64),
    Captured(Branch),
}

impl Model {
    pub(super) fn event(&self, event: Event) -> Result<&EventState> {
        // Measured: this comes even before the check for `cuInit`.
        require(event != Event::NULL, Status::INVALID_HANDLE)?;
        self.ready()?;
        self.permit_after_failure()?;
        self.events.get(event).ok_or_else(|| {
            // Measured for a wait. The docs leave it undefined.
            let status = match self.orphaned_events.contains(&event) {
                true => Status::CONTEXT_IS_DESTROYED,
                false => Status::INVALID_HANDLE,
            };
            self.unknown_handle(event.0, status)
        })
    }

    /// Ends those of a context's handles that are events.
    pub(super) fn orphan_events(&mut self, handles: &[u64]) {
        let events = handles.iter().map(|it| Event(*it));
        self.orphaned_events
            .extend(events.filter(|it| self.events.remove(*it).is_some()));
    }

    pub(super) fn note_record(&mut self, event: Event, op: OpId, stream: StreamIndex) {
        if let Some(state) = self.events.get_mut(event) {
            state.record = Record::Queued(op, stream, self.queue.nanoseconds);
        }
    }

    pub(super) fn latest_record(&self, event: Event) -> OpId {
        match self.events.get(event).map(|state| &state.record) {
            Some(Record::Queued(op, ..)) => *op,
            _ => OpId::NONE,
        }
    }

    /// `cuEventCreate`.
    pub fn event_create(&mut self, thread: ThreadId, flags: u32) -> Result<Event> {
        let context = self.context_in_use(thread)?;
        // Measured: an event for other processes cannot keep time.
        let shared_and_timed =
            flags & (Event::INTERPROCESS | Event::DISABLE_TIMING) == Event::INTERPROCESS;
        require(
            flags & !Event::ALL_FLAGS == 0 && !shared_and_timed,
            Status::INVALID_VALUE,
        )?;
        let event = self.events.insert(EventState {
            context,
            flags,
            shared: None,
            record: Record::Never,
            polls: Polls::default(),
        });
        self.orphaned_events.remove(&event);
        self.note_made(ObjectKind::Event, event.0, context);
        Ok(event)
    }

    /// `cuEventDestroy`. Work that waits for it goes on waiting.
    pub fn event_destroy(&mut self, event: Event) -> Result<()> {
        self.event(event)?;
        self.events.remove(event);
        self.checker.ledger.destroyed(event.0);
        self.checker.forget_saved(event.0);
        Ok(())
    }

    /// `cuEventRecord`. Measured: the event and the stream must be of one context.
    pub fn event_record(&mut self, thread: ThreadId, event: Event, stream: Stream) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        self.check_event_context(event, stream)?;
        self.enqueue(thread, stream, Work::Record(event), None)
            .map(drop)
    }

    pub(super) fn check_event_context(&self, event: Event, stream: StreamIndex) -> Result<()> {
        let (owner, context) = (self.event(event)?.context, self.streams[stream].context);
        if owner != context {
            self.checker
                .ledger
                .wrong_context("an event", event.0, owner.0, context.0);
            return Err(Status::INVALID_HANDLE);
        }
        Ok(())
    }

    /// What a wait for the event would follow now. A graph may name one that is gone.
    pub(super) fn awaiting(&mut self, event: Event) -> Option<After> {
        let is_queued = matches!(self.events.get(event)?.record, Record::Queued(..));
        let theirs = self.await_other_process(event);
        theirs.or(is_queued.then_some(After::Event(event)))
    }

    /// `cuStreamWaitEvent`. Measured: it works across contexts, and a never-recorded event orders
    /// nothing, not even through the legacy stream.
    pub fn stream_wait_event(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        event: Event,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let record = self.event(event).map(|state| state.record.clone());
        match record.map_err(|status| self.invalidate_capture_on(stream, status))? {
            Record::Captured(branch) => self.join_capture(stream, branch),
            _ => match self.awaiting(event) {
                None => Ok(()),
                awaited => self
                    .enqueue(thread, stream, Work::Marker, awaited)
                    .map(drop),
            },
        }
    }

    /// The checks before the host waits for an event.
    fn check_awaitable(&mut self, thread: ThreadId, event: Event) -> Result<()> {
        match self.event(event)?.record.clone() {
            Record::Captured(record) => self.refuse_captured_event(&record),
            _ => self.refuse_unsafe_call(thread),
        }
    }

    /// Measured: an event has a time only if it keeps time and was recorded outside a capture.
    fn time_of(&self, event: Event) -> Result<u64> {
        let state = self.event(event)?;
        match &state.record {
            Record::Captured(record) => self
                .capture_of_record(record)
                .and(Err(Status::CAPTURED_EVENT)),
            Record::Queued(.., time) if state.keeps_time() => Ok(*time),
            _ => Err(Status::INVALID_HANDLE),
        }
    }

    /// `cuEventSynchronize`.
    pub fn event_synchronize(&mut self, thread: ThreadId, event: Event) -> Result<Wait> {
        self.check_awaitable(thread, event)?;
        let theirs = self.await_other_process(event);
        Ok(self.synchronize(&[theirs.unwrap_or(After::Event(event))]))
    }

    /// `cuEventQuery`. Measured: a never-recorded event is ready.
    pub fn event_query(&mut self, thread: ThreadId, event: Event) -> Result<()> {
        self.check_awaitable(thread, event)?;
        self.query_other_process(event)
            .unwrap_or_else(|| self.host_query(&[After::Event(event)]))
    }

    /// `cuEventElapsedTime`, in made-up milliseconds. Measured: the events must be of one context.
    pub fn event_elapsed(&mut self, start: Event, end: Event) -> Result<f32> {
        let (from, to) = (self.time_of(start)?, self.time_of(end)?);
        let same_context = self.events[start].context == self.events[end].context;
        require(same_context, Status::INVALID_HANDLE)?;
        self.host_query(&[After::Event(end), After::Event(start)])?;
        Ok(to.wrapping_sub(from) as i64 as f32 / 1e6)
    }

    /// The only flag of a record or a wait makes it a node of the graph that is being captured.
    /// Measured: until that is launched, the event is as it was.
    fn capture_external(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        flags: u32,
        event: Event,
        work: NodeWork,
    ) -> Result<()> {
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        require(flags == 1, Status::INVALID_VALUE)?;
        require(
            self.streams[stream].capture.is_some(),
            Status::ILLEGAL_STATE,
        )?;
        self.event(event)?;
        self.capture_node(stream, work);
        Ok(())
    }

    /// `cuEventRecordWithFlags`. Measured: a null event is refused before bad flags.
    pub fn event_record_with_flags(
        &mut self,
        thread: ThreadId,
        event: Event,
        stream: Stream,
        flags: u32,
    ) -> Result<()> {
        if flags == 0 || event == Event::NULL {
            return self.event_record(thread, event, stream);
        }
        self.capture_external(
            thread,
            stream,
            flags,
            event,
            NodeWork::Queued(Work::Record(event)),
        )
    }

    /// `cuStreamWaitEvent`, with its flags.
    pub fn stream_wait_event_with_flags(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        event: Event,
        flags: u32,
    ) -> Result<()> {
        match flags {
            0 => self.stream_wait_event(thread, stream, event),
            _ => self.capture_external(thread, stream, flags, event, NodeWork::WaitEvent(event)),
        }
    }
}

//! Events: recording, waiting and timing.

use super::capture::Branch;
use super::queue::{After, OpId, Wait, Work};
use super::{Context, Event, Model, Result, Status, Stream, ThreadId, require};
use crate::check::What;

impl Event {
    /// The flag of an event on which the host sleeps instead of spinning.
    pub const BLOCKING_SYNC: u32 = 1;
    /// The flag of an event that keeps no time.
    pub const DISABLE_TIMING: u32 = 2;
    /// The flag of an event that other processes may open.
    pub const INTERPROCESS: u32 = 4;
}

pub(super) struct EventState {
    pub context: Context,
    flags: u32,
    pub record: Record,
}

#[derive(Clone)]
pub(super) enum Record {
    Never,
    Queued(OpId),
    Captured(Branch),
}

/// The model has no clock: each piece of work takes this long.
const MILLISECONDS_PER_OP: f32 = 0.001;

impl Model {
    fn event(&self, event: Event) -> Result<&EventState> {
        self.ready()?;
        self.events
            .get(event)
            .ok_or_else(|| self.unknown_handle(event.0, Status::INVALID_HANDLE))
    }

    pub(super) fn note_record(&mut self, event: Event, op: OpId) {
        if let Some(state) = self.events.get_mut(event) {
            state.record = Record::Queued(op);
        }
    }

    pub(super) fn latest_record(&self, event: Event) -> OpId {
        match self.events.get(event).map(|state| &state.record) {
            Some(Record::Queued(op)) => *op,
            _ => OpId::NONE,
        }
    }

    /// `cuEventCreate`.
    pub fn event_create(&mut self, thread: ThreadId, flags: u32) -> Result<Event> {
        let context = self.context_in_use(thread)?;
        let known = Event::BLOCKING_SYNC | Event::DISABLE_TIMING | Event::INTERPROCESS;
        // Docs: an event for other processes cannot keep time.
        let shared_and_timed =
            flags & (Event::INTERPROCESS | Event::DISABLE_TIMING) == Event::INTERPROCESS;
        require(
            flags & !known == 0 && !shared_and_timed,
            Status::INVALID_VALUE,
        )?;
        let event = self.events.insert(EventState {
            context,
            flags,
            record: Record::Never,
        });
        self.note_made(What::Event, event.0, context);
        Ok(event)
    }

    /// `cuEventDestroy`. Work that waits for it goes on waiting.
    pub fn event_destroy(&mut self, _thread: ThreadId, event: Event) -> Result<()> {
        self.event(event)?;
        self.events.remove(event);
        self.checker.ledger.destroyed(event.0);
        self.checker.forget_mark(event.0);
        Ok(())
    }

    /// `cuEventRecord`. Measured: the event and the stream must be of one context.
    pub fn event_record(&mut self, thread: ThreadId, event: Event, stream: Stream) -> Result<()> {
        let lane = self.lane(thread, stream)?;
        let (owner, context) = (self.event(event)?.context, self.lanes[lane].context);
        if owner != context {
            self.checker
                .ledger
                .wrong_context("an event", event.0, owner.0, context.0);
            return Err(Status::INVALID_HANDLE);
        }
        self.enqueue(thread, lane, Work::Record(event), None)
            .map(drop)
    }

    /// `cuStreamWaitEvent`. Measured: it works across contexts, and a never-recorded event orders
    /// nothing, not even through the legacy stream.
    pub fn stream_wait_event(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        event: Event,
    ) -> Result<()> {
        let lane = self.lane(thread, stream)?;
        match self.event(event)?.record.clone() {
            Record::Never => Ok(()),
            Record::Captured(branch) => self.join_capture(lane, branch),
            Record::Queued(_) => self
                .enqueue(thread, lane, Work::Marker, Some(event))
                .map(drop),
        }
    }

    /// The record that the host would wait for. Docs: a captured one cannot be waited for.
    fn awaitable(&mut self, event: Event) -> Result<Option<OpId>> {
        match &self.event(event)?.record {
            Record::Never => Ok(None),
            Record::Queued(op) => Ok(Some(*op)),
            Record::Captured(branch) => Err(self.misuse_captured_event(branch.capture)),
        }
    }

    /// `cuEventSynchronize`.
    pub fn event_synchronize(&mut self, thread: ThreadId, event: Event) -> Result<Wait> {
        self.awaitable(event)?;
        Ok(self.host_wait(thread, &[After::Event(event)]))
    }

    /// `cuEventQuery`. Measured: a never-recorded event is ready.
    pub fn event_query(&mut self, thread: ThreadId, event: Event) -> Result<()> {
        self.awaitable(event)?;
        self.host_query(thread, &[After::Event(event)])
    }

    /// `cuEventElapsedTime`, in made-up milliseconds. Measured: both events must keep time and
    /// have been recorded. Docs: they must be of one device.
    pub fn event_elapsed(&mut self, thread: ThreadId, start: Event, end: Event) -> Result<f32> {
        let (first, second) = (self.event(start)?, self.event(end)?);
        let timed = (first.flags | second.flags) & Event::DISABLE_TIMING == 0;
        require(
            timed && first.context == second.context,
            Status::INVALID_HANDLE,
        )?;
        let both = [After::Event(start), After::Event(end)];
        let (Some(start), Some(end)) = (self.awaitable(start)?, self.awaitable(end)?) else {
            return Err(Status::INVALID_HANDLE);
        };
        self.host_query(thread, &both)?;
        Ok((end.0 as i64 - start.0 as i64) as f32 * MILLISECONDS_PER_OP)
    }
}

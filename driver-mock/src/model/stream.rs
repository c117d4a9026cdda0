//! Streams, and the lanes behind them.

use super::capture::Branch;
use super::queue::{After, HostFunction, OpId, Wait, Work};
use super::{Context, InCapture, Model, Result, Status, Stream, ThreadId, require};
use crate::check::What;

impl Stream {
    /// The current context's legacy default stream.
    pub const LEGACY: Self = Self(1);
    /// The calling thread's default stream in the current context.
    pub const PER_THREAD: Self = Self(2);
    /// The flag of a stream that is not ordered with the legacy stream.
    pub const NON_BLOCKING: u32 = 1;
}

/// An in-order queue of work: a created stream, a default stream, or one of the model's own.
/// The numbers are small, and are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane(pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaneKind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub(super) struct LaneState {
    pub context: Context,
    pub kind: LaneKind,
    /// The handle that names it, or none for one of the model's own.
    pub handle: Option<Stream>,
    pub id: u64,
    priority: i32,
    /// The last work queued on it.
    pub tail: OpId,
    /// The last work on the legacy stream that it is known to follow.
    pub follows_legacy: OpId,
    pub capture: Option<Branch>,
    /// Whether it is in its context's `ahead_of_legacy`.
    pub ahead_of_legacy: bool,
    /// Its latest free of memory that is no pool's, until the host has synchronized with that.
    pub owed_free: Option<OpId>,
}

/// The lanes that every live context has.
pub(super) struct ContextLanes {
    pub legacy: Lane,
    /// Follows every destroyed blocking stream, whose work the legacy stream must still await.
    pub retired_blocking: Lane,
    /// Follows every other destroyed stream and the copies that it makes for other contexts, and
    /// carries synchronous frees.
    pub retired: Lane,
    /// The blocking lanes with work that the legacy stream does not follow yet.
    pub ahead_of_legacy: Vec<Lane>,
}

#[derive(Default)]
pub(super) struct Lanes {
    slots: Vec<Option<LaneState>>,
    vacant: Vec<Lane>,
}

impl Lanes {
    /// The lane may be gone, or in use again with only later work.
    pub fn settle_free(&mut self, lane: Lane, until: OpId) {
        if let Some(state) = &mut self.slots[lane.0] {
            state.owed_free.take_if(|free| *free <= until);
        }
    }

    pub fn of(&self, context: Context) -> impl Iterator<Item = Lane> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(move |(index, slot)| {
            (slot.as_ref()?.context == context).then_some(Lane(index))
        })
    }
}

impl std::ops::Index<Lane> for Lanes {
    type Output = LaneState;
    fn index(&self, lane: Lane) -> &LaneState {
        self.slots[lane.0].as_ref().expect("the lane is in use")
    }
}

impl std::ops::IndexMut<Lane> for Lanes {
    fn index_mut(&mut self, lane: Lane) -> &mut LaneState {
        self.slots[lane.0].as_mut().expect("the lane is in use")
    }
}

/// The least and the greatest priority. Measured.
const PRIORITIES: (i32, i32) = (0, -5);

impl Model {
    pub(super) fn new_lane(&mut self, context: Context, kind: LaneKind) -> Lane {
        let state = LaneState {
            context,
            kind,
            handle: (kind == LaneKind::Legacy).then_some(Stream::LEGACY),
            id: self.fresh_id(),
            priority: 0,
            tail: OpId::NONE,
            follows_legacy: OpId::NONE,
            capture: None,
            ahead_of_legacy: false,
            owed_free: None,
        };
        let Lanes { slots, vacant } = &mut self.lanes;
        let lane = vacant.pop().unwrap_or_else(|| {
            slots.push(None);
            Lane(slots.len() - 1)
        });
        slots[lane.0] = Some(state);
        self.checker.open_stream(lane.0);
        lane
    }

    pub(super) fn remove_lane(&mut self, lane: Lane) {
        if let Some(handle) = self.lanes[lane].handle {
            self.streams.remove(handle);
            self.checker.ledger.destroyed(handle.0);
        }
        self.checker.close_stream(lane.0);

        self.lanes.slots[lane.0] = None;
        self.lanes.vacant.push(lane);
    }

    pub(super) fn remove_lanes_of(&mut self, context: Context) {
        for lane in self.lanes.of(context).collect::<Vec<_>>() {
            self.remove_lane(lane);
        }
        for thread in self.threads.values_mut() {
            thread.default_lanes.retain(|(owner, _)| *owner != context);
        }
    }

    /// Measured: destroying a busy stream returns at once, and its work goes on.
    pub(super) fn retire_lane(&mut self, lane: Lane) {
        self.leave_capture(lane);
        let LaneState {
            context,
            ahead_of_legacy,
            ..
        } = self.lanes[lane];
        let lanes = &mut self.live_mut(context).lanes;
        lanes.ahead_of_legacy.retain(|other| *other != lane);
        let heir = if ahead_of_legacy {
            lanes.retired_blocking
        } else {
            lanes.retired
        };
        self.schedule(heir, Work::Marker, &[After::Lane(lane)]);
        self.remove_lane(lane);
    }

    /// Measured: a created stream works under any context or none. Only the default-stream
    /// handles mean "of the current context".
    pub(super) fn lane(&mut self, thread: ThreadId, stream: Stream) -> Result<Lane> {
        self.ready()?;
        match stream {
            Stream::NULL | Stream::LEGACY => {
                Ok(self.live(self.context_in_use(thread)?)?.lanes.legacy)
            }
            Stream::PER_THREAD => Ok(self.per_thread_lane(thread, self.context_in_use(thread)?)),
            _ => self
                .streams
                .get(stream)
                .copied()
                .ok_or_else(|| self.unknown_handle(stream.0, Status::INVALID_HANDLE)),
        }
    }

    fn lane_state(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        rule: InCapture,
    ) -> Result<&LaneState> {
        let lane = self.lane_for(thread, stream, rule)?;
        Ok(&self.lanes[lane])
    }

    /// `cuCtxGetStreamPriorityRange`: the least and the greatest.
    pub fn stream_priority_range(&self, thread: ThreadId) -> Result<(i32, i32)> {
        self.context_in_use(thread).map(|_| PRIORITIES)
    }

    /// `cuStreamCreateWithPriority`. Measured: the priority is clamped.
    pub fn stream_create(&mut self, thread: ThreadId, flags: u32, priority: i32) -> Result<Stream> {
        self.ready()?;
        let kind = match flags {
            0 => LaneKind::Blocking,
            Stream::NON_BLOCKING => LaneKind::NonBlocking,
            _ => return Err(Status::INVALID_VALUE),
        };
        let context = self.context_in_use(thread)?;
        let lane = self.new_lane(context, kind);
        let stream = self.streams.insert(lane);
        self.lanes[lane].handle = Some(stream);
        self.lanes[lane].priority = priority.clamp(PRIORITIES.1, PRIORITIES.0);
        self.name_lane(lane, What::Stream);
        Ok(stream)
    }

    /// `cuStreamDestroy`. Measured: it waits for a stream that owes a free.
    pub fn stream_destroy(&mut self, thread: ThreadId, stream: Stream) -> Result<Wait> {
        require(stream != Stream::NULL, Status::INVALID_HANDLE)?;
        let lane = self.lane_for(thread, stream, InCapture::Ignored)?;
        require(self.streams.get(stream).is_some(), Status::INVALID_HANDLE)?;
        let wait = match self.lanes[lane].owed_free.is_some() {
            true => self.stall(&[After::Lane(lane)]),
            false => Wait::NONE,
        };
        self.retire_lane(lane);
        Ok(wait)
    }

    pub(super) fn per_thread_lane(&mut self, thread: ThreadId, context: Context) -> Lane {
        let mut known = self.thread_mut(thread).default_lanes.iter();
        if let Some((_, lane)) = known.find(|(owner, _)| *owner == context) {
            return *lane;
        }
        // Measured: it is ordered with the legacy stream, like any blocking stream.
        let lane = self.new_lane(context, LaneKind::Blocking);
        self.lanes[lane].handle = Some(Stream::PER_THREAD);
        self.thread_mut(thread).default_lanes.push((context, lane));
        self.name_lane(lane, What::PerThreadStream);
        lane
    }

    /// The context of a stream, whatever it is capturing.
    pub fn stream_home(&mut self, thread: ThreadId, stream: Stream) -> Result<Context> {
        let lane = self.lane(thread, stream)?;
        Ok(self.lanes[lane].context)
    }

    /// `cuStreamGetFlags`.
    pub fn stream_flags(&mut self, thread: ThreadId, stream: Stream) -> Result<u32> {
        Ok(
            (self.lane_state(thread, stream, InCapture::Refused)?.kind == LaneKind::NonBlocking)
                .into(),
        )
    }

    /// `cuStreamGetPriority`.
    pub fn stream_priority(&mut self, thread: ThreadId, stream: Stream) -> Result<i32> {
        Ok(self
            .lane_state(thread, stream, InCapture::Allowed)?
            .priority)
    }

    /// `cuStreamGetCtx`.
    pub fn stream_context(&mut self, thread: ThreadId, stream: Stream) -> Result<Context> {
        Ok(self.lane_state(thread, stream, InCapture::Allowed)?.context)
    }

    /// `cuStreamGetId`. No two streams ever share one.
    pub fn stream_id(&mut self, thread: ThreadId, stream: Stream) -> Result<u64> {
        Ok(self.lane_state(thread, stream, InCapture::Refused)?.id)
    }

    /// Measured: waiting for the legacy stream waits for the blocking streams too, but waiting
    /// for a blocking stream covers only the legacy work that its own work follows.
    pub(super) fn outstanding_on(&self, lane: Lane) -> Vec<After> {
        let mut awaited = vec![After::Lane(lane)];
        if self.lanes[lane].kind == LaneKind::Legacy {
            awaited.extend(self.implied_by(lane));
        }
        awaited
    }

    fn outstanding(&mut self, thread: ThreadId, stream: Stream) -> Result<Vec<After>> {
        let lane = self.lane_for(thread, stream, InCapture::Refused)?;
        self.refuse_unsafe_call(thread)
            .map(|()| self.outstanding_on(lane))
    }

    /// `cuStreamSynchronize`.
    pub fn stream_synchronize(&mut self, thread: ThreadId, stream: Stream) -> Result<Wait> {
        let awaited = self.outstanding(thread, stream)?;
        Ok(self.synchronize(&awaited))
    }

    /// `cuStreamQuery`.
    pub fn stream_query(&mut self, thread: ThreadId, stream: Stream) -> Result<()> {
        let awaited = self.outstanding(thread, stream)?;
        self.host_query(&awaited)
    }

    /// `cuLaunchHostFunc`. Later work on the stream is held until the function returns.
    pub fn launch_host_function(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        function: HostFunction,
    ) -> Result<()> {
        let lane = self.lane_for(thread, stream, InCapture::Allowed)?;
        self.enqueue(thread, lane, Work::Host(function), None)
            .map(drop)
    }
}

//! Streams: their handles, and the state behind each.

use std::collections::BTreeSet;

use super::capture::Branch;
use super::polling::Polls;
use super::queue::{After, OpId, Wait, Work};
use super::{
    Context, Device, HostFunction, InCapture, Model, Result, Status, Stream, ThreadId, require,
};
use crate::check::ObjectKind;

impl Stream {
    /// The current context's legacy default stream.
    pub const LEGACY: Self = Self(1);
    /// The calling thread's default stream in the current context.
    pub const PER_THREAD: Self = Self(2);
    /// The flag of a stream that is not ordered with the legacy stream.
    pub const NON_BLOCKING: u32 = 1;

    /// What this handle means to a call's `_ptsz` or `_ptds` form.
    pub fn in_per_thread_form(self) -> Self {
        if self == Self::NULL {
            Self::PER_THREAD
        } else {
            self
        }
    }
}

/// An in-order queue of work: a created stream, a default stream, or one of the model's own.
/// The numbers are small, and are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamIndex(pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StreamKind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub(super) struct StreamState {
    /// Never a green context.
    pub context: Context,
    /// The same, or a green context within it: the one whose default streams it is ordered with.
    pub scope: Context,
    pub kind: StreamKind,
    /// The handle that names it, or none for one of the model's own.
    pub handle: Option<Stream>,
    pub id: u64,
    priority: i32,
    /// The last work queued on it.
    pub tail: OpId,
    /// The last work on the legacy stream that it is known to follow.
    pub follows_legacy: OpId,
    pub capture: Option<Branch>,
    /// Its place in its scope's `ahead_of_legacy`.
    pub ahead_of_legacy: Option<usize>,
    /// Its latest free of memory that is no pool's, until the host has synchronized with that.
    pub unsynchronized_free: Option<OpId>,
    pub polls: Polls,
}

/// The streams that every live context has.
pub(super) struct ContextStreams {
    pub legacy: StreamIndex,
    /// Follows every destroyed blocking stream, whose work the legacy stream must still await.
    pub retired_blocking: StreamIndex,
    /// Follows every other destroyed stream and the copies that it makes for other contexts, and
    /// carries synchronous frees.
    pub retired: StreamIndex,
    /// The blocking streams with work that the legacy stream does not follow yet.
    pub ahead_of_legacy: Vec<StreamIndex>,
    /// Follows the events that the whole context waits for. New streams follow it.
    pub barrier: Option<StreamIndex>,
}

#[derive(Default)]
pub(super) struct StreamStates {
    slots: Vec<Option<StreamState>>,
    vacant: Vec<StreamIndex>,
    by_context: BTreeSet<(Context, usize)>,
}

impl StreamStates {
    /// The stream may be gone, or in use again with only later work.
    pub fn settle_free(&mut self, stream: StreamIndex, until: OpId) {
        if let Some(state) = &mut self.slots[stream.0] {
            state.unsynchronized_free.take_if(|free| *free <= until);
        }
    }

    /// Whether the stream with this id still has its place.
    pub fn has(&self, stream: StreamIndex, id: u64) -> bool {
        self.slots[stream.0].as_ref().is_some_and(|it| it.id == id)
    }

    pub fn of(&self, context: Context) -> impl Iterator<Item = StreamIndex> {
        let own = self.by_context.range((context, 0)..=(context, usize::MAX));
        own.map(|(_, index)| StreamIndex(*index))
    }
}

impl std::ops::Index<StreamIndex> for StreamStates {
    type Output = StreamState;
    fn index(&self, stream: StreamIndex) -> &StreamState {
        self.slots[stream.0].as_ref().expect("the stream is in use")
    }
}

impl std::ops::IndexMut<StreamIndex> for StreamStates {
    fn index_mut(&mut self, stream: StreamIndex) -> &mut StreamState {
        self.slots[stream.0].as_mut().expect("the stream is in use")
    }
}

/// The least and the greatest priority. Measured.
const PRIORITIES: (i32, i32) = (0, -5);

impl Model {
    pub(super) fn new_stream(&mut self, scope: Context, kind: StreamKind) -> StreamIndex {
        let context = self.primary_behind(scope);
        let state = StreamState {
            context,
            scope,
            kind,
            handle: (kind == StreamKind::Legacy).then_some(Stream::LEGACY),
            id: self.fresh_id(),
            priority: 0,
            tail: OpId::NONE,
            follows_legacy: OpId::NONE,
            capture: None,
            ahead_of_legacy: None,
            unsynchronized_free: None,
            polls: Polls::default(),
        };
        let StreamStates {
            slots,
            vacant,
            by_context,
        } = &mut self.streams;
        let stream = vacant.pop().unwrap_or_else(|| {
            slots.push(None);
            StreamIndex(slots.len() - 1)
        });
        slots[stream.0] = Some(state);
        by_context.insert((context, stream.0));
        self.checker.open_stream(stream.0);
        self.follow_context_waits(stream);
        stream
    }

    pub(super) fn remove_stream(&mut self, stream: StreamIndex) {
        if let Some(handle) = self.streams[stream].handle {
            self.stream_handles.remove(handle);
            self.checker.ledger.destroyed(handle.0);
        }
        self.checker.close_stream(stream.0);
        self.settle_pool_frees(stream, self.latest_op());
        let context = self.streams[stream].context;
        self.streams.by_context.remove(&(context, stream.0));
        self.streams.slots[stream.0] = None;
        self.streams.vacant.push(stream);
    }

    /// Measured: those of a primary context include those of its green contexts.
    pub(super) fn streams_of(&self, context: Context) -> impl Iterator<Item = StreamIndex> {
        let owner = self.primary_behind(context);
        let all = self.streams.of(owner);
        all.filter(move |it| owner == context || self.streams[*it].scope == context)
    }

    pub(super) fn remove_streams_of(&mut self, context: Context) {
        for stream in self.streams_of(context).collect::<Vec<_>>() {
            self.remove_stream(stream);
        }
        for thread in self.threads.values_mut() {
            thread
                .default_streams
                .retain(|(owner, _)| *owner != context);
        }
    }

    /// Measured: destroying a busy stream returns at once, and its work goes on.
    pub(super) fn retire_stream(&mut self, stream: StreamIndex) {
        self.leave_capture(stream);
        let StreamState {
            scope,
            ahead_of_legacy,
            ..
        } = self.streams[stream];
        let streams = &mut self.live_mut(scope).streams;
        let mut successor = streams.retired;
        if let Some(place) = ahead_of_legacy {
            successor = streams.retired_blocking;
            streams.ahead_of_legacy.swap_remove(place);
            if let Some(&moved) = streams.ahead_of_legacy.get(place) {
                self.streams[moved].ahead_of_legacy = Some(place);
            }
        }
        self.schedule(successor, Work::Marker, &[After::Stream(stream)]);
        self.remove_stream(stream);
    }

    /// Measured: a created stream works under any context or none. Only the default-stream
    /// handles mean "of the current context".
    pub(super) fn find_stream(&mut self, thread: ThreadId, stream: Stream) -> Result<StreamIndex> {
        self.ready()?;
        match stream {
            Stream::NULL | Stream::LEGACY => {
                Ok(self.live(self.scope_in_use(thread)?)?.streams.legacy)
            }
            Stream::PER_THREAD => {
                // Measured: a green context has none.
                let scope = self.scope_in_use(thread)?;
                require(self.primary_behind(scope) == scope, Status::INVALID_HANDLE)?;
                Ok(self.per_thread_stream(thread, scope))
            }
            _ => (self.permit_after_failure().map(|()| &self.stream_handles)?)
                .get(stream)
                .copied()
                .ok_or_else(|| self.unknown_handle(stream.0, Status::INVALID_HANDLE)),
        }
    }

    fn stream_state(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        rule: InCapture,
    ) -> Result<&StreamState> {
        let stream = self.resolve_stream(thread, stream, rule)?;
        Ok(&self.streams[stream])
    }

    /// `cuCtxGetStreamPriorityRange`: the least and the greatest.
    pub fn stream_priority_range(&self, thread: ThreadId) -> Result<(i32, i32)> {
        self.context_in_use(thread).map(|_| PRIORITIES)
    }

    /// `cuStreamCreateWithPriority`. Measured: the priority is clamped.
    pub fn stream_create(&mut self, thread: ThreadId, flags: u32, priority: i32) -> Result<Stream> {
        let kind = match flags {
            0 => StreamKind::Blocking,
            Stream::NON_BLOCKING => StreamKind::NonBlocking,
            _ => return Err(Status::INVALID_VALUE),
        };
        Ok(self.create_stream_in(self.scope_in_use(thread)?, kind, priority))
    }

    pub(super) fn create_stream_in(
        &mut self,
        scope: Context,
        kind: StreamKind,
        priority: i32,
    ) -> Stream {
        let stream = self.new_stream(scope, kind);
        let handle = self.stream_handles.insert(stream);
        self.streams[stream].handle = Some(handle);
        self.streams[stream].priority = priority.clamp(PRIORITIES.1, PRIORITIES.0);
        self.name_stream(stream, ObjectKind::Stream);
        handle
    }

    /// `cuStreamDestroy`. Measured: it waits for a stream with a free that no synchronize has covered.
    pub fn stream_destroy(&mut self, thread: ThreadId, handle: Stream) -> Result<Wait> {
        require(handle != Stream::NULL, Status::INVALID_HANDLE)?;
        let stream = self.resolve_stream(thread, handle, InCapture::Ignored)?;
        require(
            self.stream_handles.get(handle).is_some(),
            Status::INVALID_HANDLE,
        )?;
        let wait = match self.streams[stream].unsynchronized_free.is_some() {
            true => self.stall(&[After::Stream(stream)]),
            false => Wait::NONE,
        };
        self.retire_stream(stream);
        Ok(wait)
    }

    pub(super) fn per_thread_stream(&mut self, thread: ThreadId, context: Context) -> StreamIndex {
        let mut known = self.thread_mut(thread).default_streams.iter();
        if let Some((_, stream)) = known.find(|(owner, _)| *owner == context) {
            return *stream;
        }
        // Measured: it is ordered with the legacy stream, like any blocking stream.
        let stream = self.new_stream(context, StreamKind::Blocking);
        self.streams[stream].handle = Some(Stream::PER_THREAD);
        self.thread_mut(thread)
            .default_streams
            .push((context, stream));
        self.name_stream(stream, ObjectKind::PerThreadStream);
        stream
    }

    /// `cuStreamGetDevice`.
    pub fn stream_device(&mut self, thread: ThreadId, stream: Stream) -> Result<Device> {
        self.resolve_stream(thread, stream, InCapture::Refused)?;
        self.device_of_stream(thread, stream)
    }

    /// The same, whatever the stream is capturing.
    pub(crate) fn device_of_stream(&mut self, thread: ThreadId, stream: Stream) -> Result<Device> {
        let stream = self.find_stream(thread, stream)?;
        Ok(self.contexts[self.streams[stream].context].device)
    }

    /// `cuStreamGetFlags`.
    pub fn stream_flags(&mut self, thread: ThreadId, stream: Stream) -> Result<u32> {
        Ok(
            (self.stream_state(thread, stream, InCapture::Refused)?.kind
                == StreamKind::NonBlocking)
                .into(),
        )
    }

    /// `cuStreamGetPriority`.
    pub fn stream_priority(&mut self, thread: ThreadId, stream: Stream) -> Result<i32> {
        Ok(self
            .stream_state(thread, stream, InCapture::Allowed)?
            .priority)
    }

    /// `cuStreamGetCtx`.
    pub fn stream_context(&mut self, thread: ThreadId, stream: Stream) -> Result<Context> {
        Ok(self.stream_state(thread, stream, InCapture::Allowed)?.scope)
    }

    /// `cuStreamGetCtx_v2`: its context, and the green one within that or null.
    pub fn stream_contexts(
        &mut self,
        thread: ThreadId,
        stream: Stream,
    ) -> Result<(Context, Context)> {
        let StreamState { context, scope, .. } =
            *self.stream_state(thread, stream, InCapture::Allowed)?;
        Ok((
            context,
            if scope == context {
                Context::NULL
            } else {
                scope
            },
        ))
    }

    /// `cuStreamGetId`. No two streams ever share one.
    pub fn stream_id(&mut self, thread: ThreadId, stream: Stream) -> Result<u64> {
        Ok(self.stream_state(thread, stream, InCapture::Refused)?.id)
    }

    /// Measured: waiting for the legacy stream waits for the blocking streams too, but waiting
    /// for a blocking stream covers only the legacy work that its own work follows.
    pub(super) fn outstanding_on(&self, stream: StreamIndex) -> Vec<After> {
        let mut awaited = vec![After::Stream(stream)];
        if self.streams[stream].kind == StreamKind::Legacy {
            awaited.extend(self.implied_by(stream));
        }
        awaited
    }

    fn outstanding(&mut self, thread: ThreadId, stream: Stream) -> Result<Vec<After>> {
        let stream = self.resolve_stream(thread, stream, InCapture::Refused)?;
        self.refuse_unsafe_call(thread)
            .map(|()| self.outstanding_on(stream))
    }

    /// `cuStreamSynchronize`.
    pub fn stream_synchronize(&mut self, thread: ThreadId, stream: Stream) -> Result<Wait> {
        let awaited = self.outstanding(thread, stream)?;
        let state = self.stream_state(thread, stream, InCapture::Ignored)?;
        if let (StreamKind::Legacy, context) = (state.kind, state.context) {
            self.settle_blocking_pool_frees(context);
        }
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
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        self.enqueue(thread, stream, Work::Host(function), None)
            .map(drop)
    }

    /// `cuStreamAddCallback`. Measured: unlike a host function, a callback cannot be captured.
    pub fn stream_add_callback(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        callback: Option<HostFunction>,
        flags: u32,
    ) -> Result<()> {
        require(flags == 0, Status::INVALID_VALUE)?;
        self.resolve_stream(thread, stream, InCapture::Refused)?;
        let mut callback = callback.ok_or(Status::INVALID_VALUE)?;
        callback.is_callback = true;
        self.launch_host_function(thread, stream, callback)
    }
}

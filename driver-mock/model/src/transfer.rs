//! Copies and fills: what they may reach, and what they wait for.

use std::sync::Arc;

use super::memory::DEVICE_ADDRESSES;
use super::queue::{After, OpId, Wait, Work};
use super::sparse::{HeapPages, SparseBuffer};
use super::stream::{StreamIndex, StreamKind};
use super::task::{Rows, TaskKind};
use super::{
    Allocation, Context, Device, Fill, InCapture, MemoryKind, Model, Place, Result, SourceOrder,
    Status, Stream, ThreadId, Transfer, require,
};

/// Whether a copy holds the host until its stream has done it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blocking {
    Never,
    /// Not on every run, so a program cannot rely on it.
    Usually,
    /// Until what was on the stream before it is done.
    ForEarlierWork,
    Always,
}

/// How a copy was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Synchronous,
    Asynchronous,
    Batch(SourceOrder),
}

/// The most pageable bytes that an asynchronous copy was seen to take without waiting.
const STAGING_BYTES: u64 = 1 << 20;

fn on_device(kind: Option<MemoryKind>) -> bool {
    kind.is_some_and(|kind| !kind.is_on_host())
}

impl Blocking {
    /// Measured. Pageable memory has no kind.
    fn of(copy: &Transfer, from: Option<MemoryKind>, to: Option<MemoryKind>, form: Form) -> Self {
        let synchronous = match form {
            Form::Batch(SourceOrder::Stream) if from.is_none() => return Self::Usually,
            Form::Batch(SourceOrder::DuringCall) if from.is_some() => return Self::Always,
            Form::Batch(_) => return Self::Never,
            _ => form == Form::Synchronous,
        };
        let managed = Some(MemoryKind::Managed);
        let host_only = |kind| !on_device(kind) && kind != managed;
        let from_host = host_only(from) || from == managed && copy.from.on_host;
        if to.is_none() || from_host && host_only(to) || to == managed && copy.to.on_host {
            Self::Always
        } else if from == managed && copy.from.on_host && !synchronous {
            Self::ForEarlierWork
        } else if from.is_none() && on_device(to) {
            let waits = synchronous || copy.bytes() > STAGING_BYTES;
            if waits { Self::Usually } else { Self::Never }
        } else if synchronous && !(on_device(from) && on_device(to)) {
            Self::Always
        } else {
            Self::Never
        }
    }
}

impl Model {
    /// The allocation that holds the rows, or none if they are pageable. Measured: they must end
    /// inside the allocation that they start in, which may be of any context.
    pub(crate) fn locate(
        &self,
        place: Place,
        rows: [u64; 3],
        captured: bool,
    ) -> Result<Option<Allocation>> {
        let end = place.end(rows)?;
        // Docs: a graph's memory has a fixed address, and must be there only when the work runs.
        let to_come = || captured.then(|| self.left_by_a_graph(place.address))?;
        let found = self.allocation_at(place.address).or_else(to_come);
        let reserved = self
            .memory
            .block(place.address)
            .map(|it| it.allocation.kind);
        if reserved == Some(MemoryKind::Mapped) && !self.is_all_mapped(place.address..end) {
            self.checker.ledger.unmapped(place.address);
            return Err(Status::INVALID_VALUE);
        }
        let valid = match found {
            Some(allocation) => end <= allocation.range().end,
            None => {
                !place.on_device
                    && place.address != 0
                    && !DEVICE_ADDRESSES.contains(&place.address)
                    && !self.memory.is_stale_on_host(place.address)
            }
        };
        if !valid && found.is_none() {
            self.checker.ledger.stale_address(place.address, true);
        }
        require(valid, Status::INVALID_VALUE).map(|()| found)
    }

    /// Memory that a graph frees itself is there for that graph's own nodes.
    pub(crate) fn locate_for_node(&self, place: Place, size: [u64; 3]) -> Result<()> {
        match self.memory.block(place.address) {
            Some(block) if block.of_graph && block.freed => require(
                place.end(size)? <= block.allocation.range().end,
                Status::INVALID_VALUE,
            ),
            _ => self.locate(place, size, true).map(drop),
        }
    }

    /// Measured: a synchronous copy or fill cannot be captured.
    fn transfer_stream(
        &mut self,
        thread: ThreadId,
        stream: Stream,
        synchronous: bool,
    ) -> Result<StreamIndex> {
        self.resolve_stream(
            thread,
            stream,
            if synchronous {
                InCapture::Refused
            } else {
                InCapture::Allowed
            },
        )
    }

    fn queue_fill(
        &mut self,
        thread: ThreadId,
        fill: Fill,
        stream: Stream,
        synchronous: bool,
    ) -> Result<Wait> {
        let stream = self.transfer_stream(thread, stream, synchronous)?;
        if fill.width == 0 || fill.height == 0 {
            return Ok(Wait::NONE);
        }
        fill.check_layout()?;
        let captured = self.streams[stream].capture.is_some();
        let target = if captured {
            None
        } else {
            self.locate(fill.to, fill.size(), false)?
        };
        self.enqueue(thread, stream, Work::Fill(fill), None)?;
        Ok(match target {
            Some(target) if synchronous && target.kind.is_on_host() => {
                self.host_wait(&[After::Stream(stream)])
            }
            _ => Wait::NONE,
        })
    }

    /// `cuMemsetD8` and its kin, on a default stream. Measured: filling device memory does not
    /// block the host. Filling host memory does.
    pub fn fill(&mut self, thread: ThreadId, fill: Fill, stream: Stream) -> Result<Wait> {
        self.queue_fill(thread, fill, stream, true)
    }

    /// `cuMemsetD8Async` and its kin.
    pub fn fill_async(&mut self, thread: ThreadId, fill: Fill, stream: Stream) -> Result<()> {
        self.queue_fill(thread, fill, stream, false).map(drop)
    }

    pub(crate) fn queue_copy(
        &mut self,
        thread: ThreadId,
        mut copy: Transfer,
        stream: Stream,
        form: Form,
    ) -> Result<Wait> {
        let synchronous = form == Form::Synchronous;
        self.refuse_destroyed_top(thread)?;
        let stream = self.transfer_stream(thread, stream, synchronous)?;
        if copy.bytes() == 0 {
            return Ok(Wait::NONE);
        }
        copy.settle_pitches()?;
        let captured = self.streams[stream].capture.is_some();
        let target = self.locate(copy.to, copy.size(), captured)?;
        let source = self.locate(copy.from, copy.size(), captured)?;
        let (to, from) = (target.map(|a| a.kind), source.map(|a| a.kind));
        if let (Some(source), Some(target), false) = (source, target, copy.is_peer) {
            let may_copy = self.may_copy(self.streams[stream].context, [source, target]);
            require(may_copy, Status::INVALID_VALUE)?;
        }

        let blocking = Blocking::of(&copy, from, to, form);
        // Docs: pageable bytes are taken before the call returns. Measured: a synchronous copy
        // waits for its stream before that, and so not for the legacy stream that it will follow.
        let stalls_first = blocking == Blocking::Usually
            && synchronous
            && self.streams[stream].kind != StreamKind::Legacy;
        let stalled = stalls_first.then(|| self.stall(&[After::Stream(stream)]));
        let deferred =
            (blocking == Blocking::Never || stalls_first) && self.may_defer() && !captured;
        let (staged, staging) = (from.is_none() && deferred)
            .then(|| self.copy_to_staging(copy))
            .unzip();
        let operands = self.threads.get(&thread).map(|it| it.copy_operands.clone());
        let operands = operands.unwrap_or_default();
        if form == Form::Asynchronous && on_device(to) && from.is_some_and(MemoryKind::is_pinned) {
            self.check_early_read(stream, &copy, &operands);
        }
        // Docs: between two devices, an asynchronous copy obeys only stream order.
        let here = self.contexts[self.streams[stream].context].device;
        let on_legacy = self.streams[stream].kind == StreamKind::Legacy;
        let takes_turn = |end: &Allocation| on_legacy && (synchronous || end.device == here);
        let shared_with =
            [source, target].map(|end| self.follow_owner(stream, end.filter(takes_turn)?));
        let devices = source
            .zip(target)
            .map(|(from, to)| [from.device, to.device]);
        let barrier =
            devices.filter(|[a, b]| synchronous && a != b && on_device(from) && on_device(to));
        let fenced = barrier.map_or(Vec::new(), |[from, to]| {
            // Docs: also the current device, if that is a third one.
            self.streams_fenced_by(stream, [from, to, here])
        });
        if !fenced.is_empty() {
            let all: Vec<_> = fenced.iter().copied().map(After::Stream).collect();
            self.schedule(stream, Work::Marker, &all);
        }
        let waits_first = blocking == Blocking::ForEarlierWork && !captured;
        let earlier = waits_first.then(|| self.wait_before_reading(stream, source));
        let queued = self.enqueue(thread, stream, Work::Copy(copy, staged, operands), staging)?;
        if queued.is_some() {
            self.charge_to_source_context(thread, stream, [source, target]);
        }
        for theirs in shared_with.into_iter().flatten() {
            self.schedule(theirs, Work::Marker, &[After::Stream(stream)]);
        }
        for other in fenced {
            self.schedule(other, Work::Marker, &[After::Stream(stream)]);
            // Streams that are made later follow it too.
            self.check_host_wait(&[After::Stream(stream)]);
        }
        let is_large = copy.bytes() > STAGING_BYTES;
        if queued.is_some() && blocking == Blocking::Usually && synchronous && is_large {
            let place = self.save_place(stream);
            if let Some(earlier) = self.large_uploads.insert(stream, place) {
                self.forget_place(earlier);
            }
        }
        Ok(match (queued, blocking) {
            (Some(_), Blocking::Always) => self.host_wait(&[After::Stream(stream)]),
            (Some(_), Blocking::Usually) => {
                stalled.unwrap_or_else(|| self.stall(&[After::Stream(stream)]))
            }
            _ => earlier.unwrap_or(Wait::NONE),
        })
    }

    /// Docs: a synchronous upload of pageable memory may return with its last bytes under way. Nothing
    /// can hold those up, so they have very likely arrived once the host has waited for later work.
    pub(super) fn large_uploads_may_be_done(&mut self, waited_until: OpId) {
        for (stream, place) in std::mem::take(&mut self.large_uploads) {
            if place < waited_until {
                self.may_become_known(After::Saved(place));
                self.forget_place(place);
            } else {
                self.large_uploads.insert(stream, place);
            }
        }
    }

    /// Measured: on the legacy stream, a copy of another context's device or managed memory takes
    /// its turn on that context's legacy stream as well. Returns that stream.
    fn follow_owner(&mut self, stream: StreamIndex, memory: Allocation) -> Option<StreamIndex> {
        let owner = memory
            .context
            .filter(|owner| *owner != self.streams[stream].context && !memory.kind.is_pinned())?;
        let theirs = self.live_mut(owner).streams.legacy;
        let mut ahead = self.implied_by(theirs);
        ahead.push(After::Stream(theirs));
        self.schedule(stream, Work::Marker, &ahead);
        Some(theirs)
    }

    /// Measured: if the managed source is another context's, the host waits for the legacy stream too.
    fn wait_before_reading(&mut self, stream: StreamIndex, source: Option<Allocation>) -> Wait {
        let mut awaited = self.outstanding_on(stream);
        if source.and_then(|memory| memory.context) != Some(self.streams[stream].context) {
            awaited.extend(self.implied_by(stream));
        }
        self.host_wait(&awaited)
    }

    /// Measured: a copy is also the work of the context that owns its source, or its target if the
    /// source is the host's. Pool memory counts as the current context's. Waiting for that context
    /// waits for the copy, but its streams do not.
    fn charge_to_source_context(
        &mut self,
        thread: ThreadId,
        stream: StreamIndex,
        ends: [Option<Allocation>; 2],
    ) {
        let here = self.streams[stream].context;
        let moved = ends.into_iter().flatten().find(|end| !end.kind.is_pinned());
        let owner = moved.and_then(|end| end.context.or_else(|| self.context_in_use(thread).ok()));
        // Docs: between two devices, an asynchronous copy obeys only stream order.
        if let Some(owner) = owner
            && owner != here
            && self.contexts[owner].device == self.contexts[here].device
        {
            let theirs = self.live_mut(owner).streams.retired;
            self.schedule(theirs, Work::Marker, &[After::Stream(stream)]);
        }
    }

    /// Docs: a copy between two devices on a default stream is a barrier on both.
    fn streams_fenced_by(&self, stream: StreamIndex, devices: [Device; 3]) -> Vec<StreamIndex> {
        let on_either = |context: &_| devices.contains(&self.contexts[*context].device);
        let contexts = self.live_contexts().into_iter().filter(on_either);
        let streams = contexts.flat_map(|context| self.streams.of(context));
        let runs = |stream: StreamIndex| self.streams[stream].capture.is_none();
        streams
            .filter(|other| *other != stream && runs(*other) && runs(stream))
            .collect()
    }

    /// `cuMemcpy` and its kin, on a default stream.
    pub fn copy(&mut self, thread: ThreadId, copy: Transfer, stream: Stream) -> Result<Wait> {
        self.queue_copy(thread, copy, stream, Form::Synchronous)
    }

    /// `cuMemcpyAsync` and its kin. Docs: copies between devices need no peer access.
    pub fn copy_async(&mut self, thread: ThreadId, copy: Transfer, stream: Stream) -> Result<Wait> {
        self.queue_copy(thread, copy, stream, Form::Asynchronous)
    }

    /// The checks that `cuMemcpyPeer` starts with. Measured: the contexts may be null, and it
    /// cannot be captured.
    pub fn check_peer_copy(
        &mut self,
        thread: ThreadId,
        contexts: [Context; 2],
        stream: Stream,
    ) -> Result<()> {
        self.resolve_stream(thread, stream, InCapture::Refused)?;
        let mut named = contexts.into_iter().filter(|it| *it != Context::NULL);
        named.try_for_each(|context| self.live(context).map(drop))
    }

    /// Has the caller take a copy's source now. Gives where it will be, and what to wait for.
    fn copy_to_staging(&mut self, copy: Transfer) -> (Rows, After) {
        let staged = Rows {
            bytes: Arc::new(SparseBuffer::new(0, copy.bytes(), HeapPages)),
            address: 0,
            pitch: copy.width,
            slice_pitch: copy.width * copy.height,
        };
        let op = self.schedule_aside(Work::StagingCopy(copy, staged.clone()), &[]);
        (staged, After::Op(op))
    }

    /// The bytes at `place`. Work that was held up, or launched from a graph, may find none.
    pub(super) fn rows_at(&self, place: Place, size: [u64; 3]) -> Option<Rows> {
        let Place {
            address,
            pitch,
            slice_pitch,
            ..
        } = place;
        let bytes = match self.memory.block(address) {
            Some(block) => {
                let Allocation {
                    base, size: room, ..
                } = block.allocation;
                // The address may have passed to a smaller allocation.
                (place.end(size).ok()? <= base + room).then(|| Arc::clone(&block.bytes))?
            }
            None if place.on_device || !self.memory.is_reachable_on_host(address) => return None,
            None => self.backing.pageable(),
        };
        Some(Rows {
            bytes,
            address,
            pitch,
            slice_pitch,
        })
    }

    pub(super) fn fill_task(&self, fill: &Fill) -> Option<TaskKind> {
        let Fill {
            width,
            height,
            pattern,
            ..
        } = *fill;
        let to = self.rows_at(fill.to, fill.size())?;
        Some(TaskKind::Fill {
            to,
            pattern,
            width,
            height,
        })
    }

    pub(super) fn copy_task(&self, copy: &Transfer, staged: Option<&Rows>) -> Option<TaskKind> {
        let size = copy.size();
        let to = self.rows_at(copy.to, size)?;
        let from = staged.cloned().or_else(|| self.rows_at(copy.from, size))?;
        Some(TaskKind::Copy { to, from, size })
    }

    pub(super) fn staging_task(&self, copy: &Transfer, staged: &Rows) -> Option<TaskKind> {
        let size = copy.size();
        let (to, from) = (staged.clone(), self.rows_at(copy.from, size)?);
        Some(TaskKind::Copy { to, from, size })
    }
}

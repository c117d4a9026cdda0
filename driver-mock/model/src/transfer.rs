//! Copies and fills: what they may reach, and what they wait for.

use std::sync::Arc;

use super::memory::DEVICE_ADDRESSES;
use super::queue::{After, Wait, Work};
use super::sparse::{HeapPages, SparseBuffer};
use super::stream::{StreamIndex, StreamKind};
use super::task::{Rows, TaskKind};
use super::{
    Allocation, Context, Device, InCapture, MemoryKind, Model, Pattern, Result, Status, Stream,
    ThreadId, require,
};

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The first byte.
    pub address: u64,
    /// Bytes from one row to the next. One row needs none.
    pub pitch: u64,
    /// Whether the caller said that this is device memory, so that it cannot be pageable.
    pub on_device: bool,
    /// Whether the caller said that this is host memory.
    pub on_host: bool,
}

impl Place {
    /// An address given as device memory.
    pub fn device(address: u64) -> Self {
        Self {
            address,
            pitch: 0,
            on_device: true,
            on_host: false,
        }
    }

    /// An address given as host memory.
    pub fn host(address: u64) -> Self {
        Self {
            on_host: true,
            ..Self::any(address)
        }
    }

    /// An address with no word on where it is.
    pub fn any(address: u64) -> Self {
        Self {
            address,
            pitch: 0,
            on_device: false,
            on_host: false,
        }
    }

    /// The same place, with rows `pitch` bytes apart.
    pub fn with_pitch(self, pitch: u64) -> Self {
        Self { pitch, ..self }
    }

    /// The address after the last of `height` rows.
    fn end(self, (width, height): (u64, u64)) -> Result<u64> {
        let last_row = self.pitch.checked_mul(height - 1);
        let end = last_row.and_then(|offset| offset.checked_add(width)?.checked_add(self.address));
        end.ok_or(Status::INVALID_VALUE)
    }
}

/// A copy of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Where the bytes go.
    pub to: Place,
    /// Where they come from.
    pub from: Place,
    /// Bytes in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
    /// Whether it is `cuMemcpyPeer` or one of its kin.
    pub is_peer: bool,
}

impl Transfer {
    /// A copy of one run of bytes.
    pub fn new(to: Place, from: Place, size: u64) -> Self {
        Self {
            to,
            from,
            width: size,
            height: 1,
            is_peer: false,
        }
    }
}

/// A fill of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// Where the bytes go.
    pub to: Place,
    /// Bytes in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
    element_size: u64,
    pattern: Pattern,
}

impl Fill {
    fn new(address: u64, count: u64, element_size: u64, pattern: u32) -> Self {
        Self {
            to: Place::device(address),
            width: count.saturating_mul(element_size),
            height: 1,
            element_size,
            pattern: pattern.to_ne_bytes(),
        }
    }

    /// `count` bytes.
    pub fn u8(address: u64, value: u8, count: u64) -> Self {
        Self::new(address, count, 1, u32::from(value) * 0x0101_0101)
    }

    /// `count` 16-bit values.
    pub fn u16(address: u64, value: u16, count: u64) -> Self {
        Self::new(address, count, 2, u32::from(value) * 0x0001_0001)
    }

    /// `count` 32-bit values.
    pub fn u32(address: u64, value: u32, count: u64) -> Self {
        Self::new(address, count, 4, value)
    }

    /// The same fill on `height` rows, `pitch` bytes apart.
    pub fn with_rows(self, pitch: u64, height: u64) -> Self {
        Self {
            to: self.to.with_pitch(pitch),
            height,
            ..self
        }
    }
}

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

/// The most pageable bytes that an asynchronous copy was seen to take without waiting.
const STAGING_BYTES: u64 = 1 << 20;

fn on_device(kind: Option<MemoryKind>) -> bool {
    kind.is_some_and(|kind| !kind.is_on_host())
}

impl Blocking {
    /// Measured. Pageable memory has no kind.
    fn of(
        copy: &Transfer,
        from: Option<MemoryKind>,
        to: Option<MemoryKind>,
        synchronous: bool,
    ) -> Self {
        let managed = Some(MemoryKind::Managed);
        let host_only = |kind| !on_device(kind) && kind != managed;
        let from_host = host_only(from) || from == managed && copy.from.on_host;
        if to.is_none() || from_host && host_only(to) || to == managed && copy.to.on_host {
            Self::Always
        } else if from == managed && copy.from.on_host && !synchronous {
            Self::ForEarlierWork
        } else if from.is_none() && on_device(to) {
            let waits = synchronous || copy.width * copy.height > STAGING_BYTES;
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
    fn locate(&self, place: Place, rows: (u64, u64), captured: bool) -> Result<Option<Allocation>> {
        let end = place.end(rows)?;
        // Docs: a graph's memory has a fixed address, and must be there only when the work runs.
        let to_come = || captured.then(|| self.left_by_a_graph(place.address))?;
        let found = self.allocation_at(place.address).or_else(to_come);
        let valid = match found {
            Some(allocation) => end <= allocation.base + allocation.size,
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

    /// Memory that a graph frees itself is there for that graph's own fills.
    pub(super) fn check_captured_fill(&self, fill: &Fill) -> Result<()> {
        let rows = (fill.width, fill.height);
        match self.memory.block(fill.to.address) {
            Some(block) if block.of_graph && block.freed => {
                let Allocation { base, size, .. } = block.allocation;
                require(fill.to.end(rows)? <= base + size, Status::INVALID_VALUE)
            }
            _ => self.locate(fill.to, rows, true).map(drop),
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
        let pitch = if fill.height > 1 {
            fill.to.pitch
        } else {
            fill.width
        };
        let aligned = (fill.to.address | pitch).is_multiple_of(fill.element_size);
        require(aligned && pitch >= fill.width, Status::INVALID_VALUE)?;
        let captured = self.streams[stream].capture.is_some();
        let target = if captured {
            None
        } else {
            self.locate(fill.to, (fill.width, fill.height), false)?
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

    fn queue_copy(
        &mut self,
        thread: ThreadId,
        mut copy: Transfer,
        stream: Stream,
        synchronous: bool,
    ) -> Result<Wait> {
        self.refuse_destroyed_top(thread)?;
        let stream = self.transfer_stream(thread, stream, synchronous)?;
        if copy.width == 0 || copy.height == 0 {
            return Ok(Wait::NONE);
        }
        for place in [&mut copy.to, &mut copy.from] {
            // Measured: no pitch means packed rows, and even one row must fit in its pitch.
            if place.pitch == 0 {
                place.pitch = copy.width;
            }
            require(place.pitch >= copy.width, Status::INVALID_VALUE)?;
        }
        let captured = self.streams[stream].capture.is_some();
        let target = self.locate(copy.to, (copy.width, copy.height), captured)?;
        let source = self.locate(copy.from, (copy.width, copy.height), captured)?;
        let (to, from) = (target.map(|a| a.kind), source.map(|a| a.kind));
        if let (Some(source), Some(target), false) = (source, target, copy.is_peer) {
            let may_copy = self.may_copy(self.streams[stream].context, [source, target]);
            require(may_copy, Status::INVALID_VALUE)?;
        }

        let blocking = Blocking::of(&copy, from, to, synchronous);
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
        if !synchronous && on_device(to) && from.is_some_and(MemoryKind::is_pinned) {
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
        Ok(match (queued, blocking) {
            (Some(_), Blocking::Always) => self.host_wait(&[After::Stream(stream)]),
            (Some(_), Blocking::Usually) => {
                stalled.unwrap_or_else(|| self.stall(&[After::Stream(stream)]))
            }
            _ => earlier.unwrap_or(Wait::NONE),
        })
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
        self.queue_copy(thread, copy, stream, true)
    }

    /// `cuMemcpyAsync` and its kin. Docs: copies between devices need no peer access.
    pub fn copy_async(&mut self, thread: ThreadId, copy: Transfer, stream: Stream) -> Result<Wait> {
        self.queue_copy(thread, copy, stream, false)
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
            bytes: Arc::new(SparseBuffer::new(0, copy.width * copy.height, HeapPages)),
            address: 0,
            pitch: copy.width,
        };
        let op = self.schedule_aside(Work::StagingCopy(copy, staged.clone()), &[]);
        (staged, After::Op(op))
    }

    /// The bytes at `place`. Work that was held up, or launched from a graph, may find none.
    pub(super) fn rows_at(&self, place: Place, size: (u64, u64)) -> Option<Rows> {
        let Place { address, pitch, .. } = place;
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
        })
    }

    pub(super) fn fill_task(&self, fill: &Fill) -> Option<TaskKind> {
        let Fill {
            width,
            height,
            pattern,
            ..
        } = *fill;
        let to = self.rows_at(fill.to, (width, height))?;
        Some(TaskKind::Fill {
            to,
            pattern,
            width,
            height,
        })
    }

    pub(super) fn copy_task(&self, copy: &Transfer, staged: Option<&Rows>) -> Option<TaskKind> {
        let Transfer { width, height, .. } = *copy;
        let to = self.rows_at(copy.to, (width, height))?;
        let from = staged
            .cloned()
            .or_else(|| self.rows_at(copy.from, (width, height)))?;
        Some(TaskKind::Copy {
            to,
            from,
            width,
            height,
        })
    }

    pub(super) fn staging_task(&self, copy: &Transfer, staged: &Rows) -> Option<TaskKind> {
        let Transfer { width, height, .. } = *copy;
        let (to, from) = (staged.clone(), self.rows_at(copy.from, (width, height))?);
        Some(TaskKind::Copy {
            to,
            from,
            width,
            height,
        })
    }
}

//! What one thread, or one future, has chosen.
//!
//! Choices form a stack, and a scope owns those made since it opened, so closing it is a
//! truncation. Nothing here calls the driver or destroys an object.

use super::instance::InstanceId;
use super::keep::{Keep, LeaseId, Leases};
use super::{Context, Error, Stream};
use crate::driver::{ContextHandle, Device, StreamHandle};

/// Names one scope of one thread, for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScopeId(u64);

/// What closes a scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closer {
    Guard,
    Pop,
}

/// An open scope, with what its start found.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    id: ScopeId,
    closer: Closer,
    pub(super) context: Option<ContextHandle>,
    streams: usize,
    holds: usize,
}

struct Chosen {
    context: ContextHandle,
    handle: StreamHandle,
    device: Device,
    lease: Option<LeaseId>,
}

/// Keeps alive a context that `ambient` put on the driver's stack. Foreign pushes can bury it
/// there more than once.
struct Hold {
    context: ContextHandle,
    device: Device,
    /// `None` also where a stream chosen in the same scope does the keeping.
    lease: Option<LeaseId>,
    entries: usize,
}

#[derive(Default)]
pub(super) struct Choices {
    frames: Vec<Frame>,
    /// The last one of a context is its current stream.
    streams: Vec<Chosen>,
    holds: Vec<Hold>,
    pub(super) leases: Leases,
    newest: ScopeId,
}

impl Choices {
    #[inline]
    fn chosen(&self, context: ContextHandle) -> Option<&Chosen> {
        let mut newest_first = self.streams.iter().rev();
        newest_first.find(|chosen| chosen.context == context)
    }

    #[inline]
    pub(super) fn stream_handle(&self, context: ContextHandle) -> Option<StreamHandle> {
        self.chosen(context).map(|chosen| chosen.handle)
    }

    #[inline]
    pub(super) fn stream(&mut self, instance: InstanceId, top: ContextHandle) -> Option<Stream> {
        let chosen = self.chosen(top)?;
        let (handle, device, lease) = (chosen.handle, chosen.device, chosen.lease);
        Some(Stream {
            instance,
            handle,
            context: top,
            device,
            keep: self.leases.share(lease),
        })
    }

    pub(super) fn held(&mut self, instance: InstanceId, handle: ContextHandle) -> Option<Context> {
        let hold = self.holds.iter().find(|hold| hold.context == handle)?;
        let (device, lease) = (hold.device, hold.lease);
        let keep = self.leases.share(lease);
        Some(Context {
            instance,
            handle,
            device,
            keep: keep.or_else(|| self.keep_through_stream(handle)),
        })
    }

    fn keep_through_stream(&mut self, context: ContextHandle) -> Option<Keep> {
        let stream = self.leases.share(self.chosen(context)?.lease)?;
        stream.of_context().cloned()
    }

    pub(super) fn holds_a_context(&self) -> bool {
        !self.holds.is_empty()
    }

    #[inline]
    pub(super) fn open(&mut self, closer: Closer, context: Option<ContextHandle>) -> ScopeId {
        self.newest.0 += 1;
        self.frames.push(Frame {
            id: self.newest,
            closer,
            context,
            streams: self.streams.len(),
            holds: self.holds.len(),
        });
        self.newest
    }

    /// Makes a stream current in its context, in a scope that has chosen none there yet.
    #[inline]
    pub(super) fn add_stream(&mut self, stream: &Stream) {
        let lease = stream.keep.as_ref().map(|keep| self.leases.acquire(keep));
        self.streams.push(Chosen {
            context: stream.context,
            handle: stream.handle,
            device: stream.device,
            lease,
        });
    }

    /// Makes a stream current in its context, in place of the innermost scope's earlier choice.
    #[inline]
    pub(super) fn replace_stream(&mut self, stream: &Stream) {
        let start = self.frames.last().map_or(0, |frame| frame.streams);
        let mut in_scope = self.streams[start..].iter_mut();
        let Some(chosen) = in_scope.find(|chosen| chosen.context == stream.context) else {
            return self.add_stream(stream);
        };
        let lease = stream.keep.as_ref().map(|keep| self.leases.acquire(keep));
        chosen.handle = stream.handle;
        self.leases
            .release(std::mem::replace(&mut chosen.lease, lease));
    }

    /// Notes that a context was bound, in a scope that does not hold it yet.
    #[inline]
    pub(super) fn add_hold(&mut self, context: ContextHandle, device: Device, keep: Option<&Keep>) {
        let lease = keep.map(|keep| self.leases.acquire(keep));
        self.holds.push(Hold {
            context,
            device,
            lease,
            entries: 1,
        });
    }

    /// Notes that `bound` took the place of `replaced` on the driver's stack.
    pub(super) fn replace_hold(
        &mut self,
        replaced: Option<ContextHandle>,
        bound: ContextHandle,
        device: Device,
        keep: Option<&Keep>,
    ) {
        match self.hold_in_scope(bound) {
            Some(index) => self.holds[index].entries += 1,
            None => self.add_hold(bound, device, keep),
        }
        if let Some(index) = replaced.and_then(|replaced| self.hold_in_scope(replaced)) {
            self.holds[index].entries -= 1;
            if self.holds[index].entries == 0 {
                self.leases.release(self.holds.swap_remove(index).lease);
            }
        }
    }

    fn hold_in_scope(&self, context: ContextHandle) -> Option<usize> {
        let start = self.frames.last().map_or(0, |frame| frame.holds);
        (start..self.holds.len()).find(|&index| self.holds[index].context == context)
    }

    /// Takes off a scope and all inside it, unless an outer one has done so already.
    #[inline]
    pub(super) fn take_scope(&mut self, id: ScopeId) -> Option<Frame> {
        let index = self.frames.iter().rposition(|frame| frame.id == id)?;
        let frame = self.frames[index];
        self.frames.truncate(index);
        Some(frame)
    }

    #[inline]
    pub(super) fn take_push(&mut self) -> Result<Frame, Error> {
        match self.frames.pop_if(|frame| frame.closer == Closer::Pop) {
            Some(frame) => Ok(frame),
            None if self.frames.is_empty() => Err(Error::NothingToPop),
            None => Err(Error::PopAcrossScope),
        }
    }

    pub(super) fn take_outermost(&mut self) -> Option<Frame> {
        self.take_scope(self.frames.first()?.id)
    }

    /// Lets go of what was chosen in a scope that has been taken off. If its context was not
    /// `restored`, the enclosing scope takes over what it holds.
    #[inline]
    pub(super) fn release(&mut self, frame: &Frame, restored: bool) {
        if !restored {
            self.hold_without_streams(frame.holds);
        }
        self.release_streams(frame.streams);
        while restored && self.holds.len() > frame.holds {
            self.leases
                .release(self.holds.pop().and_then(|hold| hold.lease));
        }
    }

    #[inline]
    pub(super) fn release_streams(&mut self, keeping: usize) {
        while self.streams.len() > keeping {
            self.leases
                .release(self.streams.pop().and_then(|chosen| chosen.lease));
        }
    }

    #[cold]
    fn hold_without_streams(&mut self, start: usize) {
        for index in start..self.holds.len() {
            if self.holds[index].lease.is_none() {
                let keep = self.keep_through_stream(self.holds[index].context);
                self.holds[index].lease = keep.map(|keep| self.leases.acquire(&keep));
            }
        }
    }

    /// Trades places with a future's choices. Scopes opened later get names that neither has used.
    pub(super) fn swap(&mut self, other: &mut Self) {
        let newest = self.newest.max(other.newest);
        (self.newest, other.newest) = (newest, newest);
        std::mem::swap(self, other);
    }
}

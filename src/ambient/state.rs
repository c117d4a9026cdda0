//! What one thread has chosen, for each instance.
//!
//! Choices form a stack, and a scope owns those made since it opened, so closing it is a
//! truncation. Dropping a stream or a context can run the user's code, which may call back in;
//! so nothing is dropped while the state is borrowed.

use std::cell::RefCell;
use std::sync::Arc;

use super::instance::{Backend, InstanceId};
use super::{Ambient, Context, Error, Stream};
use crate::driver::ContextHandle;

thread_local! {
    static STATES: RefCell<Vec<ThreadState>> = const { RefCell::new(Vec::new()) };
}

/// Names one scope of one thread, for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// Keeps alive a context that `ambient` put on the driver's stack. Foreign pushes can bury it
/// there more than once.
struct Hold {
    context: Context,
    entries: usize,
}

pub(super) struct ThreadState {
    instance: InstanceId,
    backend: Arc<Backend>,
    frames: Vec<Frame>,
    /// The last one of a context is its current stream.
    streams: Vec<Stream>,
    holds: Vec<Hold>,
    opened: u64,
}

impl ThreadState {
    #[inline]
    pub(super) fn stream(&self, context: ContextHandle) -> Option<&Stream> {
        let mut newest_first = self.streams.iter().rev();
        newest_first.find(|stream| stream.context == context)
    }

    pub(super) fn held(&self, context: ContextHandle) -> Option<&Context> {
        let mut held = self.holds.iter().map(|hold| &hold.context);
        held.find(|held| held.handle == context)
    }

    #[inline]
    pub(super) fn open(&mut self, closer: Closer, context: Option<ContextHandle>) -> ScopeId {
        self.opened += 1;
        let id = ScopeId(self.opened);
        self.frames.push(Frame {
            id,
            closer,
            context,
            streams: self.streams.len(),
            holds: self.holds.len(),
        });
        id
    }

    /// Makes a stream current in its context. Returns the one that no scope needs any more.
    #[inline]
    pub(super) fn choose(&mut self, stream: Stream) -> Option<Stream> {
        let start = self.frames.last().map_or(0, |frame| frame.streams);
        let mut in_scope = self.streams[start..].iter_mut();
        match in_scope.find(|chosen| chosen.context == stream.context) {
            Some(chosen) => Some(std::mem::replace(chosen, stream)),
            None => {
                self.streams.push(stream);
                None
            }
        }
    }

    /// Notes that `bound` took the place of `replaced` on the driver's stack. Returns the context
    /// that is no longer held.
    pub(super) fn rebind(
        &mut self,
        replaced: Option<ContextHandle>,
        bound: Context,
    ) -> Option<Context> {
        match self.hold_in_scope(bound.handle) {
            Some(index) => self.holds[index].entries += 1,
            None => self.holds.push(Hold {
                context: bound,
                entries: 1,
            }),
        }
        let index = self.hold_in_scope(replaced?)?;
        self.holds[index].entries -= 1;
        (self.holds[index].entries == 0).then(|| self.holds.swap_remove(index).context)
    }

    fn hold_in_scope(&self, context: ContextHandle) -> Option<usize> {
        let start = self.frames.last().map_or(0, |frame| frame.holds);
        (start..self.holds.len()).find(|&index| self.holds[index].context.handle == context)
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

    fn close_all(&mut self) {
        if let Some(outermost) = self.frames.first().copied() {
            self.frames.clear();
            let restored = self.backend.restore(outermost.context);
            if restored.is_ok() {
                self.holds.truncate(outermost.holds);
            }
            self.backend.report(restored.map_err(Error::Restore));
        }
        self.streams.clear();
    }
}

impl Drop for ThreadState {
    fn drop(&mut self) {
        self.close_all();
    }
}

/// Looks at this thread's state, if it has any.
#[inline]
pub(super) fn read<T>(
    instance: InstanceId,
    look: impl FnOnce(&mut ThreadState) -> Option<T>,
) -> Option<T> {
    let found = STATES.try_with(|states| {
        let mut states = states.borrow_mut();
        look(states.iter_mut().find(|state| state.instance == instance)?)
    });
    found.ok().flatten()
}

/// Changes this thread's state, making it first if need be.
#[inline]
pub(super) fn update<T>(
    ambient: &Ambient,
    change: impl FnOnce(&mut ThreadState) -> Result<T, Error>,
) -> Result<T, Error> {
    let changed = STATES.try_with(|states| {
        let mut states = states.borrow_mut();
        let index = states.iter().position(|state| state.instance == ambient.id);
        let index = index.unwrap_or_else(|| add_state(&mut states, ambient));
        change(&mut states[index])
    });
    changed.unwrap_or(Err(Error::ThreadExiting))
}

#[cold]
fn add_state(states: &mut Vec<ThreadState>, ambient: &Ambient) -> usize {
    // The newest goes first: older ones may be what is left of dropped instances.
    states.insert(
        0,
        ThreadState {
            instance: ambient.id,
            backend: ambient.backend.clone(),
            frames: Vec::new(),
            streams: Vec::new(),
            holds: Vec::new(),
            opened: 0,
        },
    );
    0
}

/// Lets go of the streams that were chosen in a closed scope.
#[inline]
pub(super) fn release_streams(instance: InstanceId, frame: &Frame) {
    let surplus = |thread: &mut ThreadState| {
        (thread.streams.len() > frame.streams).then(|| thread.streams.pop())?
    };
    while read(instance, surplus).is_some() {}
}

/// Lets go of the contexts that were bound in a closed scope.
#[inline]
pub(super) fn release_holds(instance: InstanceId, frame: &Frame) {
    let surplus = |thread: &mut ThreadState| {
        (thread.holds.len() > frame.holds).then(|| thread.holds.pop())?
    };
    while read(instance, surplus).is_some() {}
}

/// Closes this thread's state for an instance that is being dropped.
pub(super) fn retire(instance: InstanceId) {
    let taken = STATES.try_with(|states| {
        let mut states = states.borrow_mut();
        let index = states.iter().position(|state| state.instance == instance)?;
        Some(states.remove(index))
    });
    let Ok(Some(mut state)) = taken else { return };
    state.close_all();
    // What `use` left on the stack must not die there.
    if !state.holds.is_empty() {
        STATES.with_borrow_mut(|states| states.push(state));
    }
}

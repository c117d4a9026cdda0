//! Where a thread keeps its state, for each instance.
//!
//! Destroying a stream or a context can run the user's code, which may call back in; so nothing
//! is destroyed while the state is borrowed.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::instance::{Backend, InstanceId};
use super::thread_state::ThreadState;
use super::{Ambient, Error};

thread_local! {
    static STATES: RefCell<States> = const {
        RefCell::new(States { newest: InstanceState::VACANT, older: Vec::new() })
    };
}

/// Most threads meet one instance, so the newest is kept where it needs no search.
struct States {
    newest: InstanceState,
    older: Vec<InstanceState>,
}

struct InstanceState {
    instance: InstanceId,
    backend: Option<Arc<Backend>>,
    state: ThreadState,
}

impl InstanceState {
    const VACANT: Self = Self {
        instance: InstanceId::NONE,
        backend: None,
        state: ThreadState::NEW,
    };

    fn close_all(&mut self) {
        if let (Some(outermost), Some(backend)) = (self.state.outermost(), &self.backend) {
            let closed = backend.close(&mut self.state, outermost, Backend::restore);
            backend.report(closed.map_err(|error| *error));
        }
        self.state.forget_streams();
        self.state.leases.sweep();
    }
}

impl Drop for InstanceState {
    fn drop(&mut self) {
        self.close_all();
    }
}

impl States {
    #[inline]
    fn find(&mut self, instance: InstanceId) -> Option<&mut InstanceState> {
        if self.newest.instance == instance {
            return Some(&mut self.newest);
        }
        self.find_older(instance)
    }

    #[cold]
    fn find_older(&mut self, instance: InstanceId) -> Option<&mut InstanceState> {
        self.older
            .iter_mut()
            .rfind(|entry| entry.instance == instance)
    }

    /// Makes the instance's state the newest, adding it if need be.
    #[inline]
    fn select(&mut self, ambient: &Ambient) -> &mut InstanceState {
        if self.newest.instance != ambient.id {
            self.bring_forward(ambient);
        }
        &mut self.newest
    }

    #[cold]
    fn bring_forward(&mut self, ambient: &Ambient) {
        let entry = match self.older.iter().rposition(|it| it.instance == ambient.id) {
            Some(index) => self.older.swap_remove(index),
            None => InstanceState {
                instance: ambient.id,
                backend: Some(ambient.backend.clone()),
                state: ThreadState::NEW,
            },
        };
        let displaced = std::mem::replace(&mut self.newest, entry);
        self.older
            .extend(displaced.backend.is_some().then_some(displaced));
    }
}

/// Borrows the thread's states, unless it is exiting. The borrow must end with the caller.
///
/// A long closure given to `try_with` is not inlined, and its captures go through memory.
#[inline(always)]
fn borrow<'a>() -> Option<RefMut<'a, States>> {
    let states = STATES.try_with(std::ptr::from_ref).ok()?;
    // SAFETY: a thread-local is not destroyed while a call that found it alive is in progress.
    Some(unsafe { &*states }.borrow_mut())
}

/// Reads this thread's state, if it has any.
#[inline(always)]
pub(super) fn read<T>(
    instance: InstanceId,
    read: impl FnOnce(&mut ThreadState) -> Option<T>,
) -> Option<T> {
    read(&mut borrow()?.find(instance)?.state)
}

/// Changes this thread's state, and then destroys what it no longer keeps alive. The error is
/// boxed so that the result fits in registers.
#[inline(always)]
pub(super) fn update<T>(
    ambient: &Ambient,
    change: impl FnOnce(&mut ThreadState) -> Result<T, Box<Error>>,
) -> Result<T, Box<Error>> {
    let mut states = borrow().ok_or_else(|| Error::ThreadExiting.boxed())?;
    let changed = change(&mut states.select(ambient).state);
    if states.newest.state.leases.needs_sweep() {
        drop(states);
        sweep(ambient.id);
    }
    changed
}

#[cold]
fn sweep(instance: InstanceId) {
    drop(read(instance, |state| Some(state.leases.sweep())));
    // What is left of instances that other threads dropped.
    let is_over = |entry: &mut InstanceState| {
        let is_retired = |backend: &Arc<Backend>| backend.retired.load(Relaxed);
        entry.state.is_empty() && entry.backend.as_ref().is_some_and(is_retired)
    };
    let over = borrow().map(|mut states| Vec::from_iter(states.older.extract_if(.., is_over)));
    drop(over);
}

/// Closes this thread's state for an instance that is being dropped.
pub(super) fn retire(ambient: &Ambient) {
    ambient.backend.retired.store(true, Relaxed);
    let Some(mut states) = borrow() else { return };
    let mut entry = std::mem::replace(states.select(ambient), InstanceState::VACANT);
    drop(states);
    entry.close_all();
    // What `use` left on the stack must not die there.
    if !entry.state.is_empty() {
        STATES.with_borrow_mut(|states| states.older.push(entry));
    }
}

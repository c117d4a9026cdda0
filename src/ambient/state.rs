//! Where a thread keeps its choices, for each instance.
//!
//! Destroying a stream or a context can run the user's code, which may call back in; so nothing
//! is destroyed while the state is borrowed.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::choices::Choices;
use super::instance::{Backend, InstanceId};
use super::{Ambient, Error};

thread_local! {
    static STATES: RefCell<States> = const {
        RefCell::new(States { newest: ThreadState::VACANT, older: Vec::new() })
    };
}

/// Most threads meet one instance, so the newest is kept where it needs no search.
struct States {
    newest: ThreadState,
    older: Vec<ThreadState>,
}

struct ThreadState {
    instance: InstanceId,
    backend: Option<Arc<Backend>>,
    choices: Choices,
}

impl ThreadState {
    const VACANT: Self = Self {
        instance: InstanceId::NONE,
        backend: None,
        choices: Choices::NEW,
    };

    fn close_all(&mut self) {
        if let (Some(outermost), Some(backend)) = (self.choices.outermost(), &self.backend) {
            let closed = backend.close(&mut self.choices, outermost, Backend::restore);
            backend.report(closed.map_err(|error| *error));
        }
        self.choices.forget_streams();
        self.choices.leases.sweep();
    }
}

impl Drop for ThreadState {
    fn drop(&mut self) {
        self.close_all();
    }
}

impl States {
    #[inline]
    fn find(&mut self, instance: InstanceId) -> Option<&mut ThreadState> {
        if self.newest.instance == instance {
            return Some(&mut self.newest);
        }
        self.find_older(instance)
    }

    #[cold]
    fn find_older(&mut self, instance: InstanceId) -> Option<&mut ThreadState> {
        self.older
            .iter_mut()
            .rfind(|state| state.instance == instance)
    }

    /// Makes the instance's state the newest, adding it if need be.
    #[inline]
    fn select(&mut self, ambient: &Ambient) -> &mut ThreadState {
        if self.newest.instance != ambient.id {
            self.bring_forward(ambient);
        }
        &mut self.newest
    }

    #[cold]
    fn bring_forward(&mut self, ambient: &Ambient) {
        let state = match self.older.iter().rposition(|it| it.instance == ambient.id) {
            Some(index) => self.older.swap_remove(index),
            None => ThreadState {
                instance: ambient.id,
                backend: Some(ambient.backend.clone()),
                choices: Choices::NEW,
            },
        };
        let displaced = std::mem::replace(&mut self.newest, state);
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

/// Looks at this thread's choices, if it has any.
#[inline(always)]
pub(super) fn read<T>(
    instance: InstanceId,
    look: impl FnOnce(&mut Choices) -> Option<T>,
) -> Option<T> {
    look(&mut borrow()?.find(instance)?.choices)
}

/// Changes this thread's choices, and then destroys what they no longer keep alive. The error is
/// boxed so that the result fits in registers.
#[inline(always)]
pub(super) fn update<T>(
    ambient: &Ambient,
    change: impl FnOnce(&mut Choices) -> Result<T, Box<Error>>,
) -> Result<T, Box<Error>> {
    let mut states = borrow().ok_or_else(|| Error::ThreadExiting.boxed())?;
    let changed = change(&mut states.select(ambient).choices);
    if states.newest.choices.leases.needs_sweep() {
        drop(states);
        sweep(ambient.id);
    }
    changed
}

#[cold]
fn sweep(instance: InstanceId) {
    drop(read(instance, |choices| Some(choices.leases.sweep())));
    // What is left of instances that other threads dropped.
    let is_over = |state: &mut ThreadState| {
        let is_retired = |backend: &Arc<Backend>| backend.retired.load(Relaxed);
        state.choices.is_empty() && state.backend.as_ref().is_some_and(is_retired)
    };
    let over = borrow().map(|mut states| Vec::from_iter(states.older.extract_if(.., is_over)));
    drop(over);
}

/// Closes this thread's state for an instance that is being dropped.
pub(super) fn retire(ambient: &Ambient) {
    ambient.backend.retired.store(true, Relaxed);
    let Some(mut states) = borrow() else { return };
    let mut state = std::mem::replace(states.select(ambient), ThreadState::VACANT);
    drop(states);
    state.close_all();
    // What `use` left on the stack must not die there.
    if !state.choices.is_empty() {
        STATES.with_borrow_mut(|states| states.older.push(state));
    }
}

//! Where a thread keeps its choices, for each instance.
//!
//! Destroying a stream or a context can run the user's code, which may call back in; so nothing
//! is destroyed while the state is borrowed.

use std::cell::RefCell;
use std::sync::Arc;

use super::choices::Choices;
use super::instance::{Backend, InstanceId};
use super::{Ambient, Error};

thread_local! {
    static STATES: RefCell<Vec<ThreadState>> = const { RefCell::new(Vec::new()) };
}

struct ThreadState {
    instance: InstanceId,
    backend: Arc<Backend>,
    choices: Choices,
}

impl ThreadState {
    fn close_all(&mut self) {
        if let Some(outermost) = self.choices.take_outermost() {
            let restored = self.backend.restore(outermost.context);
            self.choices.release(&outermost, restored.is_ok());
            self.backend.report(restored.map_err(Error::Restore));
        }
        self.choices.release_streams(0);
        self.choices.leases.sweep();
    }
}

impl Drop for ThreadState {
    fn drop(&mut self) {
        self.close_all();
    }
}

/// Looks at this thread's choices, if it has any.
#[inline]
pub(super) fn read<T>(
    instance: InstanceId,
    look: impl FnOnce(&mut Choices) -> Option<T>,
) -> Option<T> {
    let found = STATES.try_with(|states| {
        let mut states = states.borrow_mut();
        let state = states.iter_mut().find(|state| state.instance == instance)?;
        look(&mut state.choices)
    });
    found.ok().flatten()
}

/// Changes this thread's choices, and then destroys what they no longer keep alive.
#[inline]
pub(super) fn update<T>(
    ambient: &Ambient,
    change: impl FnOnce(&mut Choices) -> Result<T, Error>,
) -> Result<T, Error> {
    let changed = STATES.try_with(|states| {
        let mut states = states.borrow_mut();
        let choices = match states.iter_mut().find(|state| state.instance == ambient.id) {
            Some(state) => &mut state.choices,
            None => add_state(&mut states, ambient),
        };
        let changed = change(choices);
        if choices.leases.needs_sweep() {
            drop(states);
            sweep(ambient.id);
        }
        changed
    });
    changed.unwrap_or(Err(Error::ThreadExiting))
}

#[cold]
fn sweep(instance: InstanceId) {
    drop(read(instance, |choices| Some(choices.leases.sweep())));
}

#[cold]
fn add_state<'a>(states: &'a mut Vec<ThreadState>, ambient: &Ambient) -> &'a mut Choices {
    let state = ThreadState {
        instance: ambient.id,
        backend: ambient.backend.clone(),
        choices: Choices::default(),
    };
    // The newest goes first: older ones may be what is left of dropped instances.
    states.insert(0, state);
    &mut states[0].choices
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
    if state.choices.holds_a_context() {
        STATES.with_borrow_mut(|states| states.push(state));
    }
}

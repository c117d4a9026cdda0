//! Starting the harness's threads.

use std::thread::{self, JoinHandle};

use super::affinity;

/// A thread's stack, for a program that cannot nest deeper than this and for one that can. The C
/// library keeps a few small stacks for the next thread, and maps a large one afresh each time.
const SHALLOW: usize = 100;
const SMALL_STACK: usize = 2 << 20;
const LARGE_STACK: usize = 16 << 20;

pub(super) fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    spawn_with(SMALL_STACK, body)
}

pub(super) fn spawn_on_this_core<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    affinity::on_this_core(|| {
        spawn(|| {
            affinity::never_preempt();
            body()
        })
    })
}

/// For a thread that takes the steps of a program of this length.
pub(super) fn spawn_for_steps<T: Send + 'static>(
    steps: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    spawn_with(
        if steps <= SHALLOW {
            SMALL_STACK
        } else {
            LARGE_STACK
        },
        body,
    )
}

fn spawn_with<T: Send + 'static>(
    stack: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    let spawned = thread::Builder::new().stack_size(stack).spawn(body);
    spawned.map_err(|error| format!("cannot start a thread: {error}"))
}

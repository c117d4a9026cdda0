//! `src/ambient/barrier.rs` on loom, promising only what `membarrier` does.
//!
//! A heavy barrier is ordered with each light one, before it or after. Two light ones are not
//! ordered with each other, so `SeqCst` fences would prove too much. Each thread has an atomic that
//! its light barriers pass through, and a heavy one passes through them all.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use loom::sync::atomic::AtomicUsize;

const MAX_THREADS: usize = 3;

loom::lazy_static! {
    static ref THREADS: [AtomicUsize; MAX_THREADS] = Default::default();
    static ref NEXT_INDEX: std::sync::atomic::AtomicUsize = Default::default();
}

loom::thread_local! {
    static INDEX: usize = NEXT_INDEX.fetch_add(1, Relaxed);
}

thread_local! {
    /// Whether the system call works. loom runs all of a test's threads on one real thread.
    pub static WORKS: Cell<bool> = const { Cell::new(true) };
}

/// Must come before any thread is spawned, or the first use of a static would order threads.
pub fn start() {
    let _ = (&*THREADS, &*NEXT_INDEX);
}

pub fn prepare() {}

pub fn light() {
    THREADS[INDEX.with(|index| *index)].fetch_add(0, AcqRel);
}

pub fn heavy() {
    for thread in THREADS.iter().filter(|_| WORKS.get()) {
        thread.fetch_add(0, AcqRel);
    }
}

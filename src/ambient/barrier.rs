//! A pair of fences for a path that runs often and one that runs rarely.
//!
//! Of two threads that each store, fence and load, at least one sees the other's store. Linux's
//! `membarrier` lets the rare side pay for both. Elsewhere both are ordinary fences.

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

const QUERY: i32 = 0;
const PRIVATE_EXPEDITED: i32 = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: i32 = 1 << 4;

static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

/// Must come before both sides of a pair.
pub(super) fn prepare() {
    static ASKED: Once = Once::new();
    ASKED.call_once(|| {
        let commands = membarrier(QUERY).unwrap_or(0);
        HAS_MEMBARRIER.store(commands & PRIVATE_EXPEDITED != 0, Relaxed);
    });
}

#[inline]
pub(super) fn light() {
    if HAS_MEMBARRIER.load(Relaxed) {
        compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

pub(super) fn heavy() {
    fence(SeqCst);
    // Registering can take milliseconds, so it waits until it is needed.
    if HAS_MEMBARRIER.load(Relaxed) && membarrier(PRIVATE_EXPEDITED).is_none() {
        membarrier(REGISTER_PRIVATE_EXPEDITED);
        membarrier(PRIVATE_EXPEDITED);
    }
}

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
))]
fn membarrier(command: i32) -> Option<i32> {
    use std::ffi::c_long;

    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }
    let number = if cfg!(target_arch = "x86_64") {
        324
    } else {
        283
    };
    // SAFETY: the call takes three numbers, and accesses no memory.
    let answer = unsafe { syscall(number, command, 0, 0) };
    (answer >= 0).then_some(answer as i32)
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
)))]
fn membarrier(_command: i32) -> Option<i32> {
    None
}

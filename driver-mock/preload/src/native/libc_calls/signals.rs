//! Keeps the mock's handler in front of the program's, and its faults deliverable.

use std::ffi::c_int;

use super::LibcCall;
use crate::native::{segv, settings};

pub fn sigaction(call: LibcCall) -> usize {
    let [signal, new, old, ..] = call.arguments;
    if !segv::stands_in_for(signal as c_int) {
        return call.pass_on();
    }
    // SAFETY: each is null or valid, as for libc's own.
    unsafe {
        let previous = segv::exchange(
            signal as c_int,
            (new as *const libc::sigaction).as_ref().copied(),
        );
        if let Some(old) = (old as *mut libc::sigaction).as_mut() {
            *old = previous;
        }
    }
    0
}

fn set_handler(call: LibcCall, flags: c_int) -> usize {
    let [signal, handler, ..] = call.arguments;
    if !segv::stands_in_for(signal as c_int) {
        return call.pass_on();
    }
    segv::exchange(signal as c_int, Some(segv::action(handler, flags))).sa_sigaction
}

pub fn signal(call: LibcCall) -> usize {
    set_handler(call, libc::SA_RESTART)
}

pub fn sysv_signal(call: LibcCall) -> usize {
    set_handler(call, libc::SA_RESETHAND | libc::SA_NODEFER)
}

/// Thread pools block every signal, and a fault that is blocked kills the process.
pub fn set_mask(mut call: LibcCall) -> usize {
    let [how, signals, ..] = call.arguments;
    if signals == 0 || how as c_int == libc::SIG_UNBLOCK || !settings::protects_pages() {
        return call.pass_on();
    }
    // SAFETY: it is a valid set, as for libc's own.
    let mut signals = unsafe { *(signals as *const libc::sigset_t) };
    // SAFETY: the copy is one too.
    unsafe { libc::sigdelset(&mut signals, libc::SIGSEGV) };
    call.arguments[1] = (&raw const signals) as usize;
    call.pass_on()
}

//! Keeps the mock's handler in front of the program's, and its faults deliverable.

use std::ffi::c_int;

use super::LibcCall;
use crate::native::{segv, settings};

/// Thread pools and handlers block every signal, and a fault that is blocked kills the process.
fn let_faults_through(mask: &mut libc::sigset_t) {
    if settings::protects_pages() {
        // SAFETY: it is a valid set.
        unsafe { libc::sigdelset(mask, libc::SIGSEGV) };
    }
}

pub fn sigaction(mut call: LibcCall) -> usize {
    let [signal, new, old, ..] = call.arguments;
    // SAFETY: it is null or valid, as for libc's own.
    let mut new = unsafe { (new as *const libc::sigaction).as_ref() }.copied();
    if !segv::stands_in_for(signal as c_int) {
        if let Some(new) = &mut new {
            let_faults_through(&mut new.sa_mask);
            call.arguments[1] = std::ptr::from_mut(new) as usize;
        }
        return call.pass_on();
    }
    let previous = segv::exchange(signal as c_int, new);
    // SAFETY: as for `new`.
    if let Some(old) = unsafe { (old as *mut libc::sigaction).as_mut() } {
        *old = previous;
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

pub fn set_mask(mut call: LibcCall) -> usize {
    let [how, signals, ..] = call.arguments;
    if signals == 0 || how as c_int == libc::SIG_UNBLOCK {
        return call.pass_on();
    }
    // SAFETY: it is a valid set, as for libc's own.
    let mut signals = unsafe { *(signals as *const libc::sigset_t) };
    let_faults_through(&mut signals);
    call.arguments[1] = (&raw const signals) as usize;
    call.pass_on()
}

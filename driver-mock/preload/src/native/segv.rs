//! The mock's handler of SIGSEGV and SIGTRAP. It passes all that is not its own to the program's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{
    SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV,
    SIGTRAP,
};
use model::Model;

use super::single_step::{self, Interrupted};
use super::spin_lock::{Guard, SpinLock};
use super::{host_access, protection, system};

/// The `libc` crate lacks it: the page is there, but forbidden.
const SEGV_ACCERR: c_int = 2;

pub type Actions = [libc::sigaction; 2];

/// What the program believes to be installed, for SIGSEGV and for SIGTRAP.
// SAFETY: all zeros is the default action.
static THEIRS: SpinLock<Actions> = SpinLock::new(unsafe { std::mem::zeroed() });
/// The process whose handler is ours. A child of `vfork` shares this, but has handlers of its own.
static INSTALLED_IN: AtomicU32 = AtomicU32::new(0);

thread_local!(static RETRIED_AT: Cell<u64> = const { Cell::new(0) });

unsafe extern "C" {
    /// glibc's other name for `sigaction`, which nothing stands in front of.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

pub fn action(handler: usize, flags: c_int) -> libc::sigaction {
    // SAFETY: all zeros is the default action.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, flags);
    action
}

/// It runs on the program's alternate stack if the program's does, as for a stack overflow.
fn put_in_front_of(signal: c_int, theirs: &libc::sigaction) {
    let flags = SA_SIGINFO | theirs.sa_flags & (SA_ONSTACK | SA_RESTART);
    let mut ours = action(on_signal as *const () as usize, flags);
    // SAFETY: both point to a live local, and this library is never unloaded.
    unsafe {
        libc::sigfillset(&mut ours.sa_mask);
        __sigaction(signal, &ours, std::ptr::null_mut());
    }
}

pub fn install() {
    if INSTALLED_IN.load(Relaxed) == 0
        && let Some(mut theirs) = THEIRS.lock()
        && INSTALLED_IN.swap(std::process::id(), Relaxed) == 0
    {
        for (signal, theirs) in [SIGSEGV, SIGTRAP].into_iter().zip(theirs.iter_mut()) {
            // SAFETY: it only writes to `theirs`.
            unsafe { __sigaction(signal, std::ptr::null(), theirs) };
            put_in_front_of(signal, theirs);
        }
    }
}

/// For a fork, which must not catch the actions half changed.
pub fn lock() -> Option<Guard<'static, Actions>> {
    THEIRS.lock()
}

pub fn forked() {
    if INSTALLED_IN.load(Relaxed) != 0 {
        INSTALLED_IN.store(std::process::id(), Relaxed);
    }
}

pub fn stands_in_for(signal: c_int) -> bool {
    [SIGSEGV, SIGTRAP].contains(&signal) && INSTALLED_IN.load(Relaxed) == std::process::id()
}

/// Gives the program's action, and replaces it with any `new` one.
pub fn exchange(signal: c_int, new: Option<libc::sigaction>) -> libc::sigaction {
    let Some(mut theirs) = THEIRS.lock() else {
        return action(SIG_DFL, 0);
    };
    let theirs = &mut theirs[usize::from(signal == SIGTRAP)];
    let Some(new) = new else {
        return *theirs;
    };
    put_in_front_of(signal, &new);
    std::mem::replace(theirs, new)
}

extern "C-unwind" fn on_signal(
    signal: c_int,
    info: &mut libc::siginfo_t,
    context: &mut libc::ucontext_t,
) {
    let is_ours = system::keeping_errno(|| match signal {
        _ if info.si_code <= 0 => false,
        SIGTRAP => info.si_code == libc::TRAP_TRACE && single_step::finish(Interrupted(context)),
        // SAFETY: the kernel gives an address with each fault.
        _ => handle_fault(
            unsafe { info.si_addr() } as u64,
            info.si_code,
            Interrupted(context),
        ),
    });
    if !is_ours {
        pass_on(signal, info, context);
    }
}

fn handle_fault(address: u64, code: c_int, interrupted: Interrupted) -> bool {
    if code != SEGV_ACCERR {
        if Model::is_device_address(address) {
            host_access::device_fault(address, &interrupted);
        }
        return false;
    }
    if protection::explains(address) {
        host_access::protection_fault(address, interrupted);
        return true;
    }
    // Another thread may have let the page go since the fault.
    RETRIED_AT.replace(protection::releases()) != protection::releases()
}

fn pass_on(signal: c_int, info: &mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    type Handler = extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let (theirs, was_sent) = (exchange(signal, None), info.si_code <= 0);
    if theirs.sa_flags & SA_RESETHAND != 0 {
        exchange(signal, Some(action(SIG_DFL, 0)));
    }
    match theirs.sa_sigaction {
        SIG_IGN if was_sent => {}
        // SAFETY: this only ends the process as the signal would have. A fault repeats by itself.
        SIG_DFL | SIG_IGN => unsafe {
            __sigaction(signal, &action(SIG_DFL, 0), std::ptr::null_mut());
            if was_sent || signal == SIGTRAP {
                libc::raise(signal);
            }
        },
        // SAFETY: the program installed it, and it gets the mask and the arguments that the kernel
        // would have given. One that takes only the signal ignores the rest.
        handler => unsafe {
            let mut mask = context.uc_sigmask;
            for other in 1..=libc::SIGRTMAX() {
                let is_own = other == signal && theirs.sa_flags & SA_NODEFER == 0;
                if is_own || libc::sigismember(&theirs.sa_mask, other) == 1 {
                    libc::sigaddset(&mut mask, other);
                }
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &mask,
                0_usize,
                8_usize,
            );
            std::mem::transmute::<usize, Handler>(handler)(
                signal,
                info,
                std::ptr::from_mut(context).cast(),
            );
        },
    }
}

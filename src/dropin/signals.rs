//! Standing between a command and whoever would signal it.

use std::io;
use std::process::Command;

/// Runs a command to its end and returns its exit code, or 128 plus the signal that ended it.
///
/// This process passes termination signals on instead of dying of them, so that it can still
/// report. They stay blocked afterwards: see [`allow_ctrl_c`]. Call it once, from the main thread.
#[cfg(target_os = "linux")]
pub(crate) fn run_forwarding_signals(command: &mut Command) -> io::Result<u8> {
    use std::os::unix::process::CommandExt;
    use std::{mem, ptr};

    use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

    // SAFETY: all zeros is a valid signal set, and each pointer is to a live local.
    let (watched, inherited) = unsafe {
        let (mut watched, mut inherited) = (mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut watched);
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut watched, signal);
        }
        // If our parent ignored it, we would get neither the signal nor the exit code.
        libc::signal(SIGCHLD, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut inherited);
        (watched, inherited)
    };
    // SIGKILL cannot be passed on.
    super::end_with_this_thread(command);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::pthread_sigmask(libc::SIG_SETMASK, &inherited, ptr::null_mut());
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(super::exit_code(status));
        }
        // SAFETY: all zeros is a valid `siginfo_t`. The child is not yet reaped, so the id is its.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigwaitinfo(&watched, &mut info);
            // A terminal sends Ctrl-C and Ctrl-\ to the child as well.
            let typed = info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&signal);
            if signal > 0 && signal != SIGCHLD && !typed {
                libc::kill(child.id() as libc::pid_t, signal);
            }
        }
    }
}

/// Runs a command to its end and returns its exit code.
#[cfg(not(target_os = "linux"))]
pub(crate) fn run_forwarding_signals(command: &mut Command) -> io::Result<u8> {
    command.status().map(super::exit_code)
}

/// Lets the next Ctrl-C end this process. Other signals stay blocked, since `timeout` sends its
/// own twice, and the second must not cost the report.
pub(crate) fn allow_ctrl_c() {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is a valid signal set and a valid time, and each pointer is null or to a
    // live local.
    unsafe {
        let (mut interrupt, at_once) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut interrupt);
        libc::sigaddset(&mut interrupt, libc::SIGINT);
        // The one that ended the command may still be pending.
        libc::sigtimedwait(&interrupt, std::ptr::null_mut(), &at_once);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &interrupt, std::ptr::null_mut());
    }
}

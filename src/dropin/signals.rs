//! Standing between a command and whoever would signal it.

use std::io;
use std::process::Command;

/// Runs a command to its end and returns its exit code, or 128 plus the signal that ended it.
///
/// From then on this process passes termination signals on instead of dying of them, so that it
/// can still report. Call it once, from the main thread.
#[cfg(target_os = "linux")]
pub fn run_forwarding_signals(command: &mut Command) -> io::Result<u8> {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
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
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, so the kernel does it.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::pthread_sigmask(libc::SIG_SETMASK, &inherited, ptr::null_mut());
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            let by_signal = status.signal().map(|signal| 128 + signal);
            return Ok(status.code().or(by_signal).unwrap_or(1) as u8);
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
pub fn run_forwarding_signals(command: &mut Command) -> io::Result<u8> {
    Ok(command.status()?.code().unwrap_or(1) as u8)
}

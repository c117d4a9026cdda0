//! A running adapter process, and the channel to it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::dropin::end_with_this_thread;

const LONGEST_LINE: u64 = 16 << 20;
/// How often a wait checks that the subject is alive and in time, and has not been interrupted.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Why no line came.
#[derive(Debug)]
pub(crate) enum ReceiveError {
    /// With this exit code, or minus the signal.
    Exited(i32),
    TimedOut,
    Interrupted,
    Malformed(String),
}

/// Dropping it ends the process and all that it started.
pub(crate) struct AdapterProcess {
    child: Child,
    ended: Option<i32>,
    channel: BufReader<UnixStream>,
    /// All that the adapter process prints.
    output: File,
}

impl AdapterProcess {
    pub(super) fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        let (output, _) = tempfile::Builder::new()
            .append(true)
            .tempfile()?
            .into_parts();
        command.stdin(OwnedFd::from(theirs)).process_group(0);
        command
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        Ok(Self {
            child: spawn_bound_to_us(command)?,
            ended: None,
            channel: BufReader::new(ours),
            output,
        })
    }

    /// An adapter process that is gone shows in the next [`receive`](Self::receive).
    pub(crate) fn send(&mut self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).expect("every key is a string");
        line.push(b'\n');
        let _ = self.channel.get_mut().write_all(&line);
    }

    /// `is_overdue` is asked after each [`POLL_INTERVAL`].
    pub(crate) fn receive<T>(
        &mut self,
        parse: fn(&[u8]) -> Result<T, String>,
        mut is_overdue: impl FnMut() -> bool,
        interrupted: &AtomicBool,
    ) -> Result<T, ReceiveError> {
        let mut line = Vec::new();
        loop {
            let room = LONGEST_LINE - line.len() as u64;
            let read = self
                .channel
                .by_ref()
                .take(room)
                .read_until(b'\n', &mut line);
            let waits = [ErrorKind::WouldBlock, ErrorKind::TimedOut];
            match read {
                Ok(_) if line.ends_with(b"\n") => {
                    return parse(&line).map_err(ReceiveError::Malformed);
                }
                Ok(_) if line.len() as u64 == LONGEST_LINE => {
                    return Err(ReceiveError::Malformed(
                        "a line is longer than 16 MiB".into(),
                    ));
                }
                // A child of the process may hold the channel open after its death.
                Err(error) if waits.contains(&error.kind()) && !self.has_exited() => {}
                _ => return Err(ReceiveError::Exited(self.end())),
            }
            if interrupted.load(Ordering::Relaxed) {
                return Err(ReceiveError::Interrupted);
            }
            if is_overdue() {
                return Err(ReceiveError::TimedOut);
            }
        }
    }

    /// The last lines that the adapter process printed.
    pub(crate) fn output_tail(&self) -> String {
        let length = self.output.metadata().map_or(0, |file| file.len());
        let mut tail = vec![0; length.min(4096) as usize];
        let start = length - tail.len() as u64;
        let _ = self.output.read_exact_at(&mut tail, start);
        let tail = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = tail
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        lines[lines.len().saturating_sub(12)..].join("\n")
    }

    pub(crate) fn clear_output(&self) {
        let _ = self.output.set_len(0);
    }

    /// Does not reap the adapter process, so that its process group's id stays its own.
    fn has_exited(&self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: all zeros is a valid `siginfo_t`, and the call writes only to it.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.child.id(), &mut info, flags) != 0 || info.si_pid() != 0
        }
    }

    fn end(&mut self) -> i32 {
        *self.ended.get_or_insert_with(|| {
            // SAFETY: the group's leader is our child and not yet reaped, so the id is still its.
            unsafe { libc::kill(-(self.child.id() as libc::pid_t), libc::SIGKILL) };
            let status = self.child.wait().ok();
            let code = status.and_then(|it| it.code().or(it.signal().map(|signal| -signal)));
            code.unwrap_or(1)
        })
    }
}

impl Drop for AdapterProcess {
    fn drop(&mut self) {
        self.end();
    }
}

/// The kernel kills the child if this process dies, however it dies. It goes by the thread that
/// spawned the child, so that must be one that lasts.
fn spawn_bound_to_us(mut command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, answer) in jobs {
                let _ = answer.send(command.spawn());
            }
        });
        sender
    });
    end_with_this_thread(&mut command);
    let (answer, child) = mpsc::channel();
    let _ = SPAWNER.send((command, answer));
    child.recv().map_err(io::Error::other)?
}

/// The `is_overdue` of a wait that is no step, and so has a fixed limit.
pub(crate) fn deadline(limit: Duration) -> impl FnMut() -> bool {
    let started = Instant::now();
    move || started.elapsed() > limit
}

/// An exit code, or minus a signal, as the end of "the process ...".
pub(crate) fn describe_exit(code: i32) -> String {
    let name = match code.checked_neg() {
        Some(libc::SIGSEGV) => "SIGSEGV".into(),
        Some(libc::SIGABRT) => "SIGABRT".into(),
        Some(libc::SIGBUS) => "SIGBUS".into(),
        Some(libc::SIGKILL) => "SIGKILL".into(),
        Some(signal @ 1..) => format!("signal {signal}"),
        _ => return format!("exited with {code}"),
    };
    format!("was killed by {name}")
}

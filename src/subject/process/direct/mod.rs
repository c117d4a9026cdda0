//! The adapter process for a [`Subject`] that calls the driver itself, through cudarc or C.
//!
//! Each case is a fork, so the subject's statics and the driver start afresh.

mod case;
mod driver_state;

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::Serialize;

use super::protocol::{Hello, OperationLine, Reply, Request, VERSION, Verb};
use crate::subject::{self, Subject};
use driver_state::Driver;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Starts a fresh instance of the subject.
pub(crate) type Start = Arc<dyn Fn() -> subject::Result<Box<dyn Subject>> + Send + Sync>;

/// A `Subject` says that it lacks one of these only when it is asked.
pub(crate) const ALL_ABILITIES: &[&str] = &[
    "init",
    "use device",
    "with device",
    "push device",
    "make stream",
    "adopt stream",
    "default stream",
    "per-thread stream",
    "use stream",
    "with stream",
    "push stream",
    "current device",
    "current stream",
    "device count",
    "work",
    "work on",
];

const DEFAULT_CASES: u64 = 1_000;

/// Serves ctxcheck on standard input, and then ends the process.
pub(crate) fn serve(library: &str, abilities: &[&str], start: &Start) -> ! {
    let serve = || -> Result {
        let channel = &UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let driver = &Driver::load()?;
        // Starting the subject may start the driver, which no fork could then use.
        match in_child(|| send(channel, &hello(library, abilities, start, driver)))? {
            0 => {}
            code => return Err(format!("starting it ended its process with {code}").into()),
        }
        // ctxcheck waits for each answer, so no line of a case is read ahead here.
        for line in BufReader::new(channel).lines() {
            if serde_json::from_str::<Request>(&line?)?.verb == Verb::Begin {
                let exited = Some(in_child(|| case::serve(channel, driver, start))?);
                send(
                    channel,
                    &Reply {
                        exited,
                        ..Reply::default()
                    },
                )?;
            }
        }
        Ok(())
    };
    exit_with(serve)
}

fn hello(library: &str, abilities: &[&str], start: &Start, driver: &Driver) -> Hello {
    let mut hello = Hello {
        protocol: VERSION,
        library: library.into(),
        forks: true,
        guards: true,
        mock: driver.cuda.is_mock(),
        cases: Some(DEFAULT_CASES),
        ..Hello::default()
    };
    let extras = ["green context", "fail"]
        .into_iter()
        .chain(driver.can_overlap().then_some("overlap"));
    hello.abilities = abilities
        .iter()
        .copied()
        .chain(extras)
        .map(Into::into)
        .collect();
    match start() {
        Ok(subject) => {
            hello.contract = subject.contract().names();
            let operations = subject.operations().into_iter().map(|it| OperationLine {
                name: it.name,
                takes: it.takes,
                makes: it.makes,
                needs_context: it.needs_context,
                on_current_stream: it.on_current_stream,
            });
            hello.operations = operations.collect();
            std::mem::forget(subject);
        }
        Err(error) => hello.error = Some(error.to_string()),
    }
    hello
}

/// Gives the child's exit code, or minus the signal that ended it.
fn in_child(body: impl FnOnce() -> Result) -> Result<i32> {
    // SAFETY: the only other thread is the test harness's, which waits for this one and holds no lock.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error().into()),
        0 => {
            #[cfg(target_os = "linux")]
            // SAFETY: it takes only numbers.
            unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)
            };
            exit_with(body)
        }
        child => {
            let mut status = 0;
            // SAFETY: the pointer is to a live local.
            unsafe { libc::waitpid(child, &mut status, 0) };
            Ok(match libc::WIFSIGNALED(status) {
                true => -libc::WTERMSIG(status),
                false => libc::WEXITSTATUS(status),
            })
        }
    }
}

/// Objects are not dropped: no thread under test is left to be disturbed by it.
fn exit_with(body: impl FnOnce() -> Result) -> ! {
    let code = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            eprintln!("{error}");
            1
        }
        Err(_) => 101,
    };
    // SAFETY: it takes a number, and does not return.
    unsafe { libc::_exit(code) }
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result {
    Ok(channel.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

//! Starting the running test again, as the mock can only get into a process when that starts.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, thread};

const VARIABLE: &str = "CTXCHECK_TEST_PART";
/// A new process goes through the earlier parts to reach its own, so each doubles the time.
const MOST_PARTS: u32 = 4;

thread_local!(static PARTS: Cell<u32> = const { Cell::new(0) });

/// A part of the running test that needs a process of its own.
#[derive(Clone, Debug)]
pub(crate) struct OwnTest {
    /// The test harness names each test's thread after it.
    thread: Option<String>,
    part: u32,
}

impl OwnTest {
    pub(crate) fn next_part() -> Self {
        Self {
            thread: thread::current().name().map(Into::into),
            part: PARTS.replace(PARTS.get() + 1),
        }
    }

    /// Whether this process was started for this part.
    pub(crate) fn is_this_process(&self) -> bool {
        env::var(VARIABLE).is_ok_and(|it| it == self.variable().1)
    }

    pub(crate) fn variable(&self) -> (&'static str, String) {
        (VARIABLE, format!("{} of {}", self.part, self.name()))
    }

    pub(crate) fn name(&self) -> &str {
        self.thread.as_deref().unwrap_or_default()
    }

    pub(crate) fn command(&self) -> Result<(PathBuf, Vec<OsString>), String> {
        if self.part >= MOST_PARTS {
            return Err(format!(
                "a test can go on the mock {MOST_PARTS} times at most: split it"
            ));
        }
        let arguments = match self.name() {
            "" => return Err("the mock must be asked for on the test's own thread".into()),
            // A doctest or an example.
            "main" => env::args_os().skip(1).collect(),
            test => [test, "--exact", "--include-ignored", "--nocapture"]
                .map(Into::into)
                .into(),
        };
        let program = env::current_exe();
        Ok((
            program.map_err(|error| format!("cannot find the test's program: {error}"))?,
            arguments,
        ))
    }
}

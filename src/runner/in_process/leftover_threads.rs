//! Threads that outlast their program. None can be stopped in this process.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::runner::error::Error;

/// How long the subject's own threads get to clean up after it has been dropped.
const CLEAN_UP_TIME: Duration = Duration::from_secs(2);
const CLEAN_UP_POLL_INTERVAL: Duration = Duration::from_micros(250);
/// The threads of programs that hung pile up.
const MOST_HANGS: u32 = 64;

#[derive(Default)]
pub(super) struct LeftoverThreads {
    hangs: AtomicU32,
    /// The subject has once failed to clean up in time, so what it leaves is a real leak.
    never_cleans_up: AtomicBool,
}

impl LeftoverThreads {
    pub(super) fn note_hang(&self) {
        self.hangs.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn allow_another_program(&self) -> Result<(), Error> {
        match self.hangs.load(Ordering::Relaxed) {
            ..MOST_HANGS => Ok(()),
            _ => Err(Error(format!("the subject has hung {MOST_HANGS} times"))),
        }
    }

    pub(super) fn wait_while(&self, may_clean_up: impl Fn() -> bool) {
        let started = Instant::now();
        while !self.never_cleans_up.load(Ordering::Relaxed) && may_clean_up() {
            std::thread::sleep(CLEAN_UP_POLL_INTERVAL);
            let is_late = started.elapsed() > CLEAN_UP_TIME;
            self.never_cleans_up.fetch_or(is_late, Ordering::Relaxed);
        }
    }
}

//! How long the subject is waited for. A fault that costs a wait must not cost it in every program.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use super::lent::Loan;
use crate::runner::Error;
use crate::sync::lock;

/// How long the subject's own threads get to clear up after it has been dropped.
const LONGEST_CLEARING: Duration = Duration::from_secs(2);
/// A step is looked at this many times before it counts as hung.
const GLANCES: u32 = 20;
/// The threads of a program that hung cannot be stopped, so they pile up.
const MOST_HANGS: u32 = 64;

pub(super) struct Patience {
    timeout: Duration,
    /// The operations that have outlasted the whole timeout. From then on they get one glance.
    hanging: Mutex<BTreeSet<String>>,
    hangs: AtomicU32,
    /// The subject has once kept its driver for good, so what it owes is a real leak.
    never_lets_go: AtomicBool,
}

impl Patience {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            hanging: Mutex::default(),
            hangs: AtomicU32::new(0),
            never_lets_go: AtomicBool::new(false),
        }
    }

    pub(super) fn glance(&self) -> Duration {
        self.timeout / GLANCES
    }

    /// Whether to give up on an operation that has made no headway for so many glances.
    pub(super) fn gives_up(&self, operation: String, glances: u32) -> bool {
        let mut hanging = lock(&self.hanging);
        let has_hung = glances >= GLANCES || hanging.contains(&operation);
        if has_hung {
            hanging.insert(operation);
            self.hangs.fetch_add(1, Ordering::Relaxed);
        }
        has_hung
    }

    pub(super) fn allows_another_program(&self) -> Result<(), Error> {
        match self.hangs.load(Ordering::Relaxed) {
            ..MOST_HANGS => Ok(()),
            _ => Err(Error(format!("the subject has hung {MOST_HANGS} times"))),
        }
    }

    pub(super) fn await_return(&self, loan: &Loan) {
        if !self.never_lets_go.load(Ordering::Relaxed) && !loan.ends_within(LONGEST_CLEARING) {
            self.never_lets_go.store(true, Ordering::Relaxed);
        }
    }
}

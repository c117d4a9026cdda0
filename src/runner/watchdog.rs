//! When a step counts as hung, wherever the subject runs.
//!
//! A step gets the whole timeout. An operation that has once outlasted it gets much less, or a bug
//! that hangs would cost the timeout in every program and in every attempt at shrinking.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use crate::subject::process::POLL_INTERVAL;
use crate::sync::lock;

/// The least that an operation which is known to hang is waited for.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Watchdog {
    timeout: Duration,
    /// The operations that have outlasted the whole timeout.
    hanging: Mutex<BTreeSet<String>>,
}

/// Times the steps of one program. It counts polls, so time spent suspended is no hang.
#[derive(Default)]
pub(super) struct StepTimer {
    polls: u32,
    slowest: Duration,
}

impl StepTimer {
    pub(super) fn next_step(&mut self) {
        self.slowest = self.slowest.max(self.waited());
        self.polls = 0;
    }

    /// The step may have begun just before its first poll.
    fn waited(&self) -> Duration {
        POLL_INTERVAL * self.polls.saturating_sub(1)
    }
}

impl Watchdog {
    pub(super) fn new(timeout: Duration) -> Self {
        let hanging = Mutex::default();
        Self { timeout, hanging }
    }

    /// Says whether to give up on a step. Call it after each [`POLL_INTERVAL`] of waiting.
    pub(super) fn poll(&self, timer: &mut StepTimer, operation: String) -> bool {
        timer.polls = timer.polls.saturating_add(1);
        let mut hanging = lock(&self.hanging);
        let mut limit = self.timeout;
        if hanging.contains(&operation) {
            // A machine that is slow at other steps gets longer.
            limit = limit.min(SHORTEST_WAIT.max(limit / 10) + 10 * timer.slowest);
        }
        let has_hung = timer.waited() >= limit;
        if has_hung {
            hanging.insert(operation);
        }
        has_hung
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_operation_that_has_hung_gets_less_than_the_timeout() {
        let watchdog = Watchdog::new(Duration::from_secs(20));
        let seconds_to_give_up = |timer: &mut StepTimer, operation: &str| {
            while !watchdog.poll(timer, operation.into()) {}
            timer.waited().as_secs()
        };
        let operations = ["init", "init", "use"];
        let waits = operations.map(|it| seconds_to_give_up(&mut StepTimer::default(), it));
        assert_eq!(waits, [20, 2, 20]);

        let mut on_a_slow_machine = StepTimer::default();
        while on_a_slow_machine.waited() < Duration::from_secs(1) {
            assert!(!watchdog.poll(&mut on_a_slow_machine, "look".into()));
        }
        on_a_slow_machine.next_step();
        assert_eq!(seconds_to_give_up(&mut on_a_slow_machine, "init"), 12);
    }
}

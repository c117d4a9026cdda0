//! Answers polls as a busy GPU may.
//!
//! Work here is over when its call returns. If every poll said so, each would count as a wait, and
//! one that a library makes in passing would hide a race.

use std::time::{Duration, Instant};

use crate::Model;
use crate::queue::{After, OpId};

/// After this long with no new work, all work is done.
const PAUSE: Duration = Duration::from_millis(100);
/// The same if the process slept that long. Its own speed, or the machine's load, must not decide.
const SLEEP: Duration = Duration::from_millis(4);
/// Asking for the usage takes a system call, so an answer stands for this long.
const USAGE_HOLDS: Duration = Duration::from_micros(500);
/// A loop that does not sleep ends at this poll. An allocator may poll several times in a row.
const POLLS_IN_A_ROW: u32 = 16;
/// A loop that also queues work ends at this one.
const POLLS_IN_ALL: u32 = 100;

/// The polls of one stream or event since the last that succeeded.
#[derive(Default)]
pub(crate) struct Polls {
    all: u32,
    in_a_row: u32,
    /// The latest work at the latest of them.
    after: u64,
}

/// What the process has had of the CPU so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// For all of its threads.
    pub time: Duration,
    /// How often a thread has given the CPU up.
    pub sleeps: u64,
}

pub(crate) struct SlowGpu {
    usage: fn() -> Usage,
    latest_work: OpId,
    /// About when that was, and the usage then.
    busy_at: (Instant, Usage),
    /// All up to this is done.
    finished: OpId,
}

impl SlowGpu {
    pub fn new(usage: fn() -> Usage) -> Self {
        Self {
            usage,
            latest_work: OpId::NONE,
            busy_at: (Instant::now(), usage()),
            finished: OpId::NONE,
        }
    }

    fn has_paused(&self, passed: Duration) -> bool {
        let has_slept = || {
            let (before, now) = (self.busy_at.1, (self.usage)());
            now.sleeps > before.sleeps && passed >= now.time.saturating_sub(before.time) + SLEEP
        };
        passed >= PAUSE || passed >= SLEEP && has_slept()
    }

    fn be_busy(&mut self, now: Instant) {
        if now - self.busy_at.0 >= USAGE_HOLDS {
            self.busy_at = (now, (self.usage)());
        }
    }
}

impl Model {
    /// A copy, a fill or a launch is about to be queued.
    pub(crate) fn note_new_work(&mut self) {
        let latest = self.latest_op();
        if let Some(gpu) = &mut self.slow_gpu {
            let now = Instant::now();
            if gpu.has_paused(now - gpu.busy_at.0) {
                gpu.finished = latest;
            }
            gpu.latest_work = latest;
            gpu.be_busy(now);
        }
    }

    /// The CPU has been standing in for the GPU until now, which was no pause.
    pub(crate) fn note_computed(&mut self) {
        if let Some(gpu) = &mut self.slow_gpu {
            gpu.be_busy(Instant::now());
        }
    }

    /// The host may have learnt in a way that is not seen that all work so far is done.
    pub(crate) fn finish_slow_work(&mut self) {
        let latest = self.latest_op();
        if let Some(gpu) = &mut self.slow_gpu {
            gpu.finished = latest;
        }
    }

    /// Counts a poll of the first of `awaited`, and says whether it finds them all done.
    pub(crate) fn poll(&mut self, awaited: &[After], has_run: bool) -> bool {
        let Some(gpu) = &self.slow_gpu else {
            return has_run;
        };
        let is_known = awaited.iter().all(|it| self.latest_of(*it) <= gpu.finished)
            || !self.may_be_busy(awaited)
            || gpu.has_paused(gpu.busy_at.0.elapsed());
        let after = gpu.latest_work.0;
        let polls = match awaited[0] {
            After::Stream(stream) => &mut self.streams[stream].polls,
            After::Event(event) => &mut self.events[event].polls,
            After::Launch(_) | After::Op(_) | After::Saved(_) => return has_run,
        };
        *polls = Polls {
            all: polls.all.saturating_add(1),
            in_a_row: if polls.after == after {
                polls.in_a_row.saturating_add(1)
            } else {
                1
            },
            after,
        };
        let is_due = polls.in_a_row >= POLLS_IN_A_ROW || polls.all >= POLLS_IN_ALL;
        let is_done = has_run && (is_known || is_due);
        if is_done {
            *polls = Polls::default();
        }
        is_done
    }
}

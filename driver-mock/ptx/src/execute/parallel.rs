//! Starts blocks, on all cores if there is enough to do, and runs each until it needs its turn.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use super::block::{Block, Pause, Worker};
use super::footprint::Footprints;
use super::global::Global;
use super::{Grid, LANES, float_mode};
use crate::compile::Program;
use crate::fault::{Fault, FaultKind};

/// Threads are worth starting for this many operations, which take about a millisecond.
const PARALLEL_STEPS: u64 = 200_000;
/// The blocks that wait for their turn hold about this much memory at most.
const WAITING_BYTES: u64 = 32 << 20;
/// This many blocks run alone first, to learn what a block costs and whether neighbours race.
const PROBES: u64 = 2;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

type Started = Result<Block, Box<Fault>>;
type Code<'a> = (&'a Grid, &'a Program);

pub(super) struct Queue {
    next: u64,
    end: u64,
    /// In order.
    started: VecDeque<Started>,
    probes: Vec<Footprints>,
    /// The most operations that a probe ran before it finished or needed its turn.
    steps: u64,
    probes_race: bool,
    probes_wait: bool,
}

impl Queue {
    pub fn new(blocks: u64) -> Self {
        Self {
            next: 0,
            end: blocks,
            started: VecDeque::new(),
            probes: Vec::new(),
            steps: 0,
            probes_race: false,
            probes_wait: false,
        }
    }

    /// The next block that needs its turn. Those that never do are finished on the way.
    pub fn next(
        &mut self,
        code: Code<'_>,
        worker: &mut Worker,
        footprints: &mut Footprints,
        deadline: Option<Instant>,
    ) -> Result<Option<Block>, Box<Fault>> {
        while self.started.is_empty() && self.next < self.end {
            let left = self.end - self.next;
            let may_wait = (WAITING_BYTES / block_bytes(code)).max(*CORES as u64);
            let batch = if self.probes_wait {
                left.min(may_wait)
            } else {
                left
            };
            if self.next < PROBES && self.end > PROBES + 1 {
                self.probe(code, worker, footprints, deadline);
            } else if *CORES > 1
                && batch > 1
                && !self.probes_race
                && batch.saturating_mul(self.steps) >= PARALLEL_STEPS
            {
                self.start_in_parallel(code, worker, footprints, may_wait, deadline);
            } else {
                self.started
                    .extend(start(code, worker, self.next, deadline).0);
                self.next += 1;
            }
        }
        self.started.pop_front().transpose()
    }

    fn probe(
        &mut self,
        code: Code<'_>,
        worker: &mut Worker,
        footprints: &mut Footprints,
        deadline: Option<Instant>,
    ) {
        worker.global.drain_into(footprints);
        let (started, steps) = start(code, worker, self.next, deadline);
        self.next += 1;
        self.steps = self.steps.max(steps);
        self.probes_wait |= started.is_some();
        self.started.extend(started);
        if self.end.saturating_mul(self.steps) >= PARALLEL_STEPS {
            let mut own = Footprints::default();
            worker.global.drain_into(&mut own);
            self.probes_race |= self.probes.iter().any(|other| other.conflicts_with(&own));
            footprints.merge(own.clone());
            self.probes.push(own);
        }
    }

    fn start_in_parallel(
        &mut self,
        code: Code<'_>,
        worker: &mut Worker,
        footprints: &mut Footprints,
        may_wait: u64,
        deadline: Option<Instant>,
    ) {
        let cores = (*CORES as u64).min(self.end - self.next);
        // Neighbouring blocks touch neighbouring bytes, so a core takes several at once.
        let chunk = (PARALLEL_STEPS / 8 / self.steps).min((self.end - self.next) / cores / 4);
        let (chunk, end) = (chunk.min(may_wait / cores).max(1), self.end);
        let (next, waiting) = (AtomicU64::new(self.next), AtomicU64::new(0));
        let work = |worker: &mut Worker| {
            let mut started = Vec::new();
            while waiting.load(Relaxed) < may_wait {
                let first = next.fetch_add(chunk, Relaxed);
                if first >= end {
                    break;
                }
                for index in first..end.min(first + chunk) {
                    if let (Some(block), _) = start(code, worker, index, deadline) {
                        waiting.fetch_add(if block.is_ok() { 1 } else { may_wait }, Relaxed);
                        started.push((index, block));
                    }
                }
            }
            started
        };
        let mut started = thread::scope(|scope| {
            let share = worker.spare.len() / cores as usize;
            let spawn = |_| {
                let mut helper = Worker {
                    global: Global::default(),
                    spare: worker.spare.split_off(worker.spare.len() - share),
                };
                let builder = thread::Builder::new().name("ctxcheck kernel".into());
                // If no thread can be had, this one does the work.
                (builder.spawn_scoped(scope, move || {
                    let _mode = float_mode::Default::enter();
                    (work(&mut helper), helper)
                }))
                .ok()
            };
            let helpers: Vec<_> = (1..cores).filter_map(spawn).collect();
            let mut started = work(worker);
            for helper in helpers {
                let joined = helper.join();
                let (own, mut helper) = joined.unwrap_or_else(|it| std::panic::resume_unwind(it));
                started.extend(own);
                helper.global.drain_into(footprints);
                worker.spare.append(&mut helper.spare);
            }
            started
        });
        started.sort_unstable_by_key(|(index, _)| *index);
        self.started.extend(started.into_iter().map(|it| it.1));
        self.next = next.into_inner().min(end);
    }
}

/// Gives the block unless it has finished, and how many operations it ran.
fn start(
    code: Code<'_>,
    worker: &mut Worker,
    index: u64,
    deadline: Option<Instant>,
) -> (Option<Started>, u64) {
    let mut block = Block::new(code.0, index);
    if index % 256 == 255 && deadline.is_some_and(|it| Instant::now() > it) {
        return (
            Some(Err(block.stuck(code.0, code.1, FaultKind::Timeout))),
            0,
        );
    }
    let (pause, steps) = (block.run(code, worker, deadline), block.state.steps);
    match pause {
        Ok(Pause::Finished) => (None, steps),
        pause => (Some(pause.map(|_| block)), steps),
    }
}

fn block_bytes((grid, program): Code<'_>) -> u64 {
    let words = u64::from(program.rows.count) + program.functions[0].frame_bytes / 4 + 1;
    grid.shared_bytes + 4 * words * grid.threads.next_multiple_of(LANES) as u64
}

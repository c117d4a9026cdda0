//! Runs a block: its warps take turns, and wait for each other at barriers.

use std::time::Instant;

use super::global::Global;
use super::special::position;
use super::warp::{Groups, Turn, WarpState};
use super::{Context, Grid, LANES, Row, lanes, window};
use crate::compile::Program;
use crate::fault::{Fault, FaultKind};

/// Sixteen that a program can name, and the cluster's.
pub(crate) const BARRIERS: usize = 17;

/// A block is idle after this many rounds in which its warps only spun or waited.
const IDLE_ROUNDS: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Barrier {
    /// How many warps it waits for, if not all.
    pub expected: Option<u32>,
    pub votes: (u32, u32),
    arrived: u32,
}

#[derive(Default)]
pub(crate) struct BlockState {
    /// Words, for their alignment.
    pub shared: Vec<u64>,
    pub barriers: [Barrier; BARRIERS],
    pub clock: u64,
    /// Whether all earlier blocks have finished, or spin.
    pub has_turn: bool,
    pub has_polled: bool,
    /// Whether a loop that polls has also changed global memory.
    pub has_written: bool,
    /// Whether a warp has let another go on, in a way that the scheduler cannot see.
    pub has_signalled: bool,
    /// How many operations have run.
    pub steps: u64,
    pub raised: Option<(usize, FaultKind)>,
}

#[derive(Default)]
pub(super) struct Warp {
    rows: Vec<Row>,
    /// The block whose constants the rows hold.
    block: Option<u64>,
    state: WarpState,
    groups: Groups,
}

enum Phase {
    Unstarted,
    Running(Box<Warp>),
    AtBarrier(u32, Box<Warp>),
    Finished,
}

/// What one thread of the host needs to run blocks.
pub(super) struct Worker {
    pub global: Global,
    /// Warps that have finished, whose constants are still in place.
    #[expect(clippy::vec_box, reason = "they move in and out of blocks")]
    pub spare: Vec<Box<Warp>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Finished,
    /// It needs its turn.
    Order,
    /// It waits for memory that another block, or someone else, must change.
    Idle,
}

pub(super) struct Block {
    pub index: u64,
    position: [u32; 3],
    pub state: BlockState,
    warps: Vec<Phase>,
    live: u32,
    /// A bit for each.
    barriers_used: u32,
}

impl Block {
    pub fn new(grid: &Grid, index: u64) -> Self {
        let warps = grid.threads.div_ceil(LANES);
        Self {
            index,
            position: position(index, grid.launch.grid),
            state: BlockState {
                shared: vec![
                    0;
                    (window::SHARED_START - grid.shared_start + grid.shared_bytes).div_ceil(8)
                        as usize
                ],
                ..BlockState::default()
            },
            warps: (0..warps).map(|_| Phase::Unstarted).collect(),
            live: warps as u32,
            barriers_used: 0,
        }
    }

    pub fn run(
        &mut self,
        (grid, program): (&Grid, &Program),
        worker: &mut Worker,
        deadline: Option<Instant>,
    ) -> Result<Pause, Box<Fault>> {
        let (mut idle, mut next_look) = (0, self.state.steps);
        while idle < IDLE_ROUNDS || !self.state.has_turn {
            let (mut has_run, mut has_spun, mut has_worked) = (false, false, false);
            for index in 0..self.warps.len() {
                let mut warp = match std::mem::replace(&mut self.warps[index], Phase::Finished) {
                    Phase::Unstarted => self.start((grid, program), worker, index),
                    Phase::Running(warp) => warp,
                    waiting => {
                        self.warps[index] = waiting;
                        continue;
                    }
                };
                let mut context = Context {
                    rows: &mut warp.rows,
                    mask: 0,
                    frame: 0,
                    warp: &mut warp.state,
                    block: &mut self.state,
                    global: &mut worker.global,
                    grid,
                };
                let turn = warp.groups.run(&mut context, program);
                self.warps[index] = match turn {
                    Turn::Finished => {
                        worker.spare.push(warp);
                        Phase::Finished
                    }
                    Turn::AtBarrier(barrier) => Phase::AtBarrier(barrier, warp),
                    _ => Phase::Running(warp),
                };
                match turn {
                    Turn::Finished => {
                        self.live -= 1;
                        if self.live == 0 {
                            return Ok(Pause::Finished);
                        }
                        lanes(self.barriers_used)
                            .for_each(|it| self.release_if_complete(it as u32));
                    }
                    Turn::AtBarrier(barrier) | Turn::Arrived(barrier) => {
                        self.state.barriers[barrier as usize].arrived += 1;
                        self.barriers_used |= 1 << barrier;
                        self.release_if_complete(barrier);
                    }
                    Turn::Busy | Turn::Spinning => {}
                    Turn::Order => return Ok(Pause::Order),
                    Turn::Deadlock => return Err(self.stuck(grid, program, FaultKind::Deadlock)),
                    Turn::Fault(pc) => {
                        let (lane, kind) = self.state.raised.take().expect("it was raised");
                        return Err(self.fault(grid, program, (index, lane, pc), kind));
                    }
                }
                has_run = true;
                has_spun |= turn == Turn::Spinning;
                has_worked |= matches!(turn, Turn::Finished | Turn::Busy);
            }
            if !has_run {
                return Err(self.stuck(grid, program, FaultKind::Deadlock));
            }
            has_worked |= std::mem::take(&mut self.state.has_signalled);
            // A loop with a barrier in it ends its turn there, before it is seen to spin.
            idle = if has_worked {
                0
            } else {
                idle + u32::from(has_spun)
            };
            if self.state.steps >= next_look + 4096 {
                next_look = self.state.steps;
                if deadline.is_some_and(|it| Instant::now() > it) {
                    return Err(self.stuck(grid, program, FaultKind::Timeout));
                }
            }
        }
        Ok(Pause::Idle)
    }

    fn start(
        &self,
        (grid, program): (&Grid, &Program),
        worker: &mut Worker,
        index: usize,
    ) -> Box<Warp> {
        let mut warp = worker.spare.pop().unwrap_or_else(|| {
            Box::new(Warp {
                rows: grid.initial.rows(program.rows.count as usize),
                ..Warp::default()
            })
        });
        // What a register holds before it is written must not depend on which warp ran before.
        for row in &program.undefined {
            warp.rows[*row as usize] = Row::ZERO;
        }
        if warp.block.replace(self.index) != Some(self.index) {
            (grid.initial).start_block(&mut warp.rows, self.index, self.position);
        }
        grid.initial.start_warp(&mut warp.rows, index);
        let (state, threads) = (&mut warp.state, grid.threads - index * LANES);
        state.local.clear();
        state.stack = None;
        (state.local).resize(program.functions[0].frame_bytes as usize / 4, Row::ZERO);
        (state.index, state.polls, state.has_written) = (index, 0, false);
        state.live = u32::MAX >> LANES.saturating_sub(threads);
        state.is_new = true;
        warp
    }

    #[inline]
    fn release_if_complete(&mut self, index: u32) {
        let barrier = &mut self.state.barriers[index as usize];
        if barrier.arrived == 0 || barrier.arrived < barrier.expected.unwrap_or(self.live) {
            return;
        }
        let votes = std::mem::take(barrier).votes;
        for phase in &mut self.warps {
            *phase = match std::mem::replace(phase, Phase::Finished) {
                Phase::AtBarrier(at, mut warp) if at == index => {
                    warp.groups.leave_barrier();
                    warp.state.votes = votes;
                    Phase::Running(warp)
                }
                other => other,
            };
        }
    }

    /// A fault of the whole block, blamed on a thread that has not finished.
    pub fn stuck(&self, grid: &Grid, program: &Program, kind: FaultKind) -> Box<Fault> {
        let threads = self.warps.iter().enumerate().filter_map(|(index, phase)| {
            let (Phase::Running(warp) | Phase::AtBarrier(_, warp)) = phase else {
                return None;
            };
            let (lane, pc) = warp.groups.hindmost()?;
            Some((matches!(phase, Phase::AtBarrier(..)), (index, lane, pc)))
        });
        let (_, thread) = threads.min().unwrap_or_default();
        self.fault(grid, program, thread, kind)
    }

    fn fault(
        &self,
        grid: &Grid,
        program: &Program,
        (warp, lane, pc): (usize, usize, u32),
        kind: FaultKind,
    ) -> Box<Fault> {
        Box::new(Fault {
            kind,
            block: self.position,
            thread: position((warp * LANES + lane) as u64, grid.launch.block),
            location: program.location_at(pc).cloned(),
            function: program.function_at(pc).name.clone(),
        })
    }
}

//! Runs a kernel's grid.
//!
//! Blocks run on all cores, but each only up to the first thing whose order another block could see:
//! an atomic, a poll, a `printf` or a fault. From there on they run one at a time, in order. So a
//! kernel whose blocks do not race gives the same result on every run.

mod block;
mod call;
mod context;
mod float_mode;
mod footprint;
mod global;
mod memory;
mod parallel;
mod row;
mod special;
mod transfer;
mod warp;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use block::BARRIERS;
pub(crate) use context::{Context, Outcome, Stop};
pub use footprint::{Access, AccessKind};
pub(crate) use memory::{Address, Place, Purpose, window};
pub(crate) use row::{LANES, Row, lanes, mask_of};
pub(crate) use special::Special;
pub(crate) use transfer::Transfer;
pub(crate) use warp::Exchange;

use self::block::{Block, Pause, Worker};
use self::footprint::Footprints;
use self::global::Global;
use self::parallel::Queue;
use self::special::Initial;
use crate::compile::{Constant, Program};
use crate::device::{Device, Region};
use crate::fault::{Fault, FaultKind};
use crate::kernel::Kernel;

/// No GPU has more for a block.
const MAX_SHARED_BYTES: u64 = 256 << 10;
/// `run` leaves blocks that only spin after this many operations. A loop that also writes may be
/// getting somewhere, so its operations count for less.
const SPINNING_STEPS: u64 = 1 << 20;
const WEIGHT_WITHOUT_WRITES: u64 = 256;

/// What a kernel is launched with.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The parameters, packed as [`Kernel::parameters`] says.
    pub parameters: Vec<u8>,
    /// The address of each of [`Module::variables`](crate::Module::variables).
    pub variables: Vec<u64>,
    /// How many blocks the device holds at once. A later one starts only when another has finished.
    pub resident_blocks: u64,
    /// Whether the grid may synchronize as a whole.
    pub is_cooperative: bool,
    /// `%gridid`. The clock of a launch with a higher one is later.
    pub id: u64,
}

impl Launch {
    /// A launch with no dynamic shared memory and no variables.
    pub fn new(grid: [u32; 3], block: [u32; 3], parameters: Vec<u8>) -> Self {
        Self {
            grid,
            block,
            shared_bytes: 0,
            parameters,
            variables: Vec::new(),
            resident_blocks: 1024,
            is_cooperative: false,
            id: 1,
        }
    }
}

/// How far a kernel got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every thread has exited.
    Finished,
    /// Every resident thread spins on memory that someone else must change, or waits for one that does.
    Waiting,
}

/// What all blocks share.
pub(crate) struct Grid {
    pub launch: Launch,
    pub device: Arc<dyn Device>,
    /// In a block.
    pub threads: usize,
    /// Static and dynamic.
    pub shared_bytes: u64,
    /// The lowest shared address that the kernel may use.
    pub shared_start: u64,
    /// What the driver gives a cooperative launch for its barrier.
    workspace: Option<Region>,
    initial: Initial,
}

/// A launch in progress.
pub struct Execution {
    kernel: Arc<Kernel>,
    grid: Grid,
    queue: Queue,
    /// The blocks that have had their turn, and spin.
    resident: VecDeque<Block>,
    footprints: Footprints,
    failure: Option<Fault>,
}

impl std::fmt::Debug for Execution {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("Execution")
            .field(&self.kernel)
            .finish()
    }
}

impl Execution {
    /// Runs nothing yet. The first launch of a kernel decodes it.
    pub fn new(kernel: Arc<Kernel>, mut launch: Launch, device: Arc<dyn Device>) -> Self {
        let product = |size: [u32; 3]| {
            size.iter()
                .fold(1_u64, |all, it| all.saturating_mul((*it).into()))
        };
        let (threads, blocks) = (product(launch.block), product(launch.grid));
        (launch.parameters).resize(kernel.parameters.last().map_or(0, |it| it.end), 0);
        let program = kernel.program();
        let dynamic = u64::from(launch.shared_bytes);
        let mut grid = Grid {
            threads: threads as usize,
            shared_bytes: match program {
                Ok(program) if dynamic > 0 => program.dynamic_shared + dynamic,
                _ => kernel.shared_bytes,
            },
            shared_start: window::SHARED_START,
            workspace: (launch.is_cooperative).then(|| Region::zeroed(window::WORKSPACE, 64)),
            initial: Initial::default(),
            launch,
            device,
        };
        let is_clustered = kernel.cluster.is_some_and(|it| it != [1; 3]);
        let refusal = match program {
            Err(error) => Some(error.to_string()),
            _ if !(1..=1024).contains(&threads) => Some(format!("a block of {threads} threads")),
            _ if grid.shared_bytes > MAX_SHARED_BYTES => Some("so much shared memory".into()),
            _ if is_clustered => Some("a cluster of several blocks".into()),
            Ok(program) => {
                if (program.rows.constants)
                    .contains_key(&Constant::Special(Special::ReservedShared))
                {
                    grid.shared_start = window::SHARED_RESERVED;
                }
                let constants = program.rows.constants.iter();
                grid.initial = Initial::of(&grid, constants.map(|(it, row)| (*it, *row)));
                None
            }
        };
        Self {
            failure: refusal.map(|why| Fault {
                kind: FaultKind::Unsupported(why),
                block: [0; 3],
                thread: [0; 3],
                location: None,
                function: kernel.name.clone(),
            }),
            kernel,
            grid,
            queue: Queue::new(blocks),
            resident: VecDeque::new(),
            footprints: Footprints::default(),
        }
    }

    /// Runs until the kernel ends or waits. After a fault, it gives that fault again.
    #[expect(clippy::result_large_err, reason = "it is returned once for a launch")]
    pub fn run(&mut self, deadline: Option<Instant>) -> Result<Progress, Fault> {
        let kernel = self.kernel.clone();
        let (Ok(program), None) = (kernel.program(), &self.failure) else {
            return Err(self.failure.clone().expect("`new` has said why"));
        };
        let _mode = float_mode::Default::enter();
        let mut worker = Worker {
            global: Global::default(),
            spare: Vec::new(),
        };
        let progress = self.schedule(program, &mut worker, deadline);
        worker.global.drain_into(&mut self.footprints);
        progress.map_err(|fault| self.failure.insert(*fault).clone())
    }

    fn schedule(
        &mut self,
        program: &Program,
        worker: &mut Worker,
        deadline: Option<Instant>,
    ) -> Result<Progress, Box<Fault>> {
        let (code, mut spun, mut rounds) = ((&self.grid, program), 0, 0);
        loop {
            let (before, mut steps, mut has_written) = (self.resident.len(), 0, false);
            for _ in 0..before {
                let mut block = self.resident.pop_front().expect("they were counted");
                if block.run(code, worker, deadline)? == Pause::Idle {
                    has_written |= std::mem::take(&mut block.state.has_written);
                    steps += std::mem::take(&mut block.state.steps);
                    self.resident.push_back(block);
                }
            }
            // Blocks may wait for later ones. Doubling their number keeps the spinning linear.
            let mut has_moved = self.resident.len() < before;
            let room = (2 * self.resident.len() as u64).min(self.grid.launch.resident_blocks);
            while (self.resident.len() as u64) < room.max(1)
                && let Some(mut block) =
                    self.queue
                        .next(code, worker, &mut self.footprints, deadline)?
            {
                (has_moved, block.state.has_turn) = (true, true);
                if block.run(code, worker, deadline)? == Pause::Idle {
                    self.resident.push_back(block);
                }
            }
            let Some(first) = self.resident.front() else {
                return Ok(Progress::Finished);
            };
            if deadline.is_some_and(|it| Instant::now() > it) {
                return Err(first.stuck(&self.grid, program, FaultKind::Timeout));
            }
            spun += steps
                * if has_written {
                    1
                } else {
                    WEIGHT_WITHOUT_WRITES
                };
            rounds += 1;
            if has_moved {
                (spun, rounds) = (0, 0);
            } else if spun >= SPINNING_STEPS && rounds > 2 && (!has_written || rounds > 16) {
                return Ok(Progress::Waiting);
            }
        }
    }

    /// Whether the kernel has a fence, a strong store or the like, with which it could tell the host
    /// that its own accesses are done. A plain `atomicAdd` cannot.
    pub fn may_signal_host(&self) -> bool {
        self.kernel.program().is_ok_and(|it| it.may_signal_host)
    }

    /// The global memory that the kernel has touched so far, by region and kind.
    pub fn into_accesses(self) -> Vec<Access> {
        self.footprints.accesses()
    }
}

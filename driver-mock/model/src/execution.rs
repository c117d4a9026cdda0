//! Runs a kernel outside the model's lock, and is the device that the interpreter sees.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ptx::{AccessKind, Execution, Progress};

use crate::check::{Action, CallSite, Executed, MemoryAccess};
use crate::memory::{Block, Owner, Purpose};
use crate::variable::Declared;
use crate::{Buffer, Context, Device, Launch, Machine, MemoryKind, Model, OpId};

const PRINTF_LIMIT: usize = 1;
pub(crate) const HEAP_LIMIT: usize = 2;
const HEAP_GRANULE: u64 = 16;

/// All that it takes to run a launch. A graph keeps it, even past the kernel's module.
pub(crate) struct KernelLaunch {
    pub name: Arc<str>,
    pub code: Arc<ptx::Kernel>,
    pub launch: Launch,
    pub variables: Arc<Declared>,
    pub resident_blocks: u32,
    pub context: Context,
    /// A primary context keeps its handle when it is reset.
    pub context_id: u64,
    pub device: Device,
}

/// One run of a launch.
#[derive(Clone)]
pub(crate) struct Grid {
    pub op: OpId,
    pub kernel: Arc<KernelLaunch>,
    /// The call that queued it.
    pub call: CallSite,
}

/// A kernel whose turn has come.
pub(crate) struct KernelTask {
    grid: Grid,
    timeout: Option<Duration>,
    running: Option<Running>,
}

struct Running {
    execution: Execution,
    device: Arc<Gpu>,
    deadline: Option<Instant>,
    has_waited: bool,
}

struct Gpu {
    machine: Machine,
    grid: Grid,
    /// Whether the process had no room to map an allocation.
    ran_out: AtomicBool,
}

/// Why a kernel may not touch an allocation.
#[derive(Clone, Copy)]
pub(crate) enum Denial {
    Freed,
    /// With what the device lacks.
    OutOfReach(&'static str),
}

impl KernelTask {
    /// Runs until the kernel ends, or waits for someone else. Says whether it ended.
    pub fn resume(&mut self, machine: &Machine) -> bool {
        let Self {
            grid,
            timeout,
            running,
        } = self;
        let state = running.get_or_insert_with(|| Running::new(machine, grid, *timeout));
        let outcome = state.execution.run(state.deadline);
        if matches!(outcome, Ok(Progress::Waiting)) && machine.lock().failure().is_none() {
            state.has_waited = true;
            return false;
        }
        let state = running.take().expect("it has just run");
        let is_fenced = state.execution.may_signal_host();
        let (mut accesses, mut fetches) = (Vec::new(), Vec::new());
        for ptx::Access { kind, bytes, .. } in state.execution.into_accesses() {
            let action = match kind {
                AccessKind::Read => Action::Read,
                AccessKind::Write => Action::Write,
                AccessKind::Atomic => Action::Atomic,
                AccessKind::Poll | AccessKind::Fetch => Action::Poll,
            };
            let list = if kind == AccessKind::Fetch {
                &mut fetches
            } else {
                &mut accesses
            };
            list.extend(MemoryAccess::of_set(action, bytes));
        }
        let mut model = machine.lock();
        match outcome {
            Err(_) if state.device.ran_out.load(Relaxed) => model.refuse_grid(
                grid,
                "the process has no address space for its memory".into(),
            ),
            Err(fault) => model.kernel_faulted(grid, fault),
            Ok(_) => {}
        }
        let on_host = |action| {
            accesses
                .iter()
                .any(|it| it.action == action && model.is_shared_with_host(it.addresses.start))
        };
        let executed = Executed {
            may_have_waited: state.has_waited || on_host(Action::Poll),
            may_have_signalled_host: on_host(Action::Atomic),
            is_fenced,
            accesses,
            fetches,
        };
        if executed.may_have_waited || executed.may_have_signalled_host {
            model.finish_slow_work();
        }
        for written in executed.accesses.iter().filter(|it| it.action.writes()) {
            model.watch_write(grid.op, None, written);
            model.forget_written_values(written);
        }
        model.note_computed();
        model.kernel_counts.executed += 1;
        model.checker.executed(grid.op.0, executed);
        true
    }
}

impl Running {
    fn new(machine: &Machine, grid: &Grid, timeout: Option<Duration>) -> Self {
        let KernelLaunch {
            code,
            launch,
            variables,
            resident_blocks,
            ..
        } = &*grid.kernel;
        let launch = ptx::Launch {
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            parameters: launch.parameters.clone(),
            variables: variables.addresses.clone(),
            resident_blocks: (*resident_blocks).into(),
            is_cooperative: launch.is_cooperative,
            id: grid.op.0,
        };
        let device = Arc::new(Gpu {
            machine: machine.clone(),
            grid: grid.clone(),
            ran_out: AtomicBool::new(false),
        });
        Self {
            execution: Execution::new(Arc::clone(code), launch, device.clone()),
            device,
            deadline: timeout.and_then(|it| Instant::now().checked_add(it)),
            has_waited: false,
        }
    }
}

impl Gpu {
    /// Acts on the model as part of the call that queued the kernel.
    fn as_launch<R>(&self, act: impl FnOnce(&mut Model) -> R) -> R {
        let mut model = self.machine.lock();
        model.call_mut().clone_from(&self.grid.call);
        act(&mut model)
    }
}

impl ptx::Device for Gpu {
    fn region(&self, address: u64) -> Option<ptx::Region> {
        let (addresses, kind, bytes) = self.machine.lock().lend(&self.grid, address)?;
        let region = bytes.region(addresses.start, addresses.end - addresses.start);
        self.ran_out
            .fetch_or(region.is_none() && !kind.is_on_host(), Relaxed);
        region
    }

    fn print(&self, text: &[u8]) {
        let mut model = self.machine.lock();
        let room = model.limit_for(&self.grid.kernel, PRINTF_LIMIT);
        model.print(text, room.unwrap_or(0) as usize);
    }

    fn malloc(&self, size: u64) -> Option<u64> {
        self.as_launch(|model| model.heap_allocate(&self.grid.kernel, size))
    }

    fn free(&self, address: u64) -> bool {
        self.as_launch(|model| model.heap_free(address))
    }
}

impl Model {
    pub(crate) fn kernel_task(&self, grid: Grid) -> Box<KernelTask> {
        let (timeout, running) = (self.kernel_timeout, None);
        Box::new(KernelTask {
            grid,
            timeout,
            running,
        })
    }

    pub(crate) fn denial(&self, grid: &Grid, block: &Block, address: u64) -> Option<Denial> {
        // Its bytes stay only for the work that was queued before the free.
        if block.freed && !block.temporary && block.freed_after < grid.op {
            return Some(Denial::Freed);
        }
        let lacks = self.lacks_at(
            grid.kernel.context,
            grid.kernel.device,
            &block.allocation,
            address,
        );
        lacks.map(Denial::OutOfReach)
    }

    fn lend(
        &mut self,
        grid: &Grid,
        address: u64,
    ) -> Option<(Range<u64>, MemoryKind, Arc<dyn Buffer>)> {
        let block = self
            .memory
            .block(address)
            .filter(|it| self.denial(grid, it, address).is_none())?;
        let (allocation, bytes) = (block.allocation, Arc::clone(&block.bytes));
        if allocation.kind.is_pinned() {
            // The kernel's stores would pass for the host's.
            self.checker.unwatch(&MemoryAccess::new(
                Action::Write,
                allocation.base,
                allocation.size,
            ));
        }
        let addresses = match allocation.kind {
            MemoryKind::Mapped => self.mapped_around(address, Some(grid.kernel.device))?,
            _ => allocation.range(),
        };
        Some((addresses, allocation.kind, bytes))
    }

    /// None if the kernel's context is gone.
    fn limit_for(&self, kernel: &KernelLaunch, limit: usize) -> Option<u64> {
        let live = self.live(kernel.context).ok();
        live.filter(|it| it.id == kernel.context_id)?.limits[limit]
    }

    /// Each is an allocation of its own, so that its bounds are checked.
    fn heap_allocate(&mut self, kernel: &KernelLaunch, size: u64) -> Option<u64> {
        let (room, size) = (self.limit_for(kernel, HEAP_LIMIT)?, size.max(1));
        let used = *self.live_mut(kernel.context).heap_used.get_or_insert(0);
        let used = used
            .checked_add(size.checked_next_multiple_of(HEAP_GRANULE)?)
            .filter(|it| *it <= room)?;
        let owner = Owner {
            context: Some(kernel.context),
            device: kernel.device,
            purpose: Purpose::Heap,
        };
        let address = self
            .allocate_on_device(owner, MemoryKind::Device, size)
            .ok()?;
        self.live_mut(kernel.context).heap_used = Some(used);
        Some(address)
    }

    fn heap_free(&mut self, address: u64) -> bool {
        let found = self
            .memory
            .block(address)
            .map(|it| (it.allocation, it.freed));
        let Some((memory, is_going)) =
            found.filter(|(it, _)| it.base == address && it.purpose == Purpose::Heap)
        else {
            return false;
        };
        if let Some(context) = memory.context.filter(|_| !is_going) {
            let used = self.live_mut(context).heap_used.get_or_insert(0);
            *used -= memory.size.next_multiple_of(HEAP_GRANULE);
            self.release(address);
        }
        true
    }
}

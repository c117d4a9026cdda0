//! What CUDA does.
//!
//! Each rule is written once, and marked *measured* (on an H100 or H200) or *docs* (read in NVIDIA's
//! documentation). Methods are named after the calls, and return their status codes.
//!
//! [`Model`] holds the rules. It is a plain value that never blocks. [`Machine`] shares one among
//! threads, runs its [`Task`]s and does its waiting.
//!
//! ```
//! use ctxcheck_model::{Config, Device, Machine, Status};
//!
//! let machine = Machine::new(Config::with_devices(2));
//! machine.call(|model, thread| {
//!     model.init(0)?;
//!     assert_eq!(model.stream_create(thread, 0, 0), Err(Status::INVALID_CONTEXT));
//!     let context = model.primary_retain(Device(1))?;
//!     model.context_push(thread, context)?;
//!     assert_eq!(model.context_device(thread), Ok(Device(1)));
//!     Ok::<(), Status>(())
//! })?;
//! # Ok::<(), Status>(())
//! ```
//!
//! Copies and fills move real bytes. Kernels are ordered and checked, and executed if
//! [`Config::executes`] says so.

#![forbid(unsafe_code)]

mod attributes;
mod batch;
mod buffer;
mod call;
mod capture;
pub mod check;
mod checking;
mod context;
mod context_event;
mod device;
mod error_texts;
mod event;
mod execution;
mod extent;
mod failure;
mod function;
mod graph;
mod green;
mod handle;
mod host_access;
mod image;
mod ipc;
mod kernel;
mod launch;
mod lifetimes;
mod link;
mod machine;
mod managed;
mod memory;
mod nvml;
mod occupancy;
mod operator;
mod pending;
mod pointer;
mod polling;
mod pool;
mod quarantine;
mod queue;
mod reach;
pub mod runtime;
mod simulated;
mod sparse;
mod status;
mod stream;
mod stream_memory;
mod task;
#[cfg(test)]
mod tests;
mod transfer;
mod user_object;
mod variable;
mod view;
mod virtual_memory;
mod volume;

use std::collections::{BTreeMap, BTreeSet};

pub use batch::SourceOrder;
pub use buffer::{Buffer, FileName, Memory, Pattern, Protected, Protection};
pub use call::{Api, NullOutput, permit_entry_points_of, permit_in_host_function};
pub use capture::{CaptureMode, CaptureStatus};
pub use checking::KernelCounts;
pub use device::{Config, DeviceSpec};
pub use extent::{Fill, Place, Transfer};
pub use failure::{Message, Refusal};
pub use graph::{NodeParams, UpdateError};
pub use green::SmResource;
pub use handle::{
    Context, Device, Event, Function, Graph, GraphExec, Link, Module, Node, Physical, Pool,
    ResourceDescription, Stream, ThreadId, UserObject,
};
pub use host_access::{HostUse, PossibleFlag};
pub use image::Image;
pub use ipc::IpcHandle;
pub use kernel::Kernel;
pub use launch::Launch;
pub use link::LinkInput;
pub use machine::{Machine, ModelGuard};
pub use managed::Location;
pub use memory::{Allocation, MemoryKind};
pub use nvml::{Nvml, Reading};
pub use operator::{OperatorCall, Readiness};
pub use pending::CallWork;
pub use pointer::AttributeValue;
pub use polling::Usage;
pub use pool::PoolProperties;
pub use queue::{OpId, Wait};
pub use simulated::SimulatedMemory;
pub use sparse::{PAGE_SIZE, Pages, SparseBuffer};
pub use status::{Result, Status};
pub use stream_memory::MemOp;
pub use task::{HostFunction, Task};
pub use virtual_memory::PhysicalProperties;
pub use volume::Volume;

use capture::InCapture;
pub(crate) use handle::Map;
use handle::Table;

use crate::check::{Checker, MemoryAccess};

/// The whole state of one process's driver and runtime.
pub struct Model {
    phase: Phase,
    visible_devices: fn() -> Option<String>,
    devices: Vec<device::DeviceState>,
    threads: Map<ThreadId, ThreadState>,
    contexts: Table<Context, context::ContextState>,
    contexts_with_peers: BTreeSet<Context>,
    stream_handles: Table<Stream, stream::StreamIndex>,
    streams: stream::StreamStates,
    events: Table<Event, event::EventState>,
    /// Events that went with their context.
    orphaned_events: BTreeSet<Event>,
    modules: Table<Module, kernel::ModuleState>,
    functions: Table<Function, kernel::FunctionState>,
    links: Table<Link, link::LinkState>,
    pools: Table<Pool, pool::PoolState>,
    graphs: Table<Graph, graph::GraphState>,
    nodes: Table<Node, graph::NodeState>,
    /// What graphs allocate at each launch and leave for others to free, by its address.
    left_by_graphs: BTreeMap<u64, Allocation>,
    executables: Table<GraphExec, graph::Executable>,
    user_objects: Table<UserObject, user_object::UserObjectState>,
    runtime: runtime::State,
    captures: Vec<capture::Capture>,
    memory: memory::AddressSpace,
    virtual_memory: virtual_memory::VirtualMemory,
    ipc: ipc::Ipc,
    /// The count of multiprocessors in each.
    resource_descriptions: Table<ResourceDescription, u32>,
    /// The latest stream writes whose values nothing else has replaced, oldest first.
    written_values: std::collections::VecDeque<stream_memory::WrittenValue>,
    nvml: Nvml,
    queue: queue::Queue,
    pending: pending::PendingWork,
    backing: Box<dyn Memory>,
    /// Whether the current call comes from a host function.
    in_host_function: bool,
    last_id: u64,
    /// Whether the program relies on what its kernels compute.
    executes: bool,
    kernel_timeout: Option<std::time::Duration>,
    slow_gpu: Option<polling::SlowGpu>,
    /// For each stream, the place after its latest synchronous upload of much pageable memory.
    large_uploads: std::collections::BTreeMap<stream::StreamIndex, OpId>,
    failures: failure::Failures,
    kernels_launched: u64,
    kernel_counts: KernelCounts,
    checker: Checker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Fresh,
    /// `cuInit` found no device to use, and may be tried again.
    Failed,
    Initialized,
    ForkedAfterInit,
}

#[derive(Default)]
struct ThreadState {
    /// Bottom first.
    stack: Vec<Context>,
    /// A [`CaptureMode`], unless the program set something else.
    capture_mode: u32,
    /// The per-thread default stream in each context where it has been used.
    default_streams: Vec<(Context, stream::StreamIndex)>,
    /// The accesses declared for its next launch.
    declared: Option<Vec<MemoryAccess>>,
    /// The source and the target of the operator that its copies belong to.
    copy_operands: checking::CopyOperands,
    runtime: runtime::ThreadState,
}

impl Model {
    /// The version that the driver reports: CUDA 13.0.
    pub const DRIVER_VERSION: i32 = 13_000;

    /// A driver that has not been initialized.
    pub fn new(config: Config, backing: Box<dyn Memory>) -> Self {
        let recycle = config.recycle_handles;
        Self {
            phase: Phase::Fresh,
            visible_devices: config.visible_devices,
            nvml: Nvml::new(config.devices.clone()),
            devices: device::DeviceState::all(config.devices),
            threads: Map::default(),
            contexts: Table::new(recycle),
            contexts_with_peers: BTreeSet::new(),
            stream_handles: Table::new(recycle),
            streams: stream::StreamStates::default(),
            events: Table::new(recycle),
            orphaned_events: BTreeSet::new(),
            modules: Table::new(false),
            functions: Table::new(false),
            links: Table::new(false),
            pools: Table::new(false),
            graphs: Table::new(false),
            nodes: Table::new(false),
            left_by_graphs: BTreeMap::new(),
            executables: Table::new(false),
            user_objects: Table::new(false),
            runtime: runtime::State::default(),
            captures: Vec::new(),
            memory: memory::AddressSpace::default(),
            virtual_memory: virtual_memory::VirtualMemory::default(),
            ipc: ipc::Ipc::default(),
            resource_descriptions: Table::new(false),
            written_values: Default::default(),
            queue: queue::Queue::default(),
            pending: pending::PendingWork::default(),
            backing,
            in_host_function: false,
            last_id: 0,
            executes: config.executes,
            kernel_timeout: config.kernel_timeout,
            slow_gpu: config.slow_polls.map(polling::SlowGpu::new),
            large_uploads: Default::default(),
            failures: failure::Failures::default(),
            kernels_launched: 0,
            kernel_counts: KernelCounts::default(),
            checker: Checker::default(),
        }
    }

    /// `cuInit`.
    pub fn init(&mut self, flags: u32) -> Result<()> {
        require(flags == 0, Status::INVALID_VALUE)?;
        if matches!(self.phase, Phase::Fresh | Phase::Failed) {
            self.phase = Phase::Failed;
            self.hide_devices()?;
            self.phase = Phase::Initialized;
            self.checker.ledger.started();
        }
        self.ready()
    }

    /// The check that every call makes first. Measured.
    pub fn ready(&self) -> Result<()> {
        require(self.phase == Phase::Initialized, Status::NOT_INITIALIZED)
    }

    /// Tells the model that it is now in a forked child.
    pub fn forked(&mut self) {
        // Measured: a child forked after `cuInit` cannot use the driver, not even `cuInit`.
        if self.phase == Phase::Initialized {
            self.phase = Phase::ForkedAfterInit;
        }
    }

    /// Forgets a thread that has ended, with its stack and its per-thread default streams.
    pub fn thread_exit(&mut self, thread: ThreadId) {
        let Some(state) = self.threads.remove(&thread) else {
            return;
        };
        self.checker.ledger.thread_ended(thread.0);
        for (_, stream) in state.default_streams {
            self.retire_stream(stream);
        }
        for context in state.stack {
            self.forget_if_unreachable(context);
        }
    }

    fn thread_mut(&mut self, thread: ThreadId) -> &mut ThreadState {
        self.threads.entry(thread).or_default()
    }

    /// A number that nothing else in this process has had.
    fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn require(holds: bool, otherwise: Status) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

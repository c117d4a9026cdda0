//! Launches: which a GPU accepts, and what is queued for them.

use std::sync::Arc;

use crate::attributes::{MAX_BLOCK_DIM_X, MAX_GRID_DIM_X, MAX_THREADS_PER_BLOCK};
use crate::check::{Action, CallSite, MemoryAccess};
use crate::checking::{Knowledge, Launched};
use crate::execution::KernelLaunch;
use crate::function::{
    CLUSTER_WIDTH, MAX_DYNAMIC_SHARED_BYTES, MAX_THREADS, NON_PORTABLE_CLUSTERS,
};
use crate::graph::KernelNode;
use crate::operator::Effect;
use crate::queue::Work;
use crate::{
    Context, Device, Function, InCapture, Kernel, Model, Result, Status, Stream, ThreadId, require,
};

/// The most blocks in a cluster, and the most once a kernel has given up being portable. Measured.
const CLUSTER_LIMITS: [u64; 2] = [8, 16];

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub function: Function,
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Blocks of a cluster in each dimension, if the launch says.
    pub cluster: Option<[u32; 3]>,
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// Whether all blocks must run at once.
    pub is_cooperative: bool,
    /// The packed parameter bytes, or nothing if their sizes are unknown.
    pub parameters: Vec<u8>,
}

impl Launch {
    /// A launch of one thread, with no parameters.
    pub fn new(function: Function) -> Self {
        Self {
            function,
            grid: [1; 3],
            block: [1; 3],
            cluster: None,
            shared_bytes: 0,
            is_cooperative: false,
            parameters: Vec::new(),
        }
    }
}

impl Model {
    /// `cuLaunchKernel`. Measured: the function must belong to the stream's context, or to none.
    pub fn launch(&mut self, thread: ThreadId, stream: Stream, launch: Launch) -> Result<()> {
        let declared = self.take_declared(thread);
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let context = self.streams[stream].context;
        let kernel = self.kernel(launch.function)?;
        if let Some(owner) = kernel.context.filter(|owner| *owner != context) {
            let what = format!("the kernel `{}`", kernel.name);
            self.checker
                .ledger
                .wrong_context(&what, kernel.module.0, owner.0, context.0);
            return Err(Status::INVALID_HANDLE);
        }
        // Measured: a bad shape invalidates a capture, though a bad function does not.
        let is_captured = self.streams[stream].capture.is_some();
        let launched = self.prepare_launch(context, launch, declared, is_captured);
        let launched = launched.map_err(|status| self.invalidate_capture_on(stream, status))?;
        self.enqueue(thread, stream, Work::Launch(launched), None)
            .map(drop)
    }

    pub(crate) fn prepare_launch(
        &mut self,
        context: Context,
        mut launch: Launch,
        declared: Option<Vec<MemoryAccess>>,
        is_node: bool,
    ) -> Result<Launched> {
        let kernel = self.kernel(launch.function)?.clone();
        self.settle_shape(context, &kernel, &mut launch, is_node)?;
        let node = is_node.then(|| {
            Arc::new(KernelNode::new(
                launch.clone(),
                context,
                kernel.code.as_deref().ok(),
            ))
        });
        let (accesses, knowledge, effect) = if self.executes {
            let launch = Arc::new(self.prepare_execution(context, &kernel, launch)?);
            (
                Vec::new(),
                Knowledge::Executed,
                Effect::Execute(launch, CallSite::default()),
            )
        } else if let Some(accesses) = declared {
            (accesses, Knowledge::Declared, Effect::Nothing)
        } else if let Some(accesses) = self.infer_accesses(context, &kernel, &launch.parameters) {
            (accesses, Knowledge::Inferred, Effect::Nothing)
        } else {
            (Vec::new(), Knowledge::Unknown, Effect::Nothing)
        };
        self.check_reach(context, &kernel.name, &accesses);
        let name = Some(kernel.name);
        Ok(Launched {
            name,
            accesses,
            knowledge,
            effect,
            node,
        })
    }

    /// Checks the sizes of a launch, and fills in those that the kernel fixes. Measured.
    fn settle_shape(
        &self,
        context: Context,
        kernel: &Kernel,
        launch: &mut Launch,
        is_captured: bool,
    ) -> Result<()> {
        if let Some(required) = kernel.code.as_ref().ok().and_then(|it| it.required_threads) {
            require(
                [required, [1; 3]].contains(&launch.block),
                Status::INVALID_VALUE,
            )?;
            launch.block = required;
        }
        let device = self.contexts[context].device;
        let function = self.as_run_in(context, launch.function);
        let own = |attribute| {
            self.function_attribute(function, device, attribute)
                .map(|it| it as u32)
        };
        let valid = self.device_takes_shape(device, launch)?
            && launch.block.iter().product::<u32>() <= own(MAX_THREADS)?;
        require(valid, Status::INVALID_VALUE)?;
        if launch.cluster.is_none() && own(CLUSTER_WIDTH)? > 0 {
            launch.cluster = Some([0, 1, 2].map(|axis| own(CLUSTER_WIDTH + axis).unwrap_or(1)));
        }
        let cluster = launch.cluster.unwrap_or_default().map(|it| it.max(1));
        let in_cluster = cluster
            .map(u64::from)
            .into_iter()
            .fold(1, u64::saturating_mul);
        let mut axes = launch.grid.iter().zip(cluster);
        require(
            in_cluster == 1
                || axes.all(|(blocks, each)| blocks.is_multiple_of(each))
                    && in_cluster <= CLUSTER_LIMITS[usize::from(own(NON_PORTABLE_CLUSTERS)? != 0)],
            Status::INVALID_CLUSTER_SIZE,
        )?;
        let shared_fits = require(
            launch.shared_bytes == 0 || launch.shared_bytes <= own(MAX_DYNAMIC_SHARED_BYTES)?,
            Status::INVALID_VALUE,
        );
        if is_captured {
            shared_fits?;
        }
        let blocks: u64 = launch.grid.iter().map(|it| u64::from(*it)).product();
        let is_too_large =
            launch.is_cooperative && blocks > self.resident_blocks(context, launch)?.into();
        require(!is_too_large, Status::COOPERATIVE_LAUNCH_TOO_LARGE).and(shared_fits)
    }

    /// Whether the grid and the block are within the device's limits, whatever the kernel.
    pub(crate) fn device_takes_shape(&self, device: Device, launch: &Launch) -> Result<bool> {
        let spec = self.device_spec(device)?;
        let limit = |attribute| spec.attribute(attribute).unwrap_or(0) as u32;
        let fits = |sizes: [u32; 3], x: u32| {
            (x..)
                .zip(sizes)
                .all(|(axis, n)| (1..=limit(axis)).contains(&n))
        };
        Ok(fits(launch.grid, MAX_GRID_DIM_X)
            && fits(launch.block, MAX_BLOCK_DIM_X)
            && launch.block.iter().product::<u32>() <= limit(MAX_THREADS_PER_BLOCK))
    }

    fn resident_blocks(&self, context: Context, launch: &Launch) -> Result<u32> {
        let threads = launch.block.iter().product::<u32>() as i32;
        self.blocks_to_fill(
            context,
            launch.function,
            threads,
            launch.shared_bytes.into(),
        )
    }

    /// What the PTX may do with its pointers and variables, each to the end of its allocation.
    fn infer_accesses(
        &mut self,
        context: Context,
        kernel: &Kernel,
        parameters: &[u8],
    ) -> Option<Vec<MemoryAccess>> {
        let code = kernel.code.as_ref().ok()?;
        let possible = |address, may_write| MemoryAccess {
            certain: false,
            ..MemoryAccess::new(
                if may_write {
                    Action::Write
                } else {
                    Action::Read
                },
                address,
                u64::MAX,
            )
        };
        let accesses = code.pointers.iter().map(|pointer| {
            let address = u64::from_ne_bytes(*parameters.get(pointer.offset..)?.first_chunk()?);
            Some(possible(address, pointer.may_write))
        });
        let mut accesses = accesses.collect::<Option<Vec<_>>>()?;
        if !code.variables.is_empty() {
            let declared = self.declared_variables(kernel.module, context).ok()?;
            let used = code.variables.iter();
            accesses.extend(used.map(|it| possible(declared.addresses[it.index], it.may_write)));
        }
        Some(accesses)
    }

    fn prepare_execution(
        &mut self,
        context: Context,
        kernel: &Kernel,
        launch: Launch,
    ) -> Result<KernelLaunch> {
        let code = (kernel.code.clone())
            .map_err(|why| self.refuse_kernel(&kernel.name, why.to_string()))?;
        let variables = self.declared_variables(kernel.module, context)?;
        if let Some((_, error)) = variables.unreadable.first() {
            return Err(self.refuse_kernel(&kernel.name, error.to_string()));
        }
        if launch
            .cluster
            .is_some_and(|sizes| sizes.iter().any(|it| *it > 1))
        {
            return Err(
                self.refuse_kernel(&kernel.name, "it runs in clusters of several blocks".into())
            );
        }
        Ok(KernelLaunch {
            name: Arc::clone(&kernel.name),
            code,
            variables,
            context,
            context_id: self.live(context)?.id,
            device: self.contexts[context].device,
            resident_blocks: self.resident_blocks(context, &launch)?,
            launch,
        })
    }
}

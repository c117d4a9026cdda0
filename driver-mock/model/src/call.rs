//! The rules that surround a call: who may make it, when a null pointer is refused, and what a
//! failure leaves behind.

use crate::{
    Context, Device, Graph, Model, Phase, Pool, Result, Status, Stream, ThreadId, runtime,
};

/// Which of NVIDIA's interfaces a call belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// libcuda.
    Driver,
    /// libcudart.
    Runtime,
    /// libnvidia-ml.
    Nvml,
}

/// A call that was given a null pointer for its result, and for which that is not simply an
/// invalid value, refused first or last.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after the result")]
pub enum NullOutput {
    Context(Device),
    ApiVersion(Context),
    Event,
    ElapsedTime,
    Limit,
    Module,
    GraphExec { flags: u64 },
    DeviceMemory,
    PinnedMemory { flags: u32 },
    RuntimePinnedMemory { size: u64, flags: u32 },
    PoolMemory(Option<Pool>, Stream),
    PointerAttribute,
    DeviceProperty,
    NodeCount,
}

/// For `cuGetProcAddress`. Measured: a caller cannot be newer than the driver.
pub fn permit_entry_points_of(version: u32) -> Result<()> {
    crate::require(
        version <= Model::DRIVER_VERSION as u32,
        Status::INVALID_VALUE,
    )
}

/// Measured: a host function may query, and little else. The rest here need no driver.
pub fn permit_in_host_function(call: &str) -> Result<()> {
    const HARMLESS: [&str; 6] = [
        "StreamQuery",
        "EventQuery",
        "Error",
        "__cudaRegister",
        "__cudaUnregister",
        "nvml",
    ];
    let is_harmless = HARMLESS.iter().any(|part| call.contains(part));
    crate::require(is_harmless, Status::NOT_PERMITTED)
}

impl Model {
    /// The error of such a call, which makes nothing. Measured, call by call.
    pub fn refuse_null(&mut self, thread: ThreadId, output: NullOutput) -> Status {
        let earlier = match output {
            NullOutput::Context(device) => self.device(device).err(),
            NullOutput::Event
            | NullOutput::Limit
            | NullOutput::Module
            | NullOutput::ApiVersion(Context::NULL) => self.context_in_use(thread).err(),
            NullOutput::ApiVersion(_)
            | NullOutput::PointerAttribute
            | NullOutput::DeviceProperty
            | NullOutput::NodeCount => self.ready().err(),
            NullOutput::ElapsedTime => Some(Status::INVALID_HANDLE),
            // These fail as they do when asked to make nothing.
            NullOutput::GraphExec { flags } => self
                .graph_instantiate_with_flags(thread, Graph::NULL, flags)
                .err(),
            NullOutput::DeviceMemory => self.alloc(thread, 0).err(),
            NullOutput::RuntimePinnedMemory { size: 0, .. } => None,
            NullOutput::PinnedMemory { flags } | NullOutput::RuntimePinnedMemory { flags, .. } => {
                self.alloc_pinned(thread, 0, flags).err()
            }
            NullOutput::PoolMemory(pool, stream) => self.alloc_async(thread, 0, pool, stream).err(),
        };
        earlier.unwrap_or(Status::INVALID_VALUE)
    }

    /// The current call returns `status`, whether the model gave that or not.
    pub fn call_failed(&mut self, thread: ThreadId, api: Api, status: Status) {
        let name = &self.checker.ledger.call.name;
        if name.contains("Launch") && name.contains("Kernel") {
            self.take_declared(thread);
        }
        if api == Api::Runtime {
            self.set_last_error(thread, status);
        }
    }

    /// The current call is not modelled. If it could have ordered work on a GPU, then a race across
    /// it is only possible.
    pub fn call_not_modelled(&mut self) {
        const MAY_ORDER: [&str; 6] = ["Wait", "Synchronize", "Query", "Launch", "MemOp", "Memcpy"];
        let name = &self.checker.ledger.call.name;
        if MAY_ORDER.iter().any(|part| name.contains(part)) {
            self.checker.may_have_ordered_all();
            self.finish_slow_work();
        }
    }

    /// Reports that failure, unless an error is the call's ordinary way to say no.
    pub fn report_failure(&mut self, thread: ThreadId, api: Api, status: Status) {
        let ledger = &self.checker.ledger;
        let asks = matches!(
            &*ledger.call.name,
            "cuGetProcAddress" | "cuPointerGetAttribute"
        );
        // Libraries call these to learn whether there is a context.
        let is_about_contexts =
            ledger.call.name.starts_with("cuCtx") && ledger.call.name != "cuCtxSynchronize";
        match self.stack(thread).last() {
            // A kernel that failed, or could not be executed, has been reported.
            _ if Some(status) == self.failure() || self.refused_kernel(status).is_some() => {}
            _ if asks || status == Status::NOT_READY => {}
            Some(&top) if status == Status::CONTEXT_IS_DESTROYED && !self.context_is_alive(top) => {
                ledger.stale_handle(top.0);
            }
            _ if self.phase == Phase::ForkedAfterInit => ledger.failed_after_fork(),
            None if status == Status::INVALID_CONTEXT && !is_about_contexts => ledger.no_context(),
            _ => {
                let name = runtime::error_name(status).filter(|_| api == Api::Runtime);
                ledger.call_failed(
                    &name.map_or(status.to_string(), |it| it.to_string_lossy().into()),
                );
            }
        }
    }
}

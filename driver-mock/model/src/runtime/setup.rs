//! What the runtime does before it runs a call.

use crate::{Model, Result, ThreadId};

/// How much of the driver a runtime call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    /// None of it.
    Nothing,
    /// `cuInit`.
    Init,
    /// That, and a context if none is current.
    Context,
}

impl Setup {
    /// For the runtime's call of this name, without its suffixes. Measured where
    /// docs/calls.md says so.
    #[rustfmt::skip]
    pub fn of(call: &str) -> Self {
        match call {
            "__cudaPopCallConfiguration" | "__cudaPushCallConfiguration"
            | "__cudaRegisterFatBinary" | "__cudaRegisterFatBinaryEnd"
            | "__cudaRegisterFunction" | "__cudaRegisterHostVar" | "__cudaRegisterManagedVar"
            | "__cudaRegisterVar"
            | "__cudaUnregisterFatBinary" | "cudaCreateChannelDesc" | "cudaDriverGetVersion"
            | "cudaGetErrorName" | "cudaGetErrorString" | "cudaGetLastError"
            | "cudaPeekAtLastError" | "cudaRuntimeGetVersion" => Self::Nothing,

            "__cudaGetKernel" | "cudaDeviceCanAccessPeer" | "cudaDeviceGetAttribute"
            | "cudaDeviceGetByPCIBusId" | "cudaDeviceGetDefaultMemPool"
            | "cudaDeviceGetMemPool" | "cudaDeviceGetP2PAttribute" | "cudaDeviceGetPCIBusId" | "cudaDeviceReset"
            | "cudaDeviceSetMemPool" | "cudaEventQuery" | "cudaEventSynchronize"
            | "cudaGetDevice" | "cudaGetDeviceCount" | "cudaGetDeviceFlags"
            | "cudaGetDeviceProperties" | "cudaGetDriverEntryPoint"
            | "cudaGetDriverEntryPointByVersion" | "cudaGetKernel"
            | "cudaGraphReleaseUserObject" | "cudaGraphRetainUserObject" | "cudaInitDevice"
            | "cudaLibraryGetKernel" | "cudaLibraryLoadData" | "cudaLibraryLoadFromFile"
            | "cudaLibraryUnload" | "cudaMemGetMemPool" | "cudaMemPoolCreate" | "cudaMemPoolDestroy"
            | "cudaMemPoolGetAccess" | "cudaMemPoolGetAttribute" | "cudaMemPoolSetAccess"
            | "cudaMemPoolSetAttribute" | "cudaMemPoolTrimTo" | "cudaPointerGetAttributes"
            | "cudaProfilerStop" | "cudaSetDevice" | "cudaThreadExit" | "cudaUserObjectCreate"
            | "cudaUserObjectRelease" | "cudaUserObjectRetain" => Self::Init,

            // These look at their arguments first, and may then bind a context.
            "cudaEventElapsedTime" | "cudaFreeAsync" | "cudaFuncGetAttributes"
            | "cudaFuncSetAttribute" | "cudaHostGetDevicePointer" | "cudaHostGetFlags"
            | "cudaMalloc" | "cudaMallocAsync" | "cudaMallocFromPoolAsync" | "cudaMallocManaged"
            | "cudaMallocPitch" | "cudaMemcpyFromSymbol" | "cudaMemcpyFromSymbolAsync"
            | "cudaMemcpyToSymbol" | "cudaMemcpyToSymbolAsync" | "cudaSetDeviceFlags"
            | "cudaStreamGetCaptureInfo" | "cudaStreamGetDevice" | "cudaStreamIsCapturing" => Self::Init,

            _ => Self::Context,
        }
    }
}

impl Model {
    /// Measured: it tries once, though `cuInit` itself may succeed later.
    pub(super) fn runtime_start(&mut self) -> Result<()> {
        let started = self.runtime.start_error.map_or_else(|| self.init(0), Err);
        self.runtime.start_error = started.err();
        started
    }

    /// An error here is the call's answer.
    pub fn runtime_set_up(&mut self, thread: ThreadId, setup: Setup) -> Result<()> {
        match setup {
            Setup::Nothing => Ok(()),
            Setup::Init => self.runtime_start(),
            Setup::Context => self
                .runtime_start()
                .and_then(|()| self.runtime_bind(thread)),
        }
    }
}

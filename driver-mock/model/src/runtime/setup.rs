//! What the runtime does before it runs a call.

use super::Release;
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
    pub fn of(call: &str, release: Release) -> Self {
        match call {
            "__cudaPopCallConfiguration" | "__cudaPushCallConfiguration"
            | "__cudaRegisterFatBinary" | "__cudaRegisterFatBinaryEnd"
            | "__cudaRegisterFunction" | "__cudaRegisterHostVar" | "__cudaRegisterManagedVar"
            | "__cudaRegisterVar"
            | "__cudaUnregisterFatBinary" | "cudaCreateChannelDesc" | "cudaDriverGetVersion"
            | "cudaGetDeviceCount" | "cudaGetErrorName" | "cudaGetErrorString"
            | "cudaGetLastError" | "cudaPeekAtLastError" | "cudaRuntimeGetVersion" => Self::Nothing,

            "__cudaGetKernel" | "cudaDeviceCanAccessPeer" | "cudaDeviceGetAttribute"
            | "cudaDeviceGetByPCIBusId" | "cudaDeviceGetDefaultMemPool"
            | "cudaDeviceGetMemPool" | "cudaDeviceGetPCIBusId" | "cudaDeviceReset"
            | "cudaDeviceSetMemPool" | "cudaEventQuery" | "cudaEventSynchronize"
            | "cudaFreeAsync" | "cudaGetDevice" | "cudaGetDeviceFlags"
            | "cudaGetDeviceProperties" | "cudaGetDriverEntryPoint"
            | "cudaGetDriverEntryPointByVersion" | "cudaGetKernel"
            | "cudaGraphReleaseUserObject" | "cudaGraphRetainUserObject" | "cudaInitDevice"
            | "cudaLibraryGetKernel" | "cudaLibraryLoadData" | "cudaLibraryLoadFromFile"
            | "cudaLibraryUnload" | "cudaMallocAsync" | "cudaMallocFromPoolAsync"
            | "cudaMemGetMemPool" | "cudaMemPoolCreate" | "cudaMemPoolDestroy"
            | "cudaMemPoolGetAccess" | "cudaMemPoolGetAttribute" | "cudaMemPoolSetAccess"
            | "cudaMemPoolSetAttribute" | "cudaMemPoolTrimTo" | "cudaPointerGetAttributes"
            | "cudaSetDevice" | "cudaThreadExit" | "cudaUserObjectCreate"
            | "cudaUserObjectRelease" | "cudaUserObjectRetain" => Self::Init,

            "cudaEventElapsedTime" if release == Release::V13 => Self::Init,
            _ => Self::Context,
        }
    }
}

impl Model {
    /// An error here is the call's answer.
    pub fn runtime_set_up(&mut self, thread: ThreadId, setup: Setup) -> Result<()> {
        match setup {
            Setup::Nothing => Ok(()),
            Setup::Init => self.init(0),
            Setup::Context => self.init(0).and_then(|()| self.runtime_bind(thread)),
        }
    }
}

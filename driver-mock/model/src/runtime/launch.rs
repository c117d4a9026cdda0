//! The runtime's launches.

use super::{Release, errors};
use crate::{Launch, Model, Result, Status, Stream, ThreadId};

/// What stands between `<<<` and `>>>`.
#[derive(Clone, Copy, Debug)]
pub struct Configuration {
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u64,
    /// Where the kernel is to run.
    pub stream: Stream,
}

impl Model {
    /// `__cudaPushCallConfiguration`.
    pub fn push_configuration(&mut self, thread: ThreadId, configuration: Configuration) {
        self.thread_mut(thread)
            .runtime
            .configurations
            .push(configuration);
    }

    /// `__cudaPopCallConfiguration`.
    pub fn pop_configuration(&mut self, thread: ThreadId) -> Result<Configuration> {
        let top = self.thread_mut(thread).runtime.configurations.pop();
        top.ok_or(errors::MISSING_CONFIGURATION)
    }

    /// `cudaLaunchKernel`. Measured: release 12 has an error of its own for a grid or block that
    /// does not fit.
    pub fn runtime_launch(
        &mut self,
        thread: ThreadId,
        release: Release,
        stream: Stream,
        launch: Launch,
    ) -> Result<()> {
        match (self.launch(thread, stream, launch), release) {
            (Err(Status::INVALID_VALUE), Release::V12) => Err(errors::INVALID_CONFIGURATION),
            (other, _) => other,
        }
    }
}

//! The runtime's launches.

use super::{Release, errors};
use crate::check::MisuseKind;
use crate::function::SETTABLE;
use crate::{Function, Launch, Model, Result, Status, Stream, ThreadId, require};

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

    /// `cudaFuncSetAttribute`. Measured: a bad attribute comes before all else, and a success clears
    /// the last error.
    pub fn runtime_set_attribute(
        &mut self,
        thread: ThreadId,
        release: Release,
        named: Function,
        (attribute, value): (u32, i32),
    ) -> Result<()> {
        require(SETTABLE.contains(&attribute), Status::INVALID_VALUE)?;
        self.runtime_bind(thread)?;
        let kernel = self.runtime_function(thread, release, named)?;
        let device = self.function_device(thread, kernel);
        self.function_set_attribute(kernel, device, attribute, value)?;
        self.thread_mut(thread).runtime.last_error = None;
        Ok(())
    }

    /// `cudaLaunchKernel`. Measured: release 12 holds the grid and the block to the device's limits
    /// itself, with an error of its own.
    pub fn runtime_launch(
        &mut self,
        thread: ThreadId,
        release: Release,
        stream: Stream,
        launch: Launch,
    ) -> Result<()> {
        let (function, current) = (launch.function, self.runtime_device(thread));
        let is_passed_on = release == Release::V13 || self.device_takes_shape(current, &launch)?;
        require(is_passed_on, errors::INVALID_CONFIGURATION)?;
        self.launch(thread, stream, launch)?;
        // Docs: the guide says that this fails, and the header that it runs on the stream's device.
        let own = self.device_of_stream(thread, stream)?;
        if current != own {
            let (kernel, ledger) = (&self.kernel(function)?.name, &self.checker.ledger);
            let does = format!(
                "is launched into a stream of gpu{} while gpu{} is current",
                own.0, current.0
            );
            ledger.blame_kernel(MisuseKind::CrossDeviceLaunch, kernel, None, does);
        }
        Ok(())
    }
}

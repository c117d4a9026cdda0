//! The CUDA driver calls that `ambient` and the harness need, behind one trait.
//!
//! There are two backends: [`Cuda`] calls the real driver, and `Model` (feature `model`)
//! answers from memory, with any number of devices.
//!
//! ```
//! use ctxcheck::driver::{Attribute, Device, Driver, DriverError};
//!
//! /// Works on either backend.
//! fn multiprocessors(driver: &dyn Driver, device: Device) -> Result<i32, DriverError> {
//!     driver.init()?;
//!     driver.device_attribute(device, Attribute::MultiprocessorCount)
//! }
//! ```

mod cuda;
mod error;
mod handles;
#[cfg(feature = "model")]
mod model;

pub use cuda::{Cuda, LoadError};
pub use error::{DriverError, Status};
pub use handles::{
    Address, Attribute, ContextHandle, Device, EventHandle, StreamHandle, StreamOptions,
};

#[cfg(feature = "model")]
pub use model::Model;

use std::ops::RangeInclusive;

pub(crate) mod sealed {
    use super::{ContextHandle, Device, DriverError, Status, StreamHandle};

    pub trait Sealed {
        /// For the harness's foreign code. Like `cuCtxCreate`, it pushes the context.
        fn create_green_context(&self, _: Device) -> Result<ContextHandle, DriverError> {
            Err(DriverError::new("cuGreenCtxCreate", Status::NOT_SUPPORTED))
        }

        /// For the same: `cuStreamBeginCapture`, in the global mode, which forbids the most.
        fn begin_capture(&self, _: StreamHandle) -> Result<(), DriverError> {
            Err(DriverError::new(
                "cuStreamBeginCapture",
                Status::NOT_SUPPORTED,
            ))
        }

        /// For the same: `cuStreamEndCapture`. It destroys the graph.
        fn end_capture(&self, _: StreamHandle) -> Result<(), DriverError> {
            Err(DriverError::new(
                "cuStreamEndCapture",
                Status::NOT_SUPPORTED,
            ))
        }
    }
}

/// Host code that runs in stream order. It must not call the driver.
pub type HostFunction = Box<dyn FnOnce() + Send>;

/// One method for each driver call, with the driver's own semantics and error codes.
///
/// The trait is sealed so that calls can be added.
#[cfg_attr(test, mockall::automock)]
pub trait Driver: sealed::Sealed + std::any::Any + Send + Sync {
    /// `cuInit`.
    fn init(&self) -> Result<(), DriverError>;
    /// `cuDeviceGetCount`.
    fn device_count(&self) -> Result<u32, DriverError>;
    /// `cuDeviceGetAttribute`.
    fn device_attribute(&self, device: Device, attribute: Attribute) -> Result<i32, DriverError>;

    /// `cuDevicePrimaryCtxRetain`. Binds nothing.
    fn retain_primary(&self, device: Device) -> Result<ContextHandle, DriverError>;
    /// `cuDevicePrimaryCtxRelease`.
    fn release_primary(&self, device: Device) -> Result<(), DriverError>;
    /// `cuCtxCreate`. Pushes the new context.
    fn create_context(&self, device: Device) -> Result<ContextHandle, DriverError>;
    /// `cuCtxDestroy`. Pops the context if it is this thread's top.
    fn destroy_context(&self, context: ContextHandle) -> Result<(), DriverError>;
    /// `cuCtxPushCurrent`.
    fn push_context(&self, context: ContextHandle) -> Result<(), DriverError>;
    /// `cuCtxPopCurrent`.
    fn pop_context(&self) -> Result<(), DriverError>;
    /// `cuCtxSetCurrent`. Replaces the top of the stack; `None` pops one entry.
    fn set_context(&self, context: Option<ContextHandle>) -> Result<(), DriverError>;
    /// `cuCtxGetCurrent`.
    fn current_context(&self) -> Result<Option<ContextHandle>, DriverError>;
    /// `cuCtxGetDevice`.
    fn current_device(&self) -> Result<Device, DriverError>;
    /// `cuCtxSynchronize`.
    fn synchronize_context(&self) -> Result<(), DriverError>;
    /// `cuCtxGetStreamPriorityRange`, from the most urgent priority to the least.
    fn priority_range(&self) -> Result<RangeInclusive<i32>, DriverError>;

    /// `cuStreamCreateWithPriority`, in the current context.
    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle, DriverError>;
    /// `cuStreamDestroy`.
    fn destroy_stream(&self, stream: StreamHandle) -> Result<(), DriverError>;
    /// `cuStreamGetFlags`. It invalidates a capture of the stream.
    fn stream_flags(&self, stream: StreamHandle) -> Result<u32, DriverError>;
    /// `cuStreamGetPriority`.
    fn stream_priority(&self, stream: StreamHandle) -> Result<i32, DriverError>;
    /// `cuStreamGetCtx`.
    fn stream_context(&self, stream: StreamHandle) -> Result<ContextHandle, DriverError>;
    /// `cuStreamIsCapturing`: whether it is in a capture, even an invalidated one.
    fn is_capturing(&self, stream: StreamHandle) -> Result<bool, DriverError>;
    /// `cuStreamSynchronize`.
    fn synchronize_stream(&self, stream: StreamHandle) -> Result<(), DriverError>;
    /// `cuStreamQuery`. Fails with [`Status::NOT_READY`] while work is left.
    fn query_stream(&self, stream: StreamHandle) -> Result<(), DriverError>;
    /// `cuStreamWaitEvent`.
    fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<(), DriverError>;
    /// `cuLaunchHostFunc`.
    fn launch_host_function(
        &self,
        stream: StreamHandle,
        function: HostFunction,
    ) -> Result<(), DriverError>;

    /// `cuEventCreate`, without timing, in the current context.
    fn create_event(&self) -> Result<EventHandle, DriverError>;
    /// `cuEventDestroy`.
    fn destroy_event(&self, event: EventHandle) -> Result<(), DriverError>;
    /// `cuEventRecord`.
    fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<(), DriverError>;
    /// `cuEventSynchronize`.
    fn synchronize_event(&self, event: EventHandle) -> Result<(), DriverError>;
    /// `cuEventQuery`. Fails with [`Status::NOT_READY`] while work is left.
    fn query_event(&self, event: EventHandle) -> Result<(), DriverError>;

    /// `cuMemAlloc`, in the current context.
    fn allocate(&self, bytes: usize) -> Result<Address, DriverError>;
    /// `cuMemFree`.
    fn free(&self, memory: Address) -> Result<(), DriverError>;
    /// `cuMemAllocAsync`, on the stream's device. The memory belongs to no context.
    fn allocate_async(&self, bytes: usize, stream: StreamHandle) -> Result<Address, DriverError>;
    /// `cuMemFreeAsync`.
    fn free_async(&self, memory: Address, stream: StreamHandle) -> Result<(), DriverError>;
    /// `cuMemAllocHost`, in the current context.
    fn allocate_pinned(&self, bytes: usize) -> Result<Address, DriverError>;
    /// `cuMemFreeHost`.
    fn free_pinned(&self, memory: Address) -> Result<(), DriverError>;
    /// `cuMemsetD8Async`.
    fn fill(
        &self,
        memory: Address,
        value: u8,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<(), DriverError>;
    /// `cuMemcpyAsync`.
    ///
    /// # Safety
    /// Each side is device memory, or host memory that is valid for `bytes` and that Rust code
    /// leaves alone until the copy is done.
    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<(), DriverError>;
}

#[cfg(test)]
impl sealed::Sealed for MockDriver {}

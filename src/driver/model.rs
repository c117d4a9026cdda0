//! The backend that answers from the model.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use driver_mock::{self as mock, Buffer, Config, DeviceSpec, Machine, Memory, ThreadId};

use super::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    Status, StreamHandle, StreamOptions, sealed,
};

/// A machine with as many devices as wanted and no GPU. Clones share it.
///
/// ```
/// use ctxcheck::ambient::Ambient;
/// use ctxcheck::driver::{Device, Model};
///
/// let model = Model::new(8);
/// let ambient = Ambient::new(model.clone())?;
/// assert_eq!(ambient.with(Device(7), || model.stack().len())?, 1);
/// assert_eq!(model.stack(), []);
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    machine: Machine,
}

impl Model {
    /// A fresh machine with this many H100-like devices.
    pub fn new(devices: u32) -> Self {
        Self::with_config(Config::with_devices(devices as usize))
    }

    /// A fresh machine that gives sloppy code no cover: each device has other attributes, and the
    /// handle of a destroyed object goes to the next one made, as it may on a real driver.
    pub fn varied(devices: u32) -> Self {
        let spec = |n: i32| {
            DeviceSpec::default()
                .with_multiprocessors(132 + 2 * n)
                .with_max_threads(1024 >> (n % 2), 2048 - 512 * (n % 3))
                .with_shared_memory(49_152 + 1024 * n)
                .with_compute_capability(9 - n % 3, n % 7)
        };
        let mut config = Config::with_devices(0);
        config.devices = (0..devices as i32).map(spec).collect();
        config.recycle_handles = true;
        Self::with_config(config)
    }

    fn with_config(config: Config) -> Self {
        let machine = Machine::with_memory(config, Box::new(Heap));
        Self { machine }
    }

    /// The calling thread's whole context stack, bottom first. Looking is not a driver call.
    pub fn stack(&self) -> Vec<ContextHandle> {
        let model = self.machine.lock();
        let stack = model.stack(ThreadId::current()).iter();
        stack.filter_map(|&context| handle(context).ok()).collect()
    }

    #[cfg(feature = "harness")]
    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    fn call<T>(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut mock::Model, ThreadId) -> mock::Result<T>,
    ) -> Result<T, DriverError> {
        let result = self.machine.call(|model, thread| {
            model.call_mut().name = name.into();
            call(model, thread)
        });
        result.map_err(|status| DriverError::new(name, Status(status.0)))
    }

    fn wait(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut mock::Model, ThreadId) -> mock::Result<mock::Wait>,
    ) -> Result<(), DriverError> {
        self.call(name, call).map(|wait| self.machine.finish(wait))
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

/// This process's memory, so that pinned addresses can be used as they are on a real driver.
struct Heap;

impl Memory for Heap {
    fn pinned(&mut self, size: u64) -> Option<(u64, Arc<dyn Buffer>)> {
        let layout = Layout::from_size_align(size.max(1).try_into().ok()?, 4096).ok()?;
        // SAFETY: the size is not zero.
        let address = Some(unsafe { alloc_zeroed(layout) } as u64).filter(|it| *it != 0)?;
        Some((address, Arc::new(HostBytes(Some((address, layout))))))
    }

    fn pageable(&self) -> Arc<dyn Buffer> {
        Arc::new(HostBytes(None))
    }
}

/// With the allocation that it owns, if the bytes are pinned.
struct HostBytes(Option<(u64, Layout)>);

impl Buffer for HostBytes {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the bytes are ours, or the caller of `Driver::copy` vouched for them.
        unsafe { std::ptr::copy(address as *const u8, into.as_mut_ptr(), into.len()) };
        true
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
    }
}

impl Drop for HostBytes {
    fn drop(&mut self) {
        if let Some((address, layout)) = self.0 {
            // SAFETY: `pinned` made it with this layout, and nothing else owns it.
            unsafe { dealloc(address as *mut u8, layout) };
        }
    }
}

fn handle(context: mock::Context) -> mock::Result<ContextHandle> {
    ContextHandle::from_raw(context.0 as usize).ok_or(mock::Status::INVALID_CONTEXT)
}

fn device(device: Device) -> mock::Device {
    mock::Device(device.0.try_into().unwrap_or(i32::MAX))
}

fn context(context: ContextHandle) -> mock::Context {
    mock::Context(context.raw() as u64)
}

fn stream(stream: StreamHandle) -> mock::Stream {
    mock::Stream(stream.raw() as u64)
}

fn event(event: EventHandle) -> mock::Event {
    mock::Event(event.raw() as u64)
}

impl sealed::Sealed for Model {
    fn begin_capture(&self, on: StreamHandle) -> Result<(), DriverError> {
        self.call("cuStreamBeginCapture", |m, t| {
            m.capture_begin(t, stream(on), mock::CaptureMode::Global)
        })
    }

    fn end_capture(&self, on: StreamHandle) -> Result<(), DriverError> {
        self.call("cuStreamEndCapture", |m, t| {
            let graph = m.capture_end(t, stream(on))?;
            m.graph_destroy(graph)
        })
    }

    fn create_green_context(&self, on: Device) -> Result<ContextHandle, DriverError> {
        const SM_RESOURCE: u32 = 1;
        const DEFAULT_STREAM: u32 = 1;
        self.call("cuGreenCtxCreate", |m, t| {
            let all = m.describe_resources(&[m.device_resource(device(on), SM_RESOURCE)?])?;
            let green = m.green_create(all, device(on), DEFAULT_STREAM)?;
            m.context_push(t, green)?;
            handle(green)
        })
    }
}

impl Driver for Model {
    fn init(&self) -> Result<(), DriverError> {
        self.call("cuInit", |m, _| m.init(0))
    }

    fn device_count(&self) -> Result<u32, DriverError> {
        self.call("cuDeviceGetCount", |m, _| Ok(m.device_count()? as u32))
    }

    fn device_attribute(&self, of: Device, attribute: Attribute) -> Result<i32, DriverError> {
        self.call("cuDeviceGetAttribute", |m, _| {
            m.device_attribute(device(of), attribute as u32)
        })
    }

    fn retain_primary(&self, of: Device) -> Result<ContextHandle, DriverError> {
        self.call("cuDevicePrimaryCtxRetain", |m, _| {
            handle(m.primary_retain(device(of))?)
        })
    }

    fn release_primary(&self, of: Device) -> Result<(), DriverError> {
        self.wait("cuDevicePrimaryCtxRelease", |m, _| {
            m.primary_release(device(of))
        })
    }

    fn create_context(&self, on: Device) -> Result<ContextHandle, DriverError> {
        self.call("cuCtxCreate", |m, t| {
            handle(m.context_create(t, device(on), 0)?)
        })
    }

    fn destroy_context(&self, gone: ContextHandle) -> Result<(), DriverError> {
        self.wait("cuCtxDestroy", |m, t| m.context_destroy(t, context(gone)))
    }

    fn push_context(&self, top: ContextHandle) -> Result<(), DriverError> {
        self.call("cuCtxPushCurrent", |m, t| m.context_push(t, context(top)))
    }

    fn pop_context(&self) -> Result<(), DriverError> {
        self.call("cuCtxPopCurrent", |m, t| m.context_pop(t).map(drop))
    }

    fn set_context(&self, top: Option<ContextHandle>) -> Result<(), DriverError> {
        let top = top.map_or(mock::Context::NULL, context);
        self.call("cuCtxSetCurrent", |m, t| m.context_set(t, top))
    }

    fn current_context(&self) -> Result<Option<ContextHandle>, DriverError> {
        self.call("cuCtxGetCurrent", |m, t| {
            m.context_current(t)?.map(handle).transpose()
        })
    }

    fn current_device(&self) -> Result<Device, DriverError> {
        self.call("cuCtxGetDevice", |m, t| {
            Ok(Device(m.context_device(t)?.0 as u32))
        })
    }

    fn synchronize_context(&self) -> Result<(), DriverError> {
        self.wait("cuCtxSynchronize", |m, t| m.context_synchronize(t))
    }

    fn priority_range(&self) -> Result<RangeInclusive<i32>, DriverError> {
        let range = self.call("cuCtxGetStreamPriorityRange", |m, t| {
            m.stream_priority_range(t)
        });
        range.map(|(least_urgent, most_urgent)| most_urgent..=least_urgent)
    }

    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle, DriverError> {
        self.call("cuStreamCreateWithPriority", |m, t| {
            let made = m.stream_create(t, options.flags(), options.priority)?;
            Ok(StreamHandle::from_raw(made.0 as usize))
        })
    }

    fn destroy_stream(&self, gone: StreamHandle) -> Result<(), DriverError> {
        self.wait("cuStreamDestroy", |m, t| m.stream_destroy(t, stream(gone)))
    }

    fn stream_flags(&self, of: StreamHandle) -> Result<u32, DriverError> {
        self.call("cuStreamGetFlags", |m, t| m.stream_flags(t, stream(of)))
    }

    fn stream_priority(&self, of: StreamHandle) -> Result<i32, DriverError> {
        self.call("cuStreamGetPriority", |m, t| {
            m.stream_priority(t, stream(of))
        })
    }

    fn stream_context(&self, of: StreamHandle) -> Result<ContextHandle, DriverError> {
        self.call("cuStreamGetCtx", |m, t| {
            handle(m.stream_context(t, stream(of))?)
        })
    }

    fn is_capturing(&self, of: StreamHandle) -> Result<bool, DriverError> {
        self.call("cuStreamIsCapturing", |m, t| {
            Ok(m.capture_status(t, stream(of))?.0 != mock::CaptureStatus::None)
        })
    }

    fn synchronize_stream(&self, on: StreamHandle) -> Result<(), DriverError> {
        self.wait("cuStreamSynchronize", |m, t| {
            m.stream_synchronize(t, stream(on))
        })
    }

    fn query_stream(&self, of: StreamHandle) -> Result<(), DriverError> {
        self.call("cuStreamQuery", |m, t| m.stream_query(t, stream(of)))
    }

    fn wait_event(&self, on: StreamHandle, awaited: EventHandle) -> Result<(), DriverError> {
        self.call("cuStreamWaitEvent", |m, t| {
            m.stream_wait_event(t, stream(on), event(awaited))
        })
    }

    fn launch_host_function(
        &self,
        on: StreamHandle,
        function: HostFunction,
    ) -> Result<(), DriverError> {
        // The model's host functions can run again, from a graph. This one is never captured.
        let once = Mutex::new(Some(function));
        let function = mock::HostFunction::new(move || {
            let function = once.lock().ok().and_then(|mut once| once.take());
            function.into_iter().for_each(|function| function());
        });
        self.call("cuLaunchHostFunc", |m, t| {
            m.launch_host_function(t, stream(on), function)
        })
    }

    fn create_event(&self) -> Result<EventHandle, DriverError> {
        const WITHOUT_TIMING: u32 = 2;
        let made = self.call("cuEventCreate", |m, t| m.event_create(t, WITHOUT_TIMING))?;
        Ok(EventHandle::from_raw(made.0 as usize))
    }

    fn destroy_event(&self, gone: EventHandle) -> Result<(), DriverError> {
        self.call("cuEventDestroy", |m, _| m.event_destroy(event(gone)))
    }

    fn record_event(&self, recorded: EventHandle, on: StreamHandle) -> Result<(), DriverError> {
        self.call("cuEventRecord", |m, t| {
            m.event_record(t, event(recorded), stream(on))
        })
    }

    fn synchronize_event(&self, awaited: EventHandle) -> Result<(), DriverError> {
        self.wait("cuEventSynchronize", |m, t| {
            m.event_synchronize(t, event(awaited))
        })
    }

    fn query_event(&self, of: EventHandle) -> Result<(), DriverError> {
        self.call("cuEventQuery", |m, t| m.event_query(t, event(of)))
    }

    fn allocate(&self, bytes: usize) -> Result<Address, DriverError> {
        self.call("cuMemAlloc", |m, t| m.alloc(t, bytes as u64).map(Address))
    }

    fn free(&self, memory: Address) -> Result<(), DriverError> {
        self.wait("cuMemFree", |m, t| m.free(t, memory.0))
    }

    fn allocate_async(&self, bytes: usize, on: StreamHandle) -> Result<Address, DriverError> {
        self.call("cuMemAllocAsync", |m, t| {
            m.alloc_async(t, bytes as u64, None, stream(on))
                .map(Address)
        })
    }

    fn free_async(&self, memory: Address, on: StreamHandle) -> Result<(), DriverError> {
        self.call("cuMemFreeAsync", |m, t| {
            m.free_async(t, memory.0, stream(on))
        })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Address, DriverError> {
        self.call("cuMemAllocHost", |m, t| {
            m.alloc_pinned(t, bytes as u64, 0).map(Address)
        })
    }

    fn free_pinned(&self, memory: Address) -> Result<(), DriverError> {
        self.wait("cuMemFreeHost", |m, t| m.free_pinned(t, memory.0))
    }

    fn fill(
        &self,
        memory: Address,
        value: u8,
        bytes: usize,
        on: StreamHandle,
    ) -> Result<(), DriverError> {
        let fill = mock::Fill::u8(memory.0, value, bytes as u64);
        self.call("cuMemsetD8Async", |m, t| m.fill_async(t, fill, stream(on)))
    }

    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        on: StreamHandle,
    ) -> Result<(), DriverError> {
        let (to, from) = (mock::Place::any(to.0), mock::Place::any(from.0));
        let copy = mock::Transfer::new(to, from, bytes as u64);
        self.wait("cuMemcpyAsync", |m, t| m.copy_async(t, copy, stream(on)))
    }
}

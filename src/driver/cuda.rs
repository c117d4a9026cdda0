//! The backend that calls the real driver.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUevent, CUevent_flags, CUstream};
use libloading::Library;

use super::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    Status, StreamHandle, StreamOptions, sealed,
};

/// Why the driver could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The loader found no driver library.
    #[error("no CUDA driver: libcuda.so.1 was not found")]
    NoDriver,
    /// The driver lacks this call.
    #[error("the CUDA driver is too old: it has no {0}")]
    MissingCall(&'static str),
}

/// Declares the calls once, and resolves them all at load. cudarc's own wrappers resolve
/// lazily and panic on a missing symbol, and its status enum cannot hold a newer driver's codes.
macro_rules! calls {
    ($($name:ident $($version:literal)? ($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Calls {
            $($name: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl Calls {
            fn resolve(library: &Library) -> Result<Self, LoadError> {
                Ok(Self {$(
                    // SAFETY: the signature is the documented one for this version of the symbol.
                    $name: *unsafe { library.get(concat!(stringify!($name) $(, $version)?)) }
                        .map_err(|_| LoadError::MissingCall(stringify!($name)))?,
                )*})
            }
        }
    };
}

calls! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease "_v2" (CUdevice);
    cuCtxCreate "_v2" (*mut CUcontext, c_uint, CUdevice);
    cuCtxDestroy "_v2" (CUcontext);
    cuCtxPushCurrent "_v2" (CUcontext);
    cuCtxPopCurrent "_v2" (*mut CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxSynchronize();
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamDestroy "_v2" (CUstream);
    cuStreamGetFlags(CUstream, *mut c_uint);
    cuStreamGetPriority(CUstream, *mut c_int);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamIsCapturing(CUstream, *mut c_uint);
    cuStreamBeginCapture "_v2" (CUstream, c_uint);
    cuStreamEndCapture(CUstream, *mut *mut c_void);
    cuGraphDestroy(*mut c_void);
    cuStreamSynchronize(CUstream);
    cuStreamQuery(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuLaunchHostFunc(CUstream, extern "C" fn(*mut c_void), *mut c_void);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy "_v2" (CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventQuery(CUevent);
    cuMemAlloc "_v2" (*mut CUdeviceptr, usize);
    cuMemFree "_v2" (CUdeviceptr);
    cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream);
    cuMemFreeAsync(CUdeviceptr, CUstream);
    cuMemAllocHost "_v2" (*mut *mut c_void, usize);
    cuMemFreeHost(*mut c_void);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
}

macro_rules! call {
    ($cuda:ident.$name:ident($($argument:expr),*)) => {{
        // SAFETY: out-pointers are to live locals, and whoever loaded `Cuda` vouches for handles.
        #[allow(unused_unsafe)]
        let status = unsafe { ($cuda.calls.$name)($($argument),*) };
        match status {
            0 => Ok(()),
            code => Err(DriverError::new(stringify!($name), Status(code))),
        }
    }};
}

/// The real driver, loaded at run time. Building needs no CUDA toolkit.
///
/// ```no_run
/// use ctxcheck::driver::{Cuda, Driver};
///
/// // SAFETY: it is given no handle.
/// let cuda = unsafe { Cuda::load() }?;
/// cuda.init()?;
/// println!("{} devices", cuda.device_count()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Cuda {
    library: &'static Library,
    calls: Calls,
}

impl Cuda {
    /// Loads the driver. It does not call `cuInit`.
    ///
    /// [`Ambient::cuda`](crate::ambient::Ambient::cuda) is the safe way in.
    ///
    /// # Safety
    /// Every handle and address later given to the [`Driver`] methods must come from this driver
    /// and be alive: the driver may crash on others.
    pub unsafe fn load() -> Result<Self, LoadError> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        // Not cudarc's loader, which is absent when a user turns on its `dynamic-linking` feature.
        let open = || {
            let mut names = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"].into_iter();
            // SAFETY: the driver's initialisers are safe to run at any time.
            names.find_map(|name| unsafe { Library::new(name) }.ok())
        };
        let library = LIBRARY.get_or_init(open).as_ref();
        let library = library.ok_or(LoadError::NoDriver)?;
        let calls = Calls::resolve(library)?;
        Ok(Self { library, calls })
    }

    /// Whether the library that answered is ctxcheck's mock.
    pub fn is_mock(&self) -> bool {
        // SAFETY: the symbol is looked up, never used.
        unsafe { self.library.get::<*const c_void>("ctxcheck_mock_version") }.is_ok()
    }

    #[cfg(feature = "harness")]
    pub(crate) fn library(&self) -> &Library {
        self.library
    }

    /// The newest CUDA version that the driver supports, as major and minor.
    #[cfg_attr(not(feature = "harness"), allow(dead_code))]
    pub(crate) fn version(&self) -> Result<(i32, i32), DriverError> {
        let mut version = 0;
        call!(self.cuDriverGetVersion(&mut version))?;
        Ok((version / 1000, version % 1000 / 10))
    }

    /// The device's product name.
    #[cfg_attr(not(feature = "harness"), allow(dead_code))]
    pub(crate) fn device_name(&self, device: Device) -> Result<String, DriverError> {
        let mut name = [0u8; 256];
        let (start, room) = (name.as_mut_ptr().cast(), name.len() as c_int);
        call!(self.cuDeviceGetName(start, room, ordinal(device)))?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }
}

impl std::fmt::Debug for Cuda {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cuda").finish_non_exhaustive()
    }
}

fn ordinal(device: Device) -> CUdevice {
    device.0.try_into().unwrap_or(CUdevice::MAX)
}

fn non_null(call: &'static str, context: CUcontext) -> Result<ContextHandle, DriverError> {
    ContextHandle::from_raw(context as usize).ok_or(DriverError::new(call, Status::INVALID_CONTEXT))
}

extern "C" fn run_host_function(data: *mut c_void) {
    // SAFETY: `launch_host_function` leaked this box, and the driver calls back once.
    let function = unsafe { Box::from_raw(data.cast::<HostFunction>()) };
    // The panic hook has printed it; unwinding into the driver would abort.
    drop(catch_unwind(AssertUnwindSafe(function)));
}

impl Cuda {
    /// Makes a call that older drivers lack, and whose arguments are all numbers and pointers.
    ///
    /// # Safety
    /// The arguments are those that the call takes.
    unsafe fn call_if_present(
        &self,
        name: &'static str,
        [a, b, c, d, e, f]: [usize; 6],
    ) -> Result<(), DriverError> {
        type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> u32;
        // SAFETY: a C function ignores the registers that it takes no argument in.
        let status = unsafe {
            self.library
                .get::<Call>(name)
                .map(|call| call(a, b, c, d, e, f))
        };
        match status.map_or(Status::NOT_SUPPORTED, Status) {
            Status(0) => Ok(()),
            error => Err(DriverError::new(name, error)),
        }
    }

    #[cfg_attr(not(feature = "harness"), allow(dead_code))]
    pub(crate) fn destroy_green_context(&self, green: ContextHandle) -> Result<(), DriverError> {
        // SAFETY: whoever loaded `Cuda` vouches for handles, and a green context has only one.
        unsafe { self.call_if_present("cuGreenCtxDestroy", [green.raw(), 0, 0, 0, 0, 0]) }
    }
}

impl sealed::Sealed for Cuda {
    fn begin_capture(&self, stream: StreamHandle) -> Result<(), DriverError> {
        const GLOBAL: c_uint = 0;
        call!(self.cuStreamBeginCapture(stream.as_ptr().cast(), GLOBAL))
    }

    fn end_capture(&self, stream: StreamHandle) -> Result<(), DriverError> {
        let mut graph = null_mut();
        call!(self.cuStreamEndCapture(stream.as_ptr().cast(), &mut graph))?;
        call!(self.cuGraphDestroy(graph))
    }

    fn create_green_context(&self, device: Device) -> Result<ContextHandle, DriverError> {
        const SM_RESOURCE: usize = 1;
        const DEFAULT_STREAM: usize = 1;
        let (mut resource, device) = ([0_u64; 64], ordinal(device) as usize);
        let (mut description, mut green, mut context) = (0_usize, 0_usize, null_mut());
        let all = resource.as_mut_ptr() as usize;
        // SAFETY: these are the documented arguments, and each result goes to a live local.
        unsafe {
            self.call_if_present(
                "cuDeviceGetDevResource",
                [device, all, SM_RESOURCE, 0, 0, 0],
            )?;
            self.call_if_present(
                "cuDevResourceGenerateDesc",
                [&raw mut description as usize, all, 1, 0, 0, 0],
            )?;
            self.call_if_present(
                "cuGreenCtxCreate",
                [
                    &raw mut green as usize,
                    description,
                    device,
                    DEFAULT_STREAM,
                    0,
                    0,
                ],
            )?;
            self.call_if_present(
                "cuCtxFromGreenCtx",
                [&raw mut context as usize, green, 0, 0, 0, 0],
            )?;
        }
        call!(self.cuCtxPushCurrent(context))?;
        non_null("cuCtxFromGreenCtx", context)
    }
}

impl Driver for Cuda {
    fn init(&self) -> Result<(), DriverError> {
        call!(self.cuInit(0))
    }

    fn device_count(&self) -> Result<u32, DriverError> {
        let mut count = 0;
        call!(self.cuDeviceGetCount(&mut count))?;
        Ok(count as u32)
    }

    fn device_attribute(&self, device: Device, attribute: Attribute) -> Result<i32, DriverError> {
        let mut value = 0;
        call!(self.cuDeviceGetAttribute(&mut value, attribute as c_int, ordinal(device)))?;
        Ok(value)
    }

    fn retain_primary(&self, device: Device) -> Result<ContextHandle, DriverError> {
        let mut context = null_mut();
        call!(self.cuDevicePrimaryCtxRetain(&mut context, ordinal(device)))?;
        non_null("cuDevicePrimaryCtxRetain", context)
    }

    fn release_primary(&self, device: Device) -> Result<(), DriverError> {
        call!(self.cuDevicePrimaryCtxRelease(ordinal(device)))
    }

    fn create_context(&self, device: Device) -> Result<ContextHandle, DriverError> {
        let mut context = null_mut();
        call!(self.cuCtxCreate(&mut context, 0, ordinal(device)))?;
        non_null("cuCtxCreate", context)
    }

    fn destroy_context(&self, context: ContextHandle) -> Result<(), DriverError> {
        call!(self.cuCtxDestroy(context.as_ptr().cast()))
    }

    fn push_context(&self, context: ContextHandle) -> Result<(), DriverError> {
        call!(self.cuCtxPushCurrent(context.as_ptr().cast()))
    }

    fn pop_context(&self) -> Result<(), DriverError> {
        call!(self.cuCtxPopCurrent(&mut null_mut()))
    }

    #[inline]
    fn set_context(&self, context: Option<ContextHandle>) -> Result<(), DriverError> {
        call!(self.cuCtxSetCurrent(context.map_or(null_mut(), ContextHandle::as_ptr).cast()))
    }

    #[inline]
    fn current_context(&self) -> Result<Option<ContextHandle>, DriverError> {
        let mut context = null_mut();
        call!(self.cuCtxGetCurrent(&mut context))?;
        Ok(ContextHandle::from_raw(context as usize))
    }

    #[inline]
    fn current_device(&self) -> Result<Device, DriverError> {
        let mut device = 0;
        call!(self.cuCtxGetDevice(&mut device))?;
        Ok(Device(device as u32))
    }

    fn synchronize_context(&self) -> Result<(), DriverError> {
        call!(self.cuCtxSynchronize())
    }

    fn priority_range(&self) -> Result<RangeInclusive<i32>, DriverError> {
        let (mut least_urgent, mut most_urgent) = (0, 0);
        call!(self.cuCtxGetStreamPriorityRange(&mut least_urgent, &mut most_urgent))?;
        Ok(most_urgent..=least_urgent)
    }

    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle, DriverError> {
        let mut stream = null_mut();
        call!(self.cuStreamCreateWithPriority(&mut stream, options.flags(), options.priority))?;
        Ok(StreamHandle::from_raw(stream as usize))
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result<(), DriverError> {
        call!(self.cuStreamDestroy(stream.as_ptr().cast()))
    }

    fn stream_flags(&self, stream: StreamHandle) -> Result<u32, DriverError> {
        let mut flags = 0;
        call!(self.cuStreamGetFlags(stream.as_ptr().cast(), &mut flags))?;
        Ok(flags)
    }

    fn stream_priority(&self, stream: StreamHandle) -> Result<i32, DriverError> {
        let mut priority = 0;
        call!(self.cuStreamGetPriority(stream.as_ptr().cast(), &mut priority))?;
        Ok(priority)
    }

    fn stream_context(&self, stream: StreamHandle) -> Result<ContextHandle, DriverError> {
        let mut context = null_mut();
        call!(self.cuStreamGetCtx(stream.as_ptr().cast(), &mut context))?;
        non_null("cuStreamGetCtx", context)
    }

    fn is_capturing(&self, stream: StreamHandle) -> Result<bool, DriverError> {
        let mut status = 0;
        call!(self.cuStreamIsCapturing(stream.as_ptr().cast(), &mut status))?;
        Ok(status != 0)
    }

    fn synchronize_stream(&self, stream: StreamHandle) -> Result<(), DriverError> {
        call!(self.cuStreamSynchronize(stream.as_ptr().cast()))
    }

    fn query_stream(&self, stream: StreamHandle) -> Result<(), DriverError> {
        call!(self.cuStreamQuery(stream.as_ptr().cast()))
    }

    fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<(), DriverError> {
        call!(self.cuStreamWaitEvent(stream.as_ptr().cast(), event.as_ptr().cast(), 0))
    }

    fn launch_host_function(
        &self,
        stream: StreamHandle,
        function: HostFunction,
    ) -> Result<(), DriverError> {
        let data = Box::into_raw(Box::new(function));
        call!(self.cuLaunchHostFunc(stream.as_ptr().cast(), run_host_function, data.cast()))
            // SAFETY: the launch failed, so the driver never calls back and the box is still ours.
            .inspect_err(|_| drop(unsafe { Box::from_raw(data) }))
    }

    fn create_event(&self) -> Result<EventHandle, DriverError> {
        let mut event = null_mut();
        call!(self.cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint))?;
        Ok(EventHandle::from_raw(event as usize))
    }

    fn destroy_event(&self, event: EventHandle) -> Result<(), DriverError> {
        call!(self.cuEventDestroy(event.as_ptr().cast()))
    }

    fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<(), DriverError> {
        call!(self.cuEventRecord(event.as_ptr().cast(), stream.as_ptr().cast()))
    }

    fn synchronize_event(&self, event: EventHandle) -> Result<(), DriverError> {
        call!(self.cuEventSynchronize(event.as_ptr().cast()))
    }

    fn query_event(&self, event: EventHandle) -> Result<(), DriverError> {
        call!(self.cuEventQuery(event.as_ptr().cast()))
    }

    fn allocate(&self, bytes: usize) -> Result<Address, DriverError> {
        let mut memory = 0;
        call!(self.cuMemAlloc(&mut memory, bytes))?;
        Ok(Address(memory))
    }

    fn free(&self, memory: Address) -> Result<(), DriverError> {
        call!(self.cuMemFree(memory.0))
    }

    fn allocate_async(&self, bytes: usize, stream: StreamHandle) -> Result<Address, DriverError> {
        let mut memory = 0;
        call!(self.cuMemAllocAsync(&mut memory, bytes, stream.as_ptr().cast()))?;
        Ok(Address(memory))
    }

    fn free_async(&self, memory: Address, stream: StreamHandle) -> Result<(), DriverError> {
        call!(self.cuMemFreeAsync(memory.0, stream.as_ptr().cast()))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Address, DriverError> {
        let mut memory = null_mut();
        call!(self.cuMemAllocHost(&mut memory, bytes))?;
        Ok(Address(memory as u64))
    }

    fn free_pinned(&self, memory: Address) -> Result<(), DriverError> {
        call!(self.cuMemFreeHost(memory.0 as *mut c_void))
    }

    fn fill(
        &self,
        memory: Address,
        value: u8,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<(), DriverError> {
        call!(self.cuMemsetD8Async(memory.0, value, bytes, stream.as_ptr().cast()))
    }

    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<(), DriverError> {
        call!(self.cuMemcpyAsync(to.0, from.0, bytes, stream.as_ptr().cast()))
    }
}

//! One GPU standing in for several.
//!
//! A device that the machine lacks is a context on one that it has. Making a context takes about
//! 170 ms, so they are kept from one program to the next; the hardware backend counts retains, and
//! empties a context when it would have died. Only the harness ever remaps devices.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::driver::{
    Address, Attribute, ContextHandle, Cuda, Device, Driver, DriverError, EventHandle,
    HostFunction, Status, StreamHandle, StreamOptions, sealed,
};
use crate::runner::coverage::plural;
use crate::runner::error::Error;
use crate::sync::lock;

type Result<T = ()> = std::result::Result<T, DriverError>;

#[derive(Default)]
struct Contexts {
    primaries: BTreeMap<Device, ContextHandle>,
    /// Private contexts in use, with the device that each passes for.
    in_use: BTreeMap<ContextHandle, Device>,
    /// Private contexts to use again, with their real device.
    idle: Vec<(ContextHandle, Device)>,
    /// Which of all those are green.
    green: BTreeSet<ContextHandle>,
}

pub(crate) struct ContextPool {
    cuda: Cuda,
    real_devices: u32,
    description: String,
    contexts: Mutex<Contexts>,
}

impl ContextPool {
    pub(crate) fn load() -> std::result::Result<Self, Error> {
        let advise = |cause: &dyn std::fmt::Display| {
            Error(format!("{cause}; `--backend model` needs no GPU"))
        };
        // SAFETY: all calls come through `HardwareBackend`, which refuses destroyed handles.
        let cuda = unsafe { Cuda::load() }.map_err(|error| advise(&error))?;
        let ask = || {
            cuda.init()?;
            Ok((
                cuda.device_count()?,
                cuda.device_name(Device(0))?,
                cuda.version()?,
            ))
        };
        let (real_devices, name, (major, minor)) = ask().map_err(|e: DriverError| advise(&e))?;
        let description = match cuda.is_mock() {
            true => "ctxcheck's mock libcuda, not a GPU".into(),
            false => format!("{name}, CUDA {major}.{minor}"),
        };
        Ok(Self {
            cuda,
            real_devices,
            description,
            contexts: Mutex::default(),
        })
    }

    /// Which driver answered.
    pub(crate) fn description(&self) -> &str {
        &self.description
    }

    pub(crate) fn emulation(&self, devices: u32) -> String {
        let kept = "contexts are pooled, so their destruction and retain counts are emulated";
        if devices <= self.real_devices {
            return kept.into();
        }
        let real = plural(self.real_devices.into(), "real one");
        format!("{devices} devices on {real}, each as a context of its own;\n{kept}")
    }

    pub(crate) fn with_devices(self: &Arc<Self>, devices: u32) -> Box<dyn Driver> {
        let pool = self.clone();
        Box::new(Emulated { pool, devices })
    }

    fn contexts(&self) -> MutexGuard<'_, Contexts> {
        lock(&self.contexts)
    }

    fn real(&self, device: Device) -> Device {
        Device(device.0 % self.real_devices)
    }
}

impl Drop for ContextPool {
    fn drop(&mut self) {
        let contexts = std::mem::take(&mut *self.contexts());
        for (device, context) in contexts.primaries {
            let _ = match self.real(device) == device {
                true => self.cuda.release_primary(device),
                false => self.cuda.destroy_context(context),
            };
        }
        let idle = contexts.idle.into_iter().map(|(context, _)| context);
        for context in idle.chain(contexts.in_use.into_keys()) {
            let _ = match contexts.green.contains(&context) {
                true => self.cuda.destroy_green_context(context),
                false => self.cuda.destroy_context(context),
            };
        }
    }
}

struct Emulated {
    pool: Arc<ContextPool>,
    devices: u32,
}

impl Emulated {
    fn real(&self, call: &'static str, device: Device) -> Result<Device> {
        let real = (device.0 < self.devices).then(|| self.pool.real(device));
        real.ok_or(DriverError::new(call, Status::INVALID_DEVICE))
    }

    fn take_context(&self, device: Device, is_green: bool) -> Result<ContextHandle> {
        let real = self.real("cuCtxCreate", device)?;
        let (cuda, mut contexts) = (&self.pool.cuda, self.pool.contexts());
        let suits =
            |&(context, on): &_| on == real && contexts.green.contains(&context) == is_green;
        let context = match contexts.idle.iter().rposition(suits) {
            Some(index) => {
                cuda.push_context(contexts.idle[index].0)?;
                contexts.idle.remove(index).0
            }
            None if is_green => sealed::Sealed::create_green_context(cuda, real)?,
            None => cuda.create_context(real)?,
        };
        contexts.green.extend(is_green.then_some(context));
        contexts.in_use.insert(context, device);
        Ok(context)
    }
}

macro_rules! forward {
    ($($method:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($parameter: $type),*) -> Result<$result> {
            self.pool.cuda.$method($($parameter),*)
        }
    )*};
}

impl sealed::Sealed for Emulated {
    forward! {
        begin_capture(stream: StreamHandle) -> ();
        end_capture(stream: StreamHandle) -> ();
    }

    /// On a driver that has none, a private context stands in.
    fn create_green_context(&self, device: Device) -> Result<ContextHandle> {
        match self.take_context(device, true) {
            Err(error) if error.status == Status::NOT_SUPPORTED => self.create_context(device),
            made => made,
        }
    }
}

impl Driver for Emulated {
    fn device_count(&self) -> Result<u32> {
        Ok(self.devices)
    }

    fn device_attribute(&self, device: Device, attribute: Attribute) -> Result<i32> {
        let real = self.real("cuDeviceGetAttribute", device)?;
        self.pool.cuda.device_attribute(real, attribute)
    }

    fn retain_primary(&self, device: Device) -> Result<ContextHandle> {
        let real = self.real("cuDevicePrimaryCtxRetain", device)?;
        let (cuda, mut contexts) = (&self.pool.cuda, self.pool.contexts());
        if let Some(&context) = contexts.primaries.get(&device) {
            return Ok(context);
        }
        let context = if real == device {
            cuda.retain_primary(real)?
        } else {
            let context = cuda.create_context(real)?;
            cuda.pop_context()?;
            context
        };
        contexts.primaries.insert(device, context);
        Ok(context)
    }

    fn release_primary(&self, device: Device) -> Result {
        self.real("cuDevicePrimaryCtxRelease", device).map(drop)
    }

    fn create_context(&self, device: Device) -> Result<ContextHandle> {
        self.take_context(device, false)
    }

    fn destroy_context(&self, context: ContextHandle) -> Result {
        let (cuda, mut contexts) = (&self.pool.cuda, self.pool.contexts());
        let not_private = DriverError::new("cuCtxDestroy", Status::INVALID_CONTEXT);
        let device = contexts.in_use.remove(&context).ok_or(not_private)?;
        contexts.idle.push((context, self.pool.real(device)));
        if cuda.current_context()? == Some(context) {
            cuda.pop_context()?;
        }
        Ok(())
    }

    fn current_device(&self) -> Result<Device> {
        let real = self.pool.cuda.current_device()?;
        let top = self.pool.cuda.current_context()?;
        let contexts = self.pool.contexts();
        let primaries = contexts
            .primaries
            .iter()
            .map(|(device, context)| (context, device));
        let mut known = primaries.chain(&contexts.in_use);
        let found = known.find(|(context, _)| Some(**context) == top);
        Ok(found.map_or(real, |(_, device)| *device))
    }

    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.pool.cuda.copy(to, from, bytes, stream) }
    }

    forward! {
        init() -> ();
        push_context(context: ContextHandle) -> ();
        pop_context() -> ();
        set_context(context: Option<ContextHandle>) -> ();
        current_context() -> Option<ContextHandle>;
        synchronize_context() -> ();
        priority_range() -> RangeInclusive<i32>;
        create_stream(options: StreamOptions) -> StreamHandle;
        destroy_stream(stream: StreamHandle) -> ();
        stream_flags(stream: StreamHandle) -> u32;
        stream_priority(stream: StreamHandle) -> i32;
        stream_context(stream: StreamHandle) -> ContextHandle;
        synchronize_stream(stream: StreamHandle) -> ();
        is_capturing(stream: StreamHandle) -> bool;
        query_stream(stream: StreamHandle) -> ();
        wait_event(stream: StreamHandle, event: EventHandle) -> ();
        launch_host_function(stream: StreamHandle, function: HostFunction) -> ();
        create_event() -> EventHandle;
        destroy_event(event: EventHandle) -> ();
        record_event(event: EventHandle, stream: StreamHandle) -> ();
        synchronize_event(event: EventHandle) -> ();
        query_event(event: EventHandle) -> ();
        allocate(bytes: usize) -> Address;
        free(memory: Address) -> ();
        allocate_async(bytes: usize, stream: StreamHandle) -> Address;
        free_async(memory: Address, stream: StreamHandle) -> ();
        allocate_pinned(bytes: usize) -> Address;
        free_pinned(memory: Address) -> ();
        fill(memory: Address, value: u8, bytes: usize, stream: StreamHandle) -> ();
    }
}

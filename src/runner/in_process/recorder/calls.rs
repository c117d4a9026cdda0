//! Each driver call, on its way through the recorder.

use std::ops::RangeInclusive;

use super::state::{Purpose, Recorder, Result};
use crate::driver::{
    Address, Attribute, ContextHandle, Device, Driver, EventHandle, HostFunction, StreamHandle,
    StreamOptions, sealed,
};
use crate::runner::in_process::backend::{Resource, unmatched_release};
use crate::runner::timeline::OrderingCall;

impl Recorder {
    fn make<T: Copy>(
        &self,
        name: &'static str,
        resource: fn(T) -> Resource,
        call: impl FnOnce(&dyn Driver) -> Result<T>,
    ) -> Result<T> {
        let made = self.call(name, Purpose::Other, call)?;
        self.state()
            .ownership
            .set_owned(resource(made), self.by_subject);
        Ok(made)
    }

    /// Reports a release that the driver will accept at the cost of foreign code's retain.
    fn match_release(&self, device: Device) {
        let mut state = self.state();
        let foreign = state.ownership.retains(device).foreign;
        if (1..=foreign).contains(&self.backend.retain_count(device)) {
            self.collect_events(&mut state);
            state.effects.push(unmatched_release(device));
        }
    }
}

/// The calls of which nothing is noted unless they fail.
macro_rules! forward {
    ($($name:literal $method:ident($($parameter:ident: $type:ty),*) -> $result:ty, $purpose:expr;)*) => {$(
        fn $method(&self, $($parameter: $type),*) -> Result<$result> {
            use Purpose::*;
            self.call($name, $purpose, |driver| driver.$method($($parameter),*))
        }
    )*};
}

impl sealed::Sealed for Recorder {
    fn create_green_context(&self, device: Device) -> Result<ContextHandle> {
        let create = |driver: &dyn Driver| driver.create_green_context(device);
        let context = self.make("cuGreenCtxCreate", Resource::Context, create)?;
        self.state().ownership.retains(device).foreign += 1;
        Ok(context)
    }
}

impl Driver for Recorder {
    forward! {
        "cuInit" init() -> (), Other;
        "cuDeviceGetCount" device_count() -> u32, Query;
        "cuDeviceGetAttribute" device_attribute(device: Device, attribute: Attribute) -> i32, Query;
        "cuCtxPushCurrent" push_context(context: ContextHandle) -> (), Other;
        "cuCtxPopCurrent" pop_context() -> (), PopContext;
        "cuCtxSetCurrent" set_context(context: Option<ContextHandle>) -> (), SetContext(context);
        "cuCtxGetCurrent" current_context() -> Option<ContextHandle>, GetContext;
        "cuCtxGetDevice" current_device() -> Device, Query;
        "cuCtxGetStreamPriorityRange" priority_range() -> RangeInclusive<i32>, Query;
        "cuStreamDestroy" destroy_stream(it: StreamHandle) -> (), Release(Resource::Stream(it));
        "cuStreamGetFlags" stream_flags(stream: StreamHandle) -> u32, Query;
        "cuStreamGetPriority" stream_priority(stream: StreamHandle) -> i32, Query;
        "cuStreamGetCtx" stream_context(stream: StreamHandle) -> ContextHandle, Query;
        "cuStreamIsCapturing" is_capturing(stream: StreamHandle) -> bool, Query;
        "cuStreamQuery" query_stream(stream: StreamHandle) -> (), Query;
        "cuEventDestroy" destroy_event(event: EventHandle) -> (), Release(Resource::Event(event));
        "cuEventQuery" query_event(event: EventHandle) -> (), Query;
        "cuMemFree" free(memory: Address) -> (), Release(Resource::Memory(memory));
        "cuMemFreeAsync" free_async(memory: Address, stream: StreamHandle) -> (),
            Release(Resource::Memory(memory));
        "cuMemFreeHost" free_pinned(memory: Address) -> (), Release(Resource::Pinned(memory));
    }

    fn retain_primary(&self, device: Device) -> Result<ContextHandle> {
        let retain = |driver: &dyn Driver| driver.retain_primary(device);
        let context = self.call("cuDevicePrimaryCtxRetain", Purpose::Other, retain)?;
        self.state().ownership.retains(device).foreign += u32::from(!self.by_subject);
        Ok(context)
    }

    fn release_primary(&self, device: Device) -> Result {
        self.call(
            "cuDevicePrimaryCtxRelease",
            Purpose::ReleasePrimary(device),
            |driver| {
                if self.by_subject {
                    self.match_release(device);
                } else {
                    let mut state = self.state();
                    let retains = state.ownership.retains(device);
                    retains.foreign = retains.foreign.saturating_sub(1);
                }
                driver.release_primary(device)
            },
        )?;
        let mut state = self.state();
        self.collect_events(&mut state);
        // A release that failed may have been tried again.
        let retains = state.ownership.retains(device);
        let subjects = self
            .backend
            .retain_count(device)
            .saturating_sub(retains.foreign);
        retains.release_failed = retains.release_failed.min(subjects);
        Ok(())
    }

    fn create_context(&self, device: Device) -> Result<ContextHandle> {
        self.make("cuCtxCreate", Resource::Context, |driver| {
            driver.create_context(device)
        })
    }

    fn destroy_context(&self, context: ContextHandle) -> Result {
        let purpose = Purpose::Release(Resource::Context(context));
        self.call("cuCtxDestroy", purpose, |driver| {
            driver.destroy_context(context)
        })?;
        self.collect_events(&mut self.state());
        Ok(())
    }

    fn synchronize_context(&self) -> Result {
        self.call("cuCtxSynchronize", Purpose::Other, |driver| {
            driver.synchronize_context()
        })?;
        self.note(|| OrderingCall::SynchronizeContext(self.backend.top()));
        Ok(())
    }

    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle> {
        let create = |driver: &dyn Driver| driver.create_stream(options);
        let stream = self.make("cuStreamCreateWithPriority", Resource::Stream, create)?;
        self.state().stream_options.insert(stream.raw(), options);
        Ok(stream)
    }

    fn synchronize_stream(&self, stream: StreamHandle) -> Result {
        let synchronize = |driver: &dyn Driver| driver.synchronize_stream(stream);
        self.call("cuStreamSynchronize", Purpose::Other, synchronize)?;
        self.note(|| OrderingCall::SynchronizeStream(self.see_stream(stream, true)));
        Ok(())
    }

    fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result {
        let wait = |driver: &dyn Driver| driver.wait_event(stream, event);
        self.call("cuStreamWaitEvent", Purpose::Other, wait)?;
        self.note(|| OrderingCall::Wait(Some(self.see_stream(stream, true)), event.raw()));
        Ok(())
    }

    fn launch_host_function(&self, stream: StreamHandle, function: HostFunction) -> Result {
        let launch = |driver: &dyn Driver| driver.launch_host_function(stream, function);
        self.queue("cuLaunchHostFunc", stream, launch)
    }

    fn create_event(&self) -> Result<EventHandle> {
        self.make("cuEventCreate", Resource::Event, |driver| {
            driver.create_event()
        })
    }

    fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result {
        let record = |driver: &dyn Driver| driver.record_event(event, stream);
        self.call("cuEventRecord", Purpose::Other, record)?;
        self.note(|| OrderingCall::Record(self.see_stream(stream, true), event.raw()));
        Ok(())
    }

    fn synchronize_event(&self, event: EventHandle) -> Result {
        let synchronize = |driver: &dyn Driver| driver.synchronize_event(event);
        self.call("cuEventSynchronize", Purpose::Other, synchronize)?;
        self.note(|| OrderingCall::Wait(None, event.raw()));
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.make("cuMemAlloc", Resource::Memory, |driver| {
            driver.allocate(bytes)
        })
    }

    fn allocate_async(&self, bytes: usize, stream: StreamHandle) -> Result<Address> {
        let allocate = |driver: &dyn Driver| driver.allocate_async(bytes, stream);
        self.make("cuMemAllocAsync", Resource::Memory, allocate)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Address> {
        let allocate = |driver: &dyn Driver| driver.allocate_pinned(bytes);
        self.make("cuMemAllocHost", Resource::Pinned, allocate)
    }

    fn fill(&self, memory: Address, value: u8, bytes: usize, stream: StreamHandle) -> Result {
        let fill = |driver: &dyn Driver| driver.fill(memory, value, bytes, stream);
        self.queue("cuMemsetD8Async", stream, fill)
    }

    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result {
        // SAFETY: the caller's promise is passed on.
        let copy = |driver: &dyn Driver| unsafe { driver.copy(to, from, bytes, stream) };
        self.queue("cuMemcpyAsync", stream, copy)
    }
}

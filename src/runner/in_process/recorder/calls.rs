//! Each driver call, on its way through the recorder.

use std::ops::RangeInclusive;

use super::{Recorder, Result};
use crate::driver::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    Status, StreamHandle, StreamOptions, sealed,
};
use crate::finding::Kind;
use crate::program::Gpu;
use crate::runner::in_process::books::{Resource, ResourceEntry};
use crate::runner::timeline::Call;

impl sealed::Sealed for Recorder {}

impl Driver for Recorder {
    fn init(&self) -> Result {
        self.enter("cuInit")?.init()
    }

    fn device_count(&self) -> Result<u32> {
        self.enter("cuDeviceGetCount")?.device_count()
    }

    fn device_attribute(&self, device: Device, attribute: Attribute) -> Result<i32> {
        self.enter("cuDeviceGetAttribute")?
            .device_attribute(device, attribute)
    }

    fn retain_primary(&self, device: Device) -> Result<ContextHandle> {
        let context = self
            .enter("cuDevicePrimaryCtxRetain")?
            .retain_primary(device)?;
        Ok(self.note_context(context, device, true))
    }

    fn release_primary(&self, device: Device) -> Result {
        const CALL: &str = "cuDevicePrimaryCtxRelease";
        let retained = self
            .state()
            .books
            .primary(Gpu(device.0))
            .and_then(|(context, entry)| {
                let own = if self.by_subject {
                    entry.subjects
                } else {
                    entry.references
                };
                (own > 0).then_some(context)
            });
        self.enter_to_give_back(CALL, retained)?;
        // The driver would accept it at the cost of someone else's retain.
        let Some(context) = retained else {
            let message =
                format!("the library released primary({device}), which it had not retained");
            self.state()
                .books
                .violation(Kind::UnmatchedRelease, message);
            return Err(DriverError::new(CALL, Status::INVALID_CONTEXT));
        };
        self.backend().release_primary(device)?;
        self.gave_back(context);
        Ok(())
    }

    fn create_context(&self, device: Device) -> Result<ContextHandle> {
        let context = self.enter("cuCtxCreate")?.create_context(device)?;
        Ok(self.note_context(context, device, false))
    }

    fn destroy_context(&self, context: ContextHandle) -> Result {
        const CALL: &str = "cuCtxDestroy";
        self.enter_to_give_back(CALL, Some(context))?;
        self.require_context(CALL, context)?;
        self.backend().destroy_context(context)?;
        self.gave_back(context);
        Ok(())
    }

    fn push_context(&self, context: ContextHandle) -> Result {
        const CALL: &str = "cuCtxPushCurrent";
        let backend = self.enter(CALL)?;
        self.require_context(CALL, context)?;
        backend.push_context(context)
    }

    fn pop_context(&self) -> Result {
        self.enter("cuCtxPopCurrent")?.pop_context()
    }

    fn set_context(&self, context: Option<ContextHandle>) -> Result {
        const CALL: &str = "cuCtxSetCurrent";
        let backend = self.enter(CALL)?;
        context.map_or(Ok(()), |context| self.require_context(CALL, context))?;
        backend.set_context(context)
    }

    fn current_context(&self) -> Result<Option<ContextHandle>> {
        self.enter("cuCtxGetCurrent")?.current_context()
    }

    fn current_device(&self) -> Result<Device> {
        self.enter("cuCtxGetDevice")?.current_device()
    }

    fn synchronize_context(&self) -> Result {
        self.on_stream("cuCtxSynchronize", StreamHandle::LEGACY)?
            .synchronize_context()?;
        self.note(|| Call::SynchronizeContext(self.see(self.top()).pop()));
        Ok(())
    }

    fn priority_range(&self) -> Result<RangeInclusive<i32>> {
        self.on_stream("cuCtxGetStreamPriorityRange", StreamHandle::LEGACY)?
            .priority_range()
    }

    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle> {
        let create = |backend: &dyn Driver| backend.create_stream(options);
        self.make(
            "cuStreamCreateWithPriority",
            Some(options),
            create,
            Resource::Stream,
        )
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result {
        self.destroy("cuStreamDestroy", Resource::Stream(stream))
    }

    fn stream_flags(&self, stream: StreamHandle) -> Result<u32> {
        self.on_stream("cuStreamGetFlags", stream)?
            .stream_flags(stream)
    }

    fn stream_priority(&self, stream: StreamHandle) -> Result<i32> {
        self.on_stream("cuStreamGetPriority", stream)?
            .stream_priority(stream)
    }

    fn stream_context(&self, stream: StreamHandle) -> Result<ContextHandle> {
        self.on_stream("cuStreamGetCtx", stream)?
            .stream_context(stream)
    }

    fn synchronize_stream(&self, stream: StreamHandle) -> Result {
        self.on_stream("cuStreamSynchronize", stream)?
            .synchronize_stream(stream)?;
        self.note(|| Call::SynchronizeStream(self.lane(stream, true)));
        Ok(())
    }

    fn query_stream(&self, stream: StreamHandle) -> Result {
        self.on_stream("cuStreamQuery", stream)?
            .query_stream(stream)
    }

    fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result {
        const CALL: &str = "cuStreamWaitEvent";
        let backend = self.on_stream(CALL, stream)?;
        self.require_event(CALL, event)?;
        backend.wait_event(stream, event)?;
        self.note(|| Call::Wait(Some(self.lane(stream, true)), event.raw()));
        Ok(())
    }

    fn launch_host_function(&self, stream: StreamHandle, function: HostFunction) -> Result {
        self.queue("cuLaunchHostFunc", stream)?;
        self.backend().launch_host_function(stream, function)
    }

    fn create_event(&self) -> Result<EventHandle> {
        self.make(
            "cuEventCreate",
            None,
            |backend| backend.create_event(),
            Resource::Event,
        )
    }

    fn destroy_event(&self, event: EventHandle) -> Result {
        self.destroy("cuEventDestroy", Resource::Event(event))
    }

    fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result {
        const CALL: &str = "cuEventRecord";
        let backend = self.on_stream(CALL, stream)?;
        self.require_event(CALL, event)?;
        backend.record_event(event, stream)?;
        self.note(|| Call::Record(self.lane(stream, true), event.raw()));
        Ok(())
    }

    fn synchronize_event(&self, event: EventHandle) -> Result {
        const CALL: &str = "cuEventSynchronize";
        let backend = self.enter(CALL)?;
        self.require_event(CALL, event)?;
        backend.synchronize_event(event)?;
        self.note(|| Call::Wait(None, event.raw()));
        Ok(())
    }

    fn query_event(&self, event: EventHandle) -> Result {
        const CALL: &str = "cuEventQuery";
        let backend = self.enter(CALL)?;
        self.require_event(CALL, event)?;
        backend.query_event(event)
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        let allocate = |backend: &dyn Driver| backend.allocate(bytes);
        let memory = self.make("cuMemAlloc", None, allocate, Resource::Memory)?;
        self.allocated(memory, bytes)
    }

    fn free(&self, memory: Address) -> Result {
        self.destroy("cuMemFree", Resource::Memory(memory))
    }

    fn allocate_async(&self, bytes: usize, stream: StreamHandle) -> Result<Address> {
        let entry = ResourceEntry {
            context: self.enter_on("cuMemAllocAsync", stream)?,
            owed: self.by_subject && bytes > 0,
            outlives_context: true,
            options: None,
        };
        let memory = self.backend().allocate_async(bytes, stream)?;
        self.state().books.add(Resource::Memory(memory), entry);
        Ok(memory)
    }

    fn free_async(&self, memory: Address, stream: StreamHandle) -> Result {
        const CALL: &str = "cuMemFreeAsync";
        let resource = Resource::Memory(memory);
        self.enter_to_destroy(CALL, resource)?;
        self.owner(CALL, stream)?;
        if let Some(mut experiment) = self.experiment() {
            experiment.freeing(self.backend(), resource)?;
        }
        self.backend().free_async(memory, stream)?;
        self.state().books.remove(resource);
        Ok(())
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Address> {
        let allocate = |backend: &dyn Driver| backend.allocate_pinned(bytes);
        let memory = self.make("cuMemAllocHost", None, allocate, Resource::Pinned)?;
        self.allocated(memory, bytes)
    }

    fn free_pinned(&self, memory: Address) -> Result {
        self.destroy("cuMemFreeHost", Resource::Pinned(memory))
    }

    fn fill(&self, memory: Address, value: u8, bytes: usize, stream: StreamHandle) -> Result {
        let fill = || self.backend().fill(memory, value, bytes, stream);
        self.transfer("cuMemsetD8Async", stream, fill)
    }

    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result {
        // SAFETY: the caller's promise is passed on.
        let copy = || unsafe { self.backend().copy(to, from, bytes, stream) };
        self.transfer("cuMemcpyAsync", stream, copy)
    }
}

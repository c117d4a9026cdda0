//! A real driver as a backend. A call with a destroyed handle is reported, and never reaches it.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard};

use super::confirm::{Experiment, Timing};
use super::handle_table::HandleTable;
use super::tracked::{Event, LiveResource, Resource, TrackedDriver, unmatched_release};
use crate::driver::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    Status, StreamHandle, StreamOptions, sealed,
};
use crate::program::{Gpu, Thread};
use crate::runner::observation::Stack;
use crate::runner::seen::SeenContext;
use crate::sync::lock;

type Result<T = ()> = std::result::Result<T, DriverError>;

pub(crate) struct HardwareBackend {
    real: Box<dyn Driver>,
    table: Mutex<HandleTable>,
    experiment: Option<Mutex<Experiment>>,
}

impl HardwareBackend {
    /// `timing` is for a run that tries to confirm a race.
    pub(crate) fn new(real: Box<dyn Driver>, timing: Option<Timing>) -> Self {
        Self {
            real,
            table: Mutex::default(),
            experiment: timing.map(|timing| Mutex::new(Experiment::new(timing))),
        }
    }

    pub(crate) fn take_experiment(&self) -> Experiment {
        let mut taken = Experiment::new(Timing::OneAtATime);
        if let Some(mut experiment) = self.experiment() {
            std::mem::swap(&mut taken, &mut experiment);
        }
        taken
    }

    fn table(&self) -> MutexGuard<'_, HandleTable> {
        lock(&self.table)
    }

    fn experiment(&self) -> Option<MutexGuard<'_, Experiment>> {
        self.experiment.as_ref().map(lock)
    }

    fn top_handle(&self) -> Option<ContextHandle> {
        self.real.current_context().ok().flatten()
    }

    fn see(&self, context: ContextHandle) -> Option<SeenContext> {
        self.table().contexts.get(&context).map(|entry| entry.seen)
    }

    /// A released primary context keeps its handle, which can still be bound.
    fn require_context(&self, call: &'static str, context: ContextHandle) -> Result {
        let mut table = self.table();
        match table.contexts.get(&context) {
            Some(entry) if entry.seen.primary || entry.references > 0 => Ok(()),
            _ => Err(table.refuse(call, "context", Status::INVALID_CONTEXT)),
        }
    }

    /// Gives the current context. With none, the driver has its own answer.
    fn require_top(&self, call: &'static str) -> Result<Option<SeenContext>> {
        let Some(top) = self.top_handle() else {
            return Ok(None);
        };
        let mut table = self.table();
        match table.contexts.get(&top) {
            Some(entry) if entry.references > 0 => Ok(Some(entry.seen)),
            _ => Err(table.refuse(call, "context", Status::CONTEXT_IS_DESTROYED)),
        }
    }

    /// Gives the resource's context.
    fn require(&self, call: &'static str, resource: Resource) -> Result<Option<SeenContext>> {
        let mut table = self.table();
        match table.get(resource) {
            Some(live) => Ok(live.context),
            None => Err(table.refuse(call, resource.noun(), Status::INVALID_HANDLE)),
        }
    }

    fn require_stream(
        &self,
        call: &'static str,
        stream: StreamHandle,
    ) -> Result<Option<SeenContext>> {
        match stream.is_default() {
            true => self.require_top(call),
            false => self.require(call, Resource::Stream(stream)),
        }
    }

    /// Makes something in the current context.
    fn make<T: Copy>(
        &self,
        call: &'static str,
        (resource, bytes): (fn(T) -> Resource, usize),
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let context = self.require_top(call)?;
        let made = make()?;
        let resource = resource(made);
        if let Some(SeenContext { gpu, .. }) = context
            && resource != Resource::Pinned(Address(0))
        {
            self.table().add(
                LiveResource {
                    resource,
                    gpu,
                    context,
                },
                bytes,
            );
        }
        if let Some(mut experiment) = self.experiment()
            && let Resource::Memory(memory) | Resource::Pinned(memory) = resource
            && let Some(context) = self.top_handle()
        {
            experiment.allocated(&*self.real, context, memory, bytes)?;
        }
        Ok(made)
    }

    fn before_free(&self, resource: Resource) -> Result {
        self.experiment()
            .map_or(Ok(()), |mut it| it.freeing(&*self.real, resource))
    }

    fn destroy(&self, resource: Resource) -> Result {
        self.before_free(resource)?;
        match resource {
            Resource::Context(context) => self.real.destroy_context(context),
            Resource::Stream(stream) => self.real.destroy_stream(stream),
            Resource::Event(event) => self.real.destroy_event(event),
            Resource::Memory(memory) => self.real.free(memory),
            Resource::Pinned(memory) => self.real.free_pinned(memory),
        }?;
        self.table().remove(resource);
        Ok(())
    }

    /// A "destroyed" context only goes back to the pool, so its contents are destroyed one by one.
    fn remove_reference(&self, context: ContextHandle) {
        let inside = self.table().remove_reference(context);
        for resource in inside {
            let _ = self.destroy(resource);
        }
    }

    fn transfer(
        &self,
        call: &'static str,
        stream: StreamHandle,
        queue: impl FnOnce() -> Result,
    ) -> Result {
        self.require_stream(call, stream)?;
        match self.experiment() {
            Some(mut experiment) => experiment.transfer(&*self.real, stream, queue),
            None => queue(),
        }
    }
}

impl TrackedDriver for HardwareBackend {
    fn driver(&self) -> &dyn Driver {
        self
    }

    fn begin_step(&self, step: Option<(u64, Thread)>) {
        if let Some(mut experiment) = self.experiment() {
            experiment.step = step.map_or(0, |(number, _)| number);
        }
    }

    fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.table().events)
    }

    fn top(&self) -> Option<SeenContext> {
        self.see(self.top_handle()?)
    }

    fn stack(&self) -> Stack {
        Stack::Top(self.top())
    }

    /// Hardware shows it only by popping.
    fn last_stack(&self) -> Stack {
        let pop = || {
            self.top_handle()
                .filter(|_| self.real.pop_context().is_ok())
        };
        let mut stack: Vec<_> = std::iter::from_fn(pop).collect();
        stack.reverse();
        // The subject's thread-local destructors have yet to run.
        for &context in &stack {
            let _ = self.real.push_context(context);
        }
        Stack::Whole(stack.into_iter().filter_map(|it| self.see(it)).collect())
    }

    fn live_contexts(&self) -> Vec<SeenContext> {
        self.table()
            .live_contexts()
            .map(|(_, it)| it.seen)
            .collect()
    }

    fn live_resources(&self) -> Vec<LiveResource> {
        self.table().live_resources().collect()
    }

    fn retain_count(&self, device: Device) -> u32 {
        let primary = self.table().live_primary(Gpu(device.0));
        primary.map_or(0, |(_, entry)| entry.references)
    }

    fn stream_owner(&self, stream: StreamHandle) -> Option<SeenContext> {
        self.table().get(Resource::Stream(stream))?.context
    }

    fn memory_device(&self, address: Address) -> Option<Gpu> {
        self.table().memory_at(address).map(|live| live.gpu)
    }

    fn stream_context_for(
        &self,
        call: &'static str,
        stream: StreamHandle,
    ) -> Result<ContextHandle> {
        self.require_stream(call, stream)?;
        let context = self.real.stream_context(stream);
        context.map_err(|error| DriverError::new(call, error.status))
    }

    fn clean_up(&self) {
        for live in self.live_resources() {
            let _ = self.destroy(live.resource);
        }
        let table = std::mem::take(&mut *self.table());
        // The pool keeps primary contexts whatever their retains.
        for (context, _) in table.live_contexts().filter(|(_, it)| !it.seen.primary) {
            let _ = self.real.destroy_context(context);
        }
    }
}

/// Passes a call on, once each of the named checks has accepted its argument.
macro_rules! forward {
    ($($method:ident($($parameter:ident: $type:ty),*) -> $result:ty
        $(, $check:ident($call:literal $(, $argument:expr)?))*;)*) => {$(
        fn $method(&self, $($parameter: $type),*) -> Result<$result> {
            $(self.$check($call $(, $argument)?)?;)*
            self.real.$method($($parameter),*)
        }
    )*};
}

impl sealed::Sealed for HardwareBackend {
    forward! {
        begin_capture(stream: StreamHandle) -> (), require_stream("cuStreamBeginCapture", stream);
        end_capture(stream: StreamHandle) -> (), require_stream("cuStreamEndCapture", stream);
    }

    fn create_green_context(&self, device: Device) -> Result<ContextHandle> {
        // As a real one does, it holds the primary context.
        self.retain_primary(device)?;
        let context = self.real.create_green_context(device)?;
        self.table().add_reference(context, Gpu(device.0), false);
        Ok(context)
    }
}

impl Driver for HardwareBackend {
    forward! {
        init() -> ();
        device_count() -> u32;
        device_attribute(device: Device, attribute: Attribute) -> i32;
        push_context(context: ContextHandle) -> (), require_context("cuCtxPushCurrent", context);
        pop_context() -> ();
        current_context() -> Option<ContextHandle>;
        current_device() -> Device;
        synchronize_context() -> (), require_top("cuCtxSynchronize");
        priority_range() -> RangeInclusive<i32>, require_top("cuCtxGetStreamPriorityRange");
        stream_flags(stream: StreamHandle) -> u32, require_stream("cuStreamGetFlags", stream);
        stream_priority(stream: StreamHandle) -> i32, require_stream("cuStreamGetPriority", stream);
        stream_context(stream: StreamHandle) -> ContextHandle,
            require_stream("cuStreamGetCtx", stream);
        synchronize_stream(stream: StreamHandle) -> (),
            require_stream("cuStreamSynchronize", stream);
        is_capturing(stream: StreamHandle) -> bool, require_stream("cuStreamIsCapturing", stream);
        query_stream(stream: StreamHandle) -> (), require_stream("cuStreamQuery", stream);
        wait_event(stream: StreamHandle, event: EventHandle) -> (),
            require_stream("cuStreamWaitEvent", stream),
            require("cuStreamWaitEvent", Resource::Event(event));
        launch_host_function(stream: StreamHandle, function: HostFunction) -> (),
            require_stream("cuLaunchHostFunc", stream);
        record_event(event: EventHandle, stream: StreamHandle) -> (),
            require_stream("cuEventRecord", stream),
            require("cuEventRecord", Resource::Event(event));
        synchronize_event(event: EventHandle) -> (),
            require("cuEventSynchronize", Resource::Event(event));
        query_event(event: EventHandle) -> (), require("cuEventQuery", Resource::Event(event));
    }

    fn retain_primary(&self, device: Device) -> Result<ContextHandle> {
        let context = self.real.retain_primary(device)?;
        self.table().add_reference(context, Gpu(device.0), true);
        Ok(context)
    }

    /// The pool has the only real retain, so these are counted here.
    fn release_primary(&self, device: Device) -> Result {
        self.real.release_primary(device)?;
        let primary = self.table().live_primary(Gpu(device.0));
        let Some((context, _)) = primary else {
            self.table().note(unmatched_release(device));
            return Err(DriverError::new(
                "cuDevicePrimaryCtxRelease",
                Status::INVALID_CONTEXT,
            ));
        };
        self.remove_reference(context);
        Ok(())
    }

    fn create_context(&self, device: Device) -> Result<ContextHandle> {
        let context = self.real.create_context(device)?;
        self.table().add_reference(context, Gpu(device.0), false);
        Ok(context)
    }

    fn destroy_context(&self, context: ContextHandle) -> Result {
        self.require_context("cuCtxDestroy", context)?;
        self.real.destroy_context(context)?;
        self.remove_reference(context);
        Ok(())
    }

    fn set_context(&self, context: Option<ContextHandle>) -> Result {
        context.map_or(Ok(()), |it| self.require_context("cuCtxSetCurrent", it))?;
        self.real.set_context(context)
    }

    fn create_stream(&self, options: StreamOptions) -> Result<StreamHandle> {
        let create = || self.real.create_stream(options);
        self.make("cuStreamCreateWithPriority", (Resource::Stream, 0), create)
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result {
        if !stream.is_default() {
            self.require_stream("cuStreamDestroy", stream)?;
        }
        self.destroy(Resource::Stream(stream))
    }

    fn create_event(&self) -> Result<EventHandle> {
        self.make("cuEventCreate", (Resource::Event, 0), || {
            self.real.create_event()
        })
    }

    fn destroy_event(&self, event: EventHandle) -> Result {
        self.require("cuEventDestroy", Resource::Event(event))?;
        self.destroy(Resource::Event(event))
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.make("cuMemAlloc", (Resource::Memory, bytes), || {
            self.real.allocate(bytes)
        })
    }

    /// The driver itself refuses an address that it does not know.
    fn free(&self, memory: Address) -> Result {
        self.destroy(Resource::Memory(memory))
    }

    fn allocate_async(&self, bytes: usize, stream: StreamHandle) -> Result<Address> {
        let owner = self.require_stream("cuMemAllocAsync", stream)?;
        let memory = self.real.allocate_async(bytes, stream)?;
        if let Some(SeenContext { gpu, .. }) = owner.filter(|_| bytes > 0) {
            let (resource, context) = (Resource::Memory(memory), None);
            self.table().add(
                LiveResource {
                    resource,
                    gpu,
                    context,
                },
                bytes,
            );
        }
        Ok(memory)
    }

    fn free_async(&self, memory: Address, stream: StreamHandle) -> Result {
        self.require_stream("cuMemFreeAsync", stream)?;
        self.before_free(Resource::Memory(memory))?;
        self.real.free_async(memory, stream)?;
        self.table().remove(Resource::Memory(memory));
        Ok(())
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Address> {
        let allocate = || self.real.allocate_pinned(bytes);
        self.make("cuMemAllocHost", (Resource::Pinned, bytes), allocate)
    }

    fn free_pinned(&self, memory: Address) -> Result {
        self.destroy(Resource::Pinned(memory))
    }

    fn fill(&self, memory: Address, value: u8, bytes: usize, stream: StreamHandle) -> Result {
        let fill = || self.real.fill(memory, value, bytes, stream);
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
        let copy = || unsafe { self.real.copy(to, from, bytes, stream) };
        self.transfer("cuMemcpyAsync", stream, copy)
    }
}

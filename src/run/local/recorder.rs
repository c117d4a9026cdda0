//! The driver that subjects get: it notes what they do, makes chosen calls fail, and keeps
//! undefined calls away from the backend.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use driver_mock::check::{MisuseKind, Violation};

use super::books::{Books, Resource, ResourceEntry};
use super::confirm::{Experiment, Timing};
use crate::driver::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    Model, Status, StreamHandle, StreamOptions, sealed,
};
use crate::finding::{Finding, Kind};
use crate::program::{Gpu, Thread};
use crate::run::timeline::{Call, Lane};
use crate::run::{Effect, Made, SeenContext, Stack};

type Result<T = ()> = std::result::Result<T, DriverError>;

#[derive(Default)]
struct State {
    books: Books,
    /// How many more of the subject's calls it takes to reach the one that fails.
    fault_in: Option<u32>,
    failed_call: Option<&'static str>,
    /// The number of the step that is being taken, from 1, or 0 outside the steps.
    step: u64,
    threads_of_steps: BTreeMap<u64, Thread>,
    /// The model's first race, with the step of its first access.
    first_race: Option<(u64, Finding)>,
    /// The subject's calls that order work, while a step wants them.
    timeline: Option<Vec<Call>>,
}

struct Shared {
    backend: Arc<dyn Driver>,
    model: Option<Model>,
    state: Mutex<State>,
    experiment: Option<Mutex<Experiment>>,
}

#[derive(Clone)]
pub(super) struct Recorder {
    shared: Arc<Shared>,
    /// Foreign code's calls never fail on purpose, and what it makes is not the subject's debt.
    by_subject: bool,
}

impl Recorder {
    pub(super) fn on_model(model: Model) -> Self {
        Self::new(Arc::new(model.clone()), Some(model), None)
    }

    pub(super) fn on_hardware(backend: Arc<dyn Driver>, timing: Option<Timing>) -> Self {
        Self::new(backend, None, timing)
    }

    fn new(backend: Arc<dyn Driver>, model: Option<Model>, timing: Option<Timing>) -> Self {
        Self {
            shared: Arc::new(Shared {
                backend,
                model,
                state: Mutex::default(),
                experiment: timing.map(|timing| Mutex::new(Experiment::new(timing))),
            }),
            by_subject: true,
        }
    }

    pub(super) fn for_foreign_code(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            by_subject: false,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let state = self.shared.state.lock();
        state.unwrap_or_else(PoisonError::into_inner)
    }

    fn backend(&self) -> &dyn Driver {
        &*self.shared.backend
    }

    fn experiment(&self) -> Option<MutexGuard<'_, Experiment>> {
        let experiment = self.shared.experiment.as_ref()?.lock();
        Some(experiment.unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn take_experiment(&self) -> Experiment {
        let mut taken = Experiment::new(Timing::OneAtATime);
        if let Some(mut experiment) = self.experiment() {
            std::mem::swap(&mut taken, &mut experiment);
        }
        taken
    }

    pub(super) fn take_first_race(&self) -> Option<(u64, Finding)> {
        self.state().first_race.take()
    }

    /// `step` is the number and thread of one of the program's own steps.
    pub(super) fn begin_step(&self, step: Option<(u64, Thread)>, fault: Option<u32>) {
        let mut state = self.state();
        state.fault_in = fault;
        state.step = step.map_or(0, |(number, _)| number);
        state.threads_of_steps.extend(step);
        if let Some(model) = &self.shared.model {
            model.machine().lock().call_mut().tag = state.step;
        }
    }

    /// Adds what only the model can see. Lifetimes are in the books, which hardware has too.
    fn collect_violations(&self, state: &mut State) {
        let Some(model) = &self.shared.model else {
            return;
        };
        let violations = model.machine().lock().take_violations();
        for mut violation in violations {
            use MisuseKind::{DoubleFree, UseAfterFree, WrongContext};
            if matches!(&violation, Violation::Misuse(misuse)
                if !matches!(misuse.kind, DoubleFree | UseAfterFree | WrongContext))
            {
                continue;
            }
            // The model's own thread numbers differ from run to run.
            for call in violation.calls_mut() {
                let thread = state.threads_of_steps.get(&call.tag);
                call.thread = thread.map_or(0, |thread| thread.0.into());
            }
            let mut finding = Finding::from(&violation);
            finding.operation = None;
            if let (Violation::Race(race), None) = (&violation, &state.first_race) {
                state.first_race = Some((race.first.call.tag, finding.clone()));
            }
            state
                .books
                .effects
                .push(Effect::Violation(Box::new(finding)));
        }
    }

    /// The call that was made to fail, and all that happened.
    pub(super) fn end_step(&self) -> (Option<&'static str>, Vec<Effect>) {
        let mut state = self.state();
        state.fault_in = None;
        self.collect_violations(&mut state);
        (
            state.failed_call.take(),
            std::mem::take(&mut state.books.effects),
        )
    }

    fn see(&self, contexts: impl IntoIterator<Item = ContextHandle>) -> Vec<SeenContext> {
        let state = self.state();
        let entries = contexts
            .into_iter()
            .filter_map(|one| state.books.contexts.get(&one));
        entries.map(|entry| entry.seen).collect()
    }

    /// The calling thread's stack, as far as it can be seen without disturbing it.
    pub(super) fn stack(&self) -> Stack {
        match &self.shared.model {
            Some(model) => Stack::Whole(self.see(model.stack())),
            None => Stack::Top(self.see(self.top()).pop()),
        }
    }

    /// The whole stack of a thread that is about to exit. Hardware shows it only by popping.
    pub(super) fn last_stack(&self) -> Stack {
        if self.shared.model.is_some() {
            return self.stack();
        }
        let pop = || self.top().filter(|_| self.backend().pop_context().is_ok());
        let mut stack: Vec<_> = std::iter::from_fn(pop).collect();
        stack.reverse();
        // The subject's thread-local destructors have yet to run.
        for &context in &stack {
            let _ = self.backend().push_context(context);
        }
        Stack::Whole(self.see(stack))
    }

    fn top(&self) -> Option<ContextHandle> {
        self.backend().current_context().ok().flatten()
    }

    pub(super) fn thread_exited(&self, thread: driver_mock::ThreadId) {
        if let Some(model) = &self.shared.model {
            model.machine().lock().thread_exit(thread);
        }
    }

    pub(super) fn describe_stream(&self, stream: StreamHandle) -> Made {
        let state = self.state();
        let entry = state.books.resources.get(&Resource::Stream(stream));
        Made::Stream {
            handle: stream.raw(),
            context: entry.map(|entry| entry.context),
            options: entry.and_then(|entry| entry.options),
        }
    }

    pub(super) fn describe_context(&self, context: ContextHandle) -> Made {
        Made::Context(self.state().books.live_context(context))
    }

    /// A default stream has a context only if that `is_bound`.
    pub(super) fn lane(&self, stream: StreamHandle, is_bound: bool) -> Lane {
        let handle = StreamHandle::from_raw(stream.raw());
        let (context, options) = match self.describe_stream(handle) {
            _ if handle.is_default() => (self.see(self.top().filter(|_| is_bound)).pop(), None),
            Made::Stream {
                context, options, ..
            } => (context, options),
            _ => (None, None),
        };
        Lane {
            handle,
            context,
            options,
        }
    }

    pub(super) fn begin_timeline(&self) {
        self.state().timeline = Some(Vec::new());
    }

    pub(super) fn end_timeline(&self) -> Vec<Call> {
        self.state().timeline.take().unwrap_or_default()
    }

    pub(super) fn note(&self, call: impl FnOnce() -> Call) {
        if self.by_subject && self.state().timeline.is_some() {
            let call = call();
            self.state().timeline.get_or_insert_default().push(call);
        }
    }

    /// Queues the least that a stream can hold, a record of a new event, in place of a kernel.
    pub(super) fn launch(&self, stream: StreamHandle) -> Result {
        const CALL: &str = "cuLaunchKernel";
        let owner = self.queue(CALL, stream)?;
        let context = ContextHandle::from_raw(owner.handle);
        let backend = self.backend();
        context.map_or(Ok(()), |context| backend.push_context(context))?;
        let event = backend.create_event();
        backend.pop_context()?;
        let recorded = backend.record_event(event?, stream);
        backend.destroy_event(event?).and(recorded)
    }

    /// Reports what the subject left behind, and destroys all that is still alive.
    pub(super) fn close(&self) -> Vec<Effect> {
        self.collect_violations(&mut self.state());
        let mut books = std::mem::take(&mut self.state().books);
        books.report_leaked_contexts();
        let resources: Vec<_> = books.resources.keys().copied().collect();
        books.report_leaks(&resources);
        if self.shared.model.is_none() {
            self.discard(resources);
            for (&context, entry) in books.contexts.iter().filter(|(_, one)| one.references > 0) {
                for _ in 0..entry.references {
                    let _ = match entry.seen.primary {
                        true => self.backend().release_primary(Device(entry.seen.gpu.0)),
                        false => self.backend().destroy_context(context),
                    };
                }
            }
        }
        books.effects
    }

    /// On hardware a "destroyed" context only goes back to the pool, so its contents go by hand.
    fn discard(&self, resources: Vec<Resource>) {
        for resource in resources
            .into_iter()
            .filter(|_| self.shared.model.is_none())
        {
            let _ = self.destroy_in_backend(resource);
        }
    }

    fn destroy_in_backend(&self, resource: Resource) -> Result {
        if let Some(mut experiment) = self.experiment() {
            experiment.freeing(self.backend(), resource)?;
        }
        match resource {
            Resource::Stream(stream) => self.backend().destroy_stream(stream),
            Resource::Event(event) => self.backend().destroy_event(event),
            Resource::Memory(memory) => self.backend().free(memory),
            Resource::Pinned(memory) => self.backend().free_pinned(memory),
        }
    }

    /// Every call starts here, and fails here if it is the chosen one.
    fn enter(&self, call: &'static str) -> Result<&dyn Driver> {
        if self.by_subject {
            let mut state = self.state();
            let fails = state.fault_in == Some(1);
            state.fault_in = state.fault_in.filter(|_| !fails).map(|left| left - 1);
            if fails {
                state.failed_call = Some(call);
                return Err(DriverError::new(call, Status::UNKNOWN));
            }
        }
        Ok(self.backend())
    }

    /// The current context, for a call that needs a live one.
    fn live_top(&self, call: &'static str) -> Result<SeenContext> {
        let top = self.backend().current_context();
        let top = top.map_err(|error| DriverError::new(call, error.status))?;
        let top = top.ok_or(DriverError::new(call, Status::INVALID_CONTEXT))?;
        let books = &mut self.state().books;
        let live = books.live_context(top);
        live.ok_or_else(|| books.stale(call, "context", Status::CONTEXT_IS_DESTROYED))
    }

    /// A released primary context can still be bound. A destroyed private one cannot.
    fn require_context(&self, call: &'static str, context: ContextHandle) -> Result {
        let books = &mut self.state().books;
        match books.contexts.get(&context) {
            Some(entry) if entry.seen.primary || entry.references > 0 => Ok(()),
            _ => Err(books.stale(call, "context", Status::INVALID_CONTEXT)),
        }
    }

    /// Starts a call that takes a stream, and gives that stream's context.
    fn enter_on(&self, call: &'static str, stream: StreamHandle) -> Result<SeenContext> {
        self.enter(call)?;
        if stream.is_default() {
            return self.live_top(call);
        }
        self.state().books.require(call, Resource::Stream(stream))
    }

    fn on_stream(&self, call: &'static str, stream: StreamHandle) -> Result<&dyn Driver> {
        self.enter_on(call, stream).map(|_| self.backend())
    }

    /// Starts a call that queues work.
    fn queue(&self, call: &'static str, stream: StreamHandle) -> Result<SeenContext> {
        let owner = self.enter_on(call, stream)?;
        self.state()
            .books
            .effects
            .push(Effect::Queued(stream.raw(), owner));
        Ok(owner)
    }

    fn transfer(
        &self,
        call: &'static str,
        stream: StreamHandle,
        queue: impl FnOnce() -> Result,
    ) -> Result {
        self.queue(call, stream)?;
        let step = self.state().step;
        match self.experiment() {
            Some(mut experiment) => experiment.transfer(self.backend(), (step, stream), queue),
            None => queue(),
        }
    }

    fn allocated(&self, memory: Address, bytes: usize) -> Result<Address> {
        if let Some(mut experiment) = self.experiment()
            && let Some(context) = self.top()
        {
            experiment.allocated(self.backend(), context, memory, bytes)?;
        }
        Ok(memory)
    }

    fn require_event(&self, call: &'static str, event: EventHandle) -> Result {
        self.state()
            .books
            .require(call, Resource::Event(event))
            .map(drop)
    }

    fn make<T: Copy>(
        &self,
        call: &'static str,
        options: Option<StreamOptions>,
        make: impl FnOnce(&dyn Driver) -> Result<T>,
        resource: fn(T) -> Resource,
    ) -> Result<T> {
        let backend = self.enter(call)?;
        let context = self.live_top(call)?;
        let made = make(backend)?;
        let entry = ResourceEntry {
            context,
            owed: self.by_subject,
            options,
        };
        self.state().books.add(resource(made), entry);
        Ok(made)
    }

    fn destroy(&self, call: &'static str, resource: Resource) -> Result {
        self.enter(call).inspect_err(|_| {
            let mut state = self.state();
            state
                .books
                .resources
                .entry(resource)
                .and_modify(|entry| entry.owed = false);
        })?;
        match resource {
            Resource::Stream(stream) if stream.is_default() => {}
            // The driver itself refuses an address that it does not know.
            Resource::Memory(_) | Resource::Pinned(_) => {}
            _ => drop(self.state().books.require(call, resource)?),
        }
        self.destroy_in_backend(resource)?;
        self.state().books.remove(resource);
        Ok(())
    }

    fn note_context(&self, context: ContextHandle, device: Device, primary: bool) -> ContextHandle {
        let seen = SeenContext {
            handle: context.raw(),
            gpu: Gpu(device.0),
            primary,
        };
        self.state()
            .books
            .add_reference(context, seen, self.by_subject);
        context
    }

    /// Starts a call that gives a context back. One that is made to fail settles the debt.
    fn enter_to_give_back(&self, call: &'static str, context: Option<ContextHandle>) -> Result {
        self.enter(call).map(drop).inspect_err(|_| {
            let mut state = self.state();
            if let Some(entry) = context.and_then(|one| state.books.contexts.get_mut(&one)) {
                entry.forgiven += 1;
            }
        })
    }

    fn gave_back(&self, context: ContextHandle) {
        let dead = self
            .state()
            .books
            .remove_reference(context, self.by_subject);
        self.discard(dead);
    }
}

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

    fn allocate(&self, bytes: usize) -> Result<Address> {
        let allocate = |backend: &dyn Driver| backend.allocate(bytes);
        let memory = self.make("cuMemAlloc", None, allocate, Resource::Memory)?;
        self.allocated(memory, bytes)
    }

    fn free(&self, memory: Address) -> Result {
        self.destroy("cuMemFree", Resource::Memory(memory))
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

//! What the recorder keeps, and the one path of every call through it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use driver_mock::ThreadId;

use super::overlap::Side;
use super::ownership::Ownership;
use crate::driver::{
    Address, ContextHandle, Device, Driver, DriverError, Status, StreamHandle, StreamOptions,
};
use crate::program::{Gpu, Thread};
use crate::runner::in_process::backend::{Event, Resource, TrackedDriver};
use crate::runner::observation::{Effect, InjectedFault, Made};
use crate::runner::seen::{SeenContext, SeenStream};
use crate::runner::timeline::OrderingCall;
use crate::sync::lock;

pub(super) type Result<T = ()> = std::result::Result<T, DriverError>;

/// No handle has this value. It stands for the per-thread stream of one of the subject's threads.
const NAMELESS_STREAM: usize = 0;

/// What a call is for, which decides what its failure means.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// It only asks, so an error is an answer too.
    Query,
    GetContext,
    SetContext(Option<ContextHandle>),
    PopContext,
    Release(Resource),
    ReleasePrimary(Device),
    Other,
}

/// A fault that the current step has yet to reach.
struct PendingFault {
    /// How many of the subject's calls succeed before it.
    calls_before: u32,
    /// The context that was current when the step began.
    found: Option<SeenContext>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) ownership: Ownership,
    pub(super) effects: Vec<Effect>,
    /// As they were asked for: the driver clamps a priority.
    pub(super) stream_options: BTreeMap<usize, StreamOptions>,
    pending_fault: Option<PendingFault>,
    injected: Option<InjectedFault>,
    /// Whether any call of the program has been made to fail.
    has_injected: bool,
    /// The first of the subject's calls in this step that failed by itself.
    first_error: Option<DriverError>,
    /// The thread that takes the step. Any other is one of the subject's own.
    stepping_thread: Option<ThreadId>,
    /// The threads that are in two steps at once, each with the work that it has queued.
    pub(super) overlapping: Vec<(Side, Vec<Effect>)>,
    /// Whether the subject has made any call.
    has_called: bool,
    /// Once the program is over, threads that outlive the subject are kept from the backend.
    is_closed: bool,
    /// The subject's calls that order work, while a step wants them.
    timeline: Option<Vec<OrderingCall>>,
}

#[derive(Clone)]
pub(crate) struct Recorder {
    pub(crate) backend: Arc<dyn TrackedDriver>,
    state: Arc<Mutex<State>>,
    /// Foreign code's calls never fail on purpose, and the subject does not own what it makes.
    pub(super) by_subject: bool,
}

impl Recorder {
    pub(crate) fn new(backend: Arc<dyn TrackedDriver>) -> Self {
        Self {
            backend,
            state: Arc::default(),
            by_subject: true,
        }
    }

    pub(crate) fn for_foreign_code(&self) -> Self {
        Self {
            by_subject: false,
            ..self.clone()
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Has the backend answer a call, unless it is the one that is to fail.
    pub(super) fn call<T>(
        &self,
        name: &'static str,
        purpose: Purpose,
        call: impl FnOnce(&dyn Driver) -> Result<T>,
    ) -> Result<T> {
        if !self.by_subject {
            return self.pass_on(purpose, call);
        }
        self.inject(name, purpose)?;
        self.preemptible(|| self.pass_on(purpose, call))
    }

    fn pass_on<T>(
        &self,
        purpose: Purpose,
        call: impl FnOnce(&dyn Driver) -> Result<T>,
    ) -> Result<T> {
        call(self.backend.driver()).inspect_err(|&error| {
            self.backend.call_failed(error);
            let mut state = self.state();
            self.collect_events(&mut state);
            let is_an_answer = matches!(purpose, Purpose::Query | Purpose::GetContext);
            // After an injected fault, other failures may follow from it.
            if self.by_subject && !is_an_answer && !state.has_injected {
                state.first_error.get_or_insert(error);
            }
        })
    }

    fn inject(&self, call: &'static str, purpose: Purpose) -> Result {
        let state = &mut *self.state();
        state.has_called = true;
        if state.is_closed {
            return Err(DriverError::new(call, Status::DEINITIALIZED));
        }
        // Calls on the subject's own threads come in no fixed order, so they are not counted.
        let is_counted = |_: &_| state.stepping_thread == Some(ThreadId::current());
        let Some(pending) = state.pending_fault.as_mut().filter(is_counted) else {
            return Ok(());
        };
        if pending.calls_before > 0 {
            pending.calls_before -= 1;
            return Ok(());
        }
        let is_restore = self.is_restore(purpose, pending.found);
        match purpose {
            Purpose::Release(resource) => state.ownership.set_owned(resource, false),
            Purpose::ReleasePrimary(device) => state.ownership.retains(device).release_failed += 1,
            _ => {}
        }
        state.injected = Some(InjectedFault {
            call,
            is_restore,
            is_release: matches!(purpose, Purpose::Release(_) | Purpose::ReleasePrimary(_)),
        });
        (state.pending_fault, state.has_injected) = (None, true);
        Err(DriverError::new(call, Status::UNKNOWN))
    }

    /// Whether a call may be the one that puts back the context that the step `found`.
    fn is_restore(&self, purpose: Purpose, found: Option<SeenContext>) -> bool {
        let (found, top) = (
            found.map(|it| it.handle),
            self.backend.top().map(|it| it.handle),
        );
        match purpose {
            Purpose::PopContext => true,
            Purpose::SetContext(context) => context.map(ContextHandle::raw) == found,
            // A restore often starts by asking whether there is anything to do.
            Purpose::GetContext => top != found,
            // Destroying the current context pops it.
            Purpose::Release(Resource::Context(context)) => {
                top == Some(context.raw()) && top != found
            }
            _ => false,
        }
    }

    /// Call it as soon as a context may have ended, before the handles in it are used again.
    pub(super) fn collect_events(&self, state: &mut State) {
        let mut left = Vec::new();
        for event in self.backend.take_events() {
            match event {
                Event::Effect(effect) => state.effects.push(effect),
                Event::EndedWithContext(resource) => left.push(resource),
            }
        }
        if !left.is_empty() {
            let leaks = state.ownership.leaks(left);
            state.effects.extend(leaks.into_iter().map(Effect::from));
        }
    }

    /// `step` is the number and thread of one of the program's own steps. `fault` counts from 1.
    pub(crate) fn begin_step(&self, step: Option<(u64, Thread)>, fault: Option<u32>) {
        self.backend.begin_step(step);
        let mut state = self.state();
        state.stepping_thread = Some(ThreadId::current());
        state.pending_fault = fault.map(|nth| PendingFault {
            calls_before: nth.saturating_sub(1),
            found: self.backend.top(),
        });
    }

    /// The call that was made to fail, and all that happened.
    pub(crate) fn end_step(&self) -> (Option<InjectedFault>, Vec<Effect>) {
        let mut state = self.state();
        state.pending_fault = None;
        self.collect_events(&mut state);
        (state.injected.take(), std::mem::take(&mut state.effects))
    }

    pub(crate) fn take_first_error(&self) -> Option<DriverError> {
        self.state().first_error.take()
    }

    pub(crate) fn has_been_called(&self) -> bool {
        self.state().has_called
    }

    pub(crate) fn subject_owns_anything(&self) -> bool {
        self.state().ownership.owns_anything(&*self.backend)
    }

    /// Whether the context has one reference left, and the subject still has something made in it.
    pub(crate) fn would_destroy_subjects_resources(&self, context: ContextHandle) -> bool {
        let is_last =
            |it: &SeenContext| !it.primary || self.backend.retain_count(Device(it.gpu.0)) == 1;
        let context = self.live_context(context).filter(is_last);
        context.is_some_and(|it| self.state().ownership.owns_anything_in(&*self.backend, it))
    }

    pub(crate) fn live_context(&self, context: ContextHandle) -> Option<SeenContext> {
        self.backend.live_context(context)
    }

    /// The address may be inside an allocation, as a pool's are.
    pub(crate) fn describe_memory(&self, (address, claimed): (Address, Device)) -> Option<Made> {
        let (claimed, actual) = (Gpu(claimed.0), self.backend.memory_device(address)?);
        Some(Made::Memory { claimed, actual })
    }

    /// A default stream has a context only if that `is_bound`.
    pub(crate) fn see_stream(&self, stream: StreamHandle, is_bound: bool) -> SeenStream {
        let handle = StreamHandle::from_raw(stream.raw());
        let (context, options) = match self.backend.stream_owner(handle) {
            Some(owner) => (
                Some(owner),
                self.state().stream_options.get(&handle.raw()).copied(),
            ),
            None if handle.is_default() && is_bound => (self.backend.top(), None),
            None => (None, None),
        };
        SeenStream {
            handle,
            context,
            options,
        }
    }

    pub(crate) fn begin_timeline(&self) {
        self.state().timeline = Some(Vec::new());
    }

    pub(crate) fn end_timeline(&self) -> Vec<OrderingCall> {
        self.state().timeline.take().unwrap_or_default()
    }

    pub(crate) fn note(&self, call: impl FnOnce() -> OrderingCall) {
        if self.by_subject && self.state().timeline.is_some() {
            let call = call();
            self.state().timeline.get_or_insert_default().push(call);
        }
    }

    /// Makes a call that queues work, and notes where the work went.
    pub(super) fn queue(
        &self,
        name: &'static str,
        stream: StreamHandle,
        call: impl FnOnce(&dyn Driver) -> Result,
    ) -> Result {
        self.call(name, Purpose::Other, call)?;
        let owner = match stream.is_default() {
            true => self.backend.top(),
            false => self.backend.stream_owner(stream),
        };
        let Some(owner) = owner else { return Ok(()) };
        let (state, thread) = (&mut *self.state(), ThreadId::current());
        let mut sides = state.overlapping.iter_mut();
        if let Some((_, queued)) = sides.find(|(side, _)| side.thread == thread) {
            queued.push(Effect::Queued(stream.raw(), owner));
        } else if !state.overlapping.is_empty() {
            state.effects.push(Effect::QueuedByHelper);
        } else if stream == StreamHandle::PER_THREAD && state.stepping_thread != Some(thread) {
            state.effects.push(Effect::Queued(NAMELESS_STREAM, owner));
        } else {
            state.effects.push(Effect::Queued(stream.raw(), owner));
        }
        Ok(())
    }

    /// Queues the least that a stream can hold, a record of a new event, in place of a kernel.
    pub(crate) fn launch(&self, stream: StreamHandle) -> Result {
        const CALL: &str = "cuLaunchKernel";
        let launch = |driver: &dyn Driver| {
            driver.push_context(self.backend.stream_context_for(CALL, stream)?)?;
            let event = driver.create_event();
            driver.pop_context()?;
            let recorded = driver.record_event(event?, stream);
            driver.destroy_event(event?).and(recorded)
        };
        self.preemptible(|| self.queue(CALL, stream, launch))
    }

    pub(crate) fn shut_out_subject(&self) {
        self.state().is_closed = true;
    }

    /// Reports what the subject left behind, and destroys all that is still alive.
    pub(crate) fn close(&self) -> Vec<Effect> {
        self.shut_out_subject();
        let (_, mut effects) = self.end_step();
        let leaks = self.state().ownership.final_leaks(&*self.backend);
        effects.extend(leaks.into_iter().map(Effect::from));
        self.backend.clean_up();
        effects
    }
}

//! The driver that subjects get: it notes what they do, makes chosen calls fail, and keeps
//! undefined calls away from the backend.

mod admit;
mod calls;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use driver_mock::ThreadId;
use driver_mock::check::{Misuse, MisuseKind, Violation};

use super::books::{Books, Resource};
use super::confirm::{Experiment, Timing};
use crate::driver::{Address, ContextHandle, Device, Driver, DriverError, Model, StreamHandle};
use crate::finding::Finding;
use crate::program::{Gpu, Thread};
use crate::runner::timeline::{Call, Lane};
use crate::runner::{Effect, Made, SeenContext, Stack};
use crate::sync::lock;

type Result<T = ()> = std::result::Result<T, DriverError>;

#[derive(Default)]
struct State {
    books: Books,
    /// How many more of the subject's calls it takes to reach the one that fails.
    fault_in: Option<u32>,
    failed_call: Option<&'static str>,
    /// Whether that call was to destroy, free or release something.
    failed_to_give_back: bool,
    /// Whether any call of the program has been made to fail.
    has_injected: bool,
    /// The first of the subject's calls in this step that failed by itself.
    refusal: Option<DriverError>,
    /// The thread that takes the step. Any other is one of the subject's own.
    stepper: Option<ThreadId>,
    /// Once the program is over, threads that outlive the subject are kept from the backend.
    is_closed: bool,
    /// The number of the step that is being taken, from 1, or 0 outside the steps.
    step: u64,
    threads_of_steps: BTreeMap<u64, Thread>,
    /// The model's first race, with the step of its first access.
    first_race: Option<(u64, Finding)>,
    /// The subject's calls that order work, while a step wants them.
    timeline: Option<Vec<Call>>,
}

/// The books follow contexts, streams and events, but not what is done with an address.
fn is_beyond_the_books(misuse: &Misuse) -> bool {
    match misuse.kind {
        MisuseKind::DoubleFree | MisuseKind::UseAfterFree | MisuseKind::WrongContext => true,
        MisuseKind::UseAfterDestroy => misuse.object.as_ref().is_some_and(|one| one.bytes > 0),
        _ => false,
    }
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
        lock(&self.shared.state)
    }

    fn backend(&self) -> &dyn Driver {
        &*self.shared.backend
    }

    fn experiment(&self) -> Option<MutexGuard<'_, Experiment>> {
        self.shared.experiment.as_ref().map(lock)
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
        state.stepper = Some(ThreadId::current());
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
            if matches!(&violation, Violation::Misuse(misuse) if !is_beyond_the_books(misuse)) {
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

    pub(super) fn take_failure_to_give_back(&self) -> bool {
        std::mem::take(&mut self.state().failed_to_give_back)
    }

    /// After an injected fault, other failures may follow from it.
    pub(super) fn note_refusal(&self, error: DriverError) {
        let mut state = self.state();
        if !state.has_injected {
            state.refusal.get_or_insert(error);
        }
    }

    pub(super) fn take_refusal(&self) -> Option<DriverError> {
        self.state().refusal.take()
    }

    pub(super) fn subject_owes_anything(&self) -> bool {
        self.state().books.is_anything_owed()
    }

    pub(super) fn would_take_subjects_along(&self, context: ContextHandle) -> bool {
        self.state().books.would_take_subjects_along(context)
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

    pub(super) fn thread_exited(&self, thread: ThreadId) {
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

    /// The address may be inside an allocation, as a pool's are.
    pub(super) fn describe_memory(&self, (address, claimed): (Address, Device)) -> Option<Made> {
        let state = self.state();
        let below = Resource::Memory(Address(0))..=Resource::Memory(address);
        let (_, entry) = state.books.resources.range(below).next_back()?;
        let (claimed, actual) = (Gpu(claimed.0), entry.context.gpu);
        Some(Made::Memory { claimed, actual })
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

    pub(super) fn shut_out_subject(&self) {
        self.state().is_closed = true;
    }

    /// Reports what the subject left behind, and destroys all that is still alive.
    pub(super) fn close(&self) -> Vec<Effect> {
        self.shut_out_subject();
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
}

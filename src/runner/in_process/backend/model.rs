//! The model as a backend. It answers every call itself, and its ledger supplies every fact.

use std::collections::BTreeMap;
use std::sync::Mutex;

use driver_mock::check::{LifetimeEvent, MisuseKind, Name, ObjectInContext, ObjectKind, Violation};
use driver_mock::{self as mock, ThreadId};

use super::tracked::{Event, LiveResource, Resource, TrackedDriver};
use crate::driver::{
    Address, ContextHandle, Device, Driver, DriverError, EventHandle, Model, Status, StreamHandle,
};
use crate::finding::Finding;
use crate::program::{Gpu, Thread};
use crate::runner::observation::{Effect, Stack};
use crate::runner::seen::SeenContext;
use crate::sync::lock;

pub(crate) struct ModelBackend {
    model: Model,
    threads_of_steps: Mutex<BTreeMap<u64, Thread>>,
    /// With the step of its first access.
    first_race: Mutex<Option<(u64, Finding)>>,
}

impl ModelBackend {
    pub(crate) fn new(devices: u32) -> Self {
        let model = Model::varied(devices);
        model.machine().lock().log_lifetimes();
        Self {
            model,
            threads_of_steps: Mutex::default(),
            first_race: Mutex::default(),
        }
    }

    pub(crate) fn take_first_race(&self) -> Option<(u64, Finding)> {
        lock(&self.first_race).take()
    }

    fn view(&self) -> mock::ModelGuard<'_> {
        self.model.machine().lock()
    }

    fn finding(&self, mut violation: Violation) -> Finding {
        // The model's own thread numbers differ from run to run.
        let threads = lock(&self.threads_of_steps);
        for call in violation.calls_mut() {
            call.thread = threads.get(&call.tag).map_or(0, |thread| thread.0.into());
        }
        let mut finding = Finding::from(&violation);
        finding.operation = None;
        if let Violation::Race(race) = &violation {
            lock(&self.first_race).get_or_insert_with(|| (race.first.call.tag, finding.clone()));
        }
        finding
    }
}

/// The model cannot tell the subject from foreign code, nor see what a step returns. So leaks are
/// worked out from its lifetime events, and the judge compares stacks, errors and waits.
fn needs_the_contract(violation: &Violation) -> bool {
    use MisuseKind::{DriverError, Forgotten, Leak, UnpoppedContext};
    matches!(violation, Violation::Misuse(it) if matches!(it.kind, Leak | UnpoppedContext | DriverError | Forgotten))
}

fn see(model: &mock::Model, context: mock::Context) -> Option<SeenContext> {
    let device = model.device_of(context)?;
    Some(SeenContext {
        handle: context.0 as usize,
        gpu: Gpu(device.0 as u32),
        primary: model.primary_of(device) == Some(context),
    })
}

fn as_context(name: Name) -> Option<SeenContext> {
    matches!(name.what, ObjectKind::Context | ObjectKind::PrimaryContext).then_some(SeenContext {
        handle: name.handle as usize,
        gpu: Gpu(name.device as u32),
        primary: name.what == ObjectKind::PrimaryContext,
    })
}

fn as_resource(name: Name) -> Option<Resource> {
    Some(match name.what {
        ObjectKind::Stream => Resource::Stream(StreamHandle::from_raw(name.handle as usize)),
        ObjectKind::Event => Resource::Event(EventHandle::from_raw(name.handle as usize)),
        ObjectKind::PinnedMemory => Resource::Pinned(Address(name.handle)),
        what if what.is_memory() => Resource::Memory(Address(name.handle)),
        _ => return None,
    })
}

fn effect(event: LifetimeEvent) -> Option<Effect> {
    match event {
        LifetimeEvent::Created(object) if object.name.what == ObjectKind::Stream => {
            let owner = as_context(object.context?)?;
            Some(Effect::StreamCreated(object.name.handle as usize, owner))
        }
        LifetimeEvent::Created(object) => as_context(object.name).map(Effect::ContextCreated),
        LifetimeEvent::Ended { name, .. } if name.what == ObjectKind::Stream => {
            Some(Effect::StreamDestroyed(name.handle as usize))
        }
        LifetimeEvent::Ended { name, .. } => as_context(name).map(Effect::ContextDestroyed),
    }
}

impl TrackedDriver for ModelBackend {
    fn driver(&self) -> &dyn Driver {
        &self.model
    }

    fn begin_step(&self, step: Option<(u64, Thread)>) {
        lock(&self.threads_of_steps).extend(step);
        self.view().call_mut().tag = step.map_or(0, |(number, _)| number);
    }

    fn call_failed(&self, error: DriverError) {
        self.model.machine().call(|model, thread| {
            model.call_mut().name = error.call.into();
            model.report_failure(thread, mock::Api::Driver, mock::Status(error.status.0));
        });
    }

    fn thread_exited(&self, thread: ThreadId) {
        self.view().thread_exit(thread);
    }

    fn take_events(&self) -> Vec<Event> {
        let mut model = self.view();
        let (lifetimes, violations) = (model.take_lifetime_events(), model.take_violations());
        drop(model);
        let mut events = Vec::new();
        for event in lifetimes {
            events.extend(effect(event).map(Event::Effect));
            if let LifetimeEvent::Ended {
                name,
                with_context: true,
            } = event
            {
                events.extend(as_resource(name).map(Event::EndedWithContext));
            }
        }
        for violation in violations.into_iter().filter(|it| !needs_the_contract(it)) {
            events.push(Event::Effect(self.finding(violation).into()));
        }
        events
    }

    fn top(&self) -> Option<SeenContext> {
        let model = self.view();
        see(&model, *model.stack(ThreadId::current()).last()?)
    }

    fn stack(&self) -> Stack {
        let model = self.view();
        let stack = model.stack(ThreadId::current()).iter();
        Stack::Whole(stack.filter_map(|&context| see(&model, context)).collect())
    }

    fn live_contexts(&self) -> Vec<SeenContext> {
        let model = self.view();
        let live = model.live_contexts().into_iter();
        live.filter_map(|context| see(&model, context)).collect()
    }

    fn live_context(&self, context: ContextHandle) -> Option<SeenContext> {
        let (model, context) = (self.view(), mock::Context(context.raw() as u64));
        see(&model, context).filter(|_| model.context_is_alive(context))
    }

    fn live_resources(&self) -> Vec<LiveResource> {
        let describe = |object: ObjectInContext| {
            Some(LiveResource {
                resource: as_resource(object.name)?,
                gpu: Gpu(object.name.device as u32),
                context: object.context.and_then(as_context),
            })
        };
        self.view().live_objects().filter_map(describe).collect()
    }

    fn retain_count(&self, device: Device) -> u32 {
        self.view().retain_count(mock::Device(device.0 as i32))
    }

    fn stream_owner(&self, stream: StreamHandle) -> Option<SeenContext> {
        let model = self.view();
        see(
            &model,
            model.stream_owner(mock::Stream(stream.raw() as u64))?,
        )
    }

    fn memory_device(&self, address: Address) -> Option<Gpu> {
        let allocation = self.view().allocation_at(address.0)?;
        (!allocation.kind.is_pinned()).then_some(Gpu(allocation.device.0 as u32))
    }

    fn stream_context_for(
        &self,
        call: &'static str,
        stream: StreamHandle,
    ) -> Result<ContextHandle, DriverError> {
        let context = self.model.machine().call(|model, thread| {
            model.call_mut().name = call.into();
            let context = model.stream_context(thread, mock::Stream(stream.raw() as u64))?;
            ContextHandle::from_raw(context.0 as usize).ok_or(mock::Status::INVALID_CONTEXT)
        });
        context.map_err(|status| DriverError::new(call, Status(status.0)))
    }
}

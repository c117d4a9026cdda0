//! Turning steps into calls of the subject, or of the driver for foreign code.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};

use super::lent::{Lent, Loan};
use super::{Recorder, Start};
use crate::driver::{ContextHandle, Device, Driver, DriverError, StreamHandle, StreamOptions};
use crate::finding::{Finding, Kind};
use crate::program::{Action, Declaration, Foreign, Gpu, Name, Object, Place, Target};
use crate::runner::{Effect, Getters, Made, Observation, Outcome, Stack};
use crate::subject::{self, Error, Subject, Work};
use crate::sync::lock;

/// The subject's side of a named object.
pub(super) enum Held {
    Stream(subject::Stream),
    Context(subject::Context),
    Object(subject::Object),
}

impl Held {
    pub(super) fn stream(&self) -> subject::Result<&subject::Stream> {
        match self {
            Self::Stream(stream) => Ok(stream),
            _ => Err(Error::Unsupported),
        }
    }
}

/// Foreign code's side of a named object.
#[derive(Clone, Copy)]
enum Raw {
    Stream(StreamHandle),
    Context(ContextHandle),
}

#[derive(Default)]
struct Things {
    subject: Option<Arc<dyn Subject>>,
    held: BTreeMap<Name, Arc<Held>>,
    raw: BTreeMap<Name, Raw>,
    primaries: BTreeMap<Gpu, ContextHandle>,
    /// Names in the order of their making, to drop them in reverse.
    order: Vec<Name>,
}

/// The subject, the driver and the objects of one program.
pub(super) struct World {
    pub(super) recorder: Recorder,
    pub(super) foreign: Recorder,
    start: Start,
    things: Mutex<Things>,
    pub(super) loan: Loan,
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").into()
}

pub(super) fn outcome(result: std::thread::Result<subject::Result>) -> Outcome {
    match result {
        Ok(Ok(())) => Outcome::Done,
        Ok(Err(Error::Unsupported)) => Outcome::Unsupported,
        Ok(Err(error)) => Outcome::Failed(error.to_string()),
        Err(panic) => Outcome::Panicked(panic_message(&*panic)),
    }
}

pub(super) fn attempt(call: impl FnOnce() -> subject::Result) -> Outcome {
    outcome(catch_unwind(AssertUnwindSafe(call)))
}

fn broken(error: DriverError) -> Outcome {
    Outcome::Broken(format!("a foreign step could not be taken: {error}"))
}

fn device(gpu: Gpu) -> Device {
    Device(gpu.0)
}

fn stream_options(priority: i32, blocking: bool) -> StreamOptions {
    StreamOptions::default()
        .priority(priority)
        .blocking(blocking)
}

impl World {
    pub(super) fn new(recorder: Recorder, start: Start) -> Self {
        Self {
            foreign: recorder.for_foreign_code(),
            recorder,
            start,
            things: Mutex::default(),
            loan: Loan::default(),
        }
    }

    fn things(&self) -> MutexGuard<'_, Things> {
        lock(&self.things)
    }

    pub(super) fn subject(&self) -> subject::Result<Arc<dyn Subject>> {
        self.things().subject.clone().ok_or(Error::Unsupported)
    }

    /// A foreign object that the subject could not adopt has no side of the subject's.
    pub(super) fn held(&self, name: Name) -> subject::Result<Arc<Held>> {
        self.things()
            .held
            .get(&name)
            .cloned()
            .ok_or(Error::Unsupported)
    }

    fn keep(&self, name: Name, held: Held) {
        let mut things = self.things();
        things.held.insert(name, Arc::new(held));
        things.order.push(name);
    }

    /// Adds the driver's view, and any error that the subject reported on the side.
    pub(super) fn witness(&self, mut outcome: Outcome) -> Observation {
        let settled = attempt(|| self.subject().map(|subject| subject.settle()));
        if let (Outcome::Done, Outcome::Panicked(_)) = (&outcome, &settled) {
            outcome = settled;
        }
        let (fault, mut effects) = self.recorder.end_step();
        let reported = self
            .subject()
            .ok()
            .and_then(|subject| subject.take_reported_error());
        // A step may let go of an object's last reference. If destroying that is what failed, the
        // step itself has still succeeded, and is held to its full effect.
        let is_a_destructors = self.recorder.take_failure_to_give_back();
        let reported = reported.filter(|_| !is_a_destructors);
        if let (Outcome::Done, Some(error)) = (&outcome, reported) {
            outcome = Outcome::Failed(error);
        }
        effects.extend(self.swallowed_error(&outcome));
        Observation {
            fault,
            effects: Some(effects),
            stack: self.recorder.stack(),
            ..outcome.into()
        }
    }

    /// Only a note, as a library may try a call and then go another way.
    fn swallowed_error(&self, outcome: &Outcome) -> Option<Effect> {
        let error = self
            .recorder
            .take_refusal()
            .filter(|_| *outcome == Outcome::Done)?;
        let message = format!("{error}, and the library reported nothing");
        Some(Effect::Violation(Box::new(Finding::new(
            Kind::DriverError,
            message,
        ))))
    }

    pub(super) fn witness_exit(&self, stack: Stack) -> Observation {
        let seen = self.witness(Outcome::Done);
        Observation { stack, ..seen }
    }

    pub(super) fn start(&self) -> Observation {
        self.witness(attempt(|| {
            let subject = (self.start)(Arc::new(Lent::new(self.recorder.clone(), &self.loan)))?;
            self.things().subject = Some(subject.into());
            Ok(())
        }))
    }

    pub(super) fn declare(&self, made: &Declaration) -> Observation {
        self.perform(&Action::Make(*made))
    }

    /// Takes any step that does not open or leave a `with` or a thread.
    pub(super) fn perform(&self, action: &Action) -> Observation {
        let (mut getters, mut routed) = (Getters::default(), None);
        let outcome = match action {
            Action::Make(made) if made.foreign => self.make_foreign(made).unwrap_or_else(broken),
            Action::Drop(name) => self.drop_object(*name),
            Action::Foreign(call) => self.call_raw(*call).map_or_else(broken, |()| Outcome::Done),
            Action::Start(_) => Outcome::Done,
            Action::Routing(step) => self.take_routing(step, &mut routed),
            _ => attempt(|| self.call_subject(action, &mut getters)),
        };
        let mut seen = self.witness(outcome);
        (seen.getters, seen.routed) = (getters, routed);
        seen.made = action
            .makes()
            .and_then(|name| self.as_the_driver_knows(name));
        seen
    }

    fn call_subject(&self, action: &Action, getters: &mut Getters) -> subject::Result {
        let subject = self.subject()?;
        let launch = |stream| self.foreign.launch(stream);
        match action {
            Action::Init(gpu) => subject.init(device(*gpu)),
            Action::Use(target) => self.on_target(*target, |subject, target| subject.use_(target)),
            Action::Push(target) => self.on_target(*target, |subject, target| subject.push(target)),
            Action::Pop => subject.pop(),
            Action::Make(made) => self.make(&*subject, made),
            Action::Work(None) => subject.work(Work(&launch)),
            Action::Work(Some(name)) => subject.work_on(self.held(*name)?.stream()?, Work(&launch)),
            Action::Look => look(&*subject, getters),
            Action::Call {
                operation,
                arguments,
                result,
            } => self.call(&*subject, *operation, arguments, *result),
            _ => Err(Error::Unsupported),
        }
    }

    fn call(
        &self,
        subject: &dyn Subject,
        operation: Name,
        arguments: &[Name],
        result: Option<Name>,
    ) -> subject::Result {
        let held = arguments.iter().map(|&name| self.held(name));
        let held = held.collect::<subject::Result<Vec<_>>>()?;
        let objects = held.iter().filter_map(|held| match &**held {
            Held::Object(object) => Some(object),
            _ => None,
        });
        let made = subject.call(operation.as_str(), &objects.collect::<Vec<_>>())?;
        if let Some(name) = result {
            let missing = || Error::Failed("it returned no object".into());
            self.keep(name, Held::Object(made.ok_or_else(missing)?));
        }
        Ok(())
    }

    pub(super) fn on_target(
        &self,
        target: Target,
        call: impl FnOnce(&dyn Subject, subject::Target<'_>) -> subject::Result,
    ) -> subject::Result {
        let subject = self.subject()?;
        let call = |target: subject::Target<'_>| call(&*subject, target);
        match target {
            Target::Device(gpu) => call(subject::Target::Device(device(gpu))),
            Target::Named(name) => match &*self.held(name)? {
                Held::Stream(stream) => call(subject::Target::Stream(stream)),
                Held::Context(context) => call(subject::Target::Context(context)),
                Held::Object(_) => Err(Error::Unsupported),
            },
            Target::Legacy(place) => self.at(place, |at| call(subject::Target::Legacy(at))),
            Target::PerThread(place) => self.at(place, |at| call(subject::Target::PerThread(at))),
        }
    }

    fn at<T>(
        &self,
        place: Place,
        call: impl FnOnce(subject::Place<'_>) -> subject::Result<T>,
    ) -> subject::Result<T> {
        match place {
            Place::Device(gpu) => call(subject::Place::Device(device(gpu))),
            Place::Context(name) => match &*self.held(name)? {
                Held::Context(context) => call(subject::Place::Context(context)),
                _ => Err(Error::Unsupported),
            },
        }
    }

    fn make(&self, subject: &dyn Subject, made: &Declaration) -> subject::Result {
        let held = match made.object {
            Object::Scope(_) => return Err(subject::Error::Unsupported),
            Object::Context(gpu) => Held::Context(subject.make_context(device(gpu))?),
            Object::Stream {
                place: Place::Device(gpu),
                priority: 0,
                blocking: false,
            } => Held::Stream(subject.make_stream(device(gpu))?),
            Object::Stream {
                place,
                priority,
                blocking,
            } => {
                let options = stream_options(priority, blocking);
                Held::Stream(self.at(place, |at| subject.make_stream_with(at, options))?)
            }
        };
        self.keep(made.name, held);
        Ok(())
    }

    fn as_the_driver_knows(&self, name: Name) -> Option<Made> {
        let raw = self.things().raw.get(&name).copied();
        let handle = match self.held(name).as_deref() {
            Ok(Held::Stream(stream)) => Raw::Stream(stream.handle()),
            Ok(Held::Context(context)) => Raw::Context(context.handle()),
            Ok(Held::Object(object)) => return self.recorder.describe_memory(object.memory?),
            _ => raw?,
        };
        Some(match handle {
            Raw::Stream(stream) => self.recorder.describe_stream(stream),
            Raw::Context(context) => self.recorder.describe_context(context),
        })
    }

    fn make_foreign(&self, made: &Declaration) -> Result<Outcome, DriverError> {
        self.foreign.init()?;
        let raw = match made.object {
            Object::Scope(_) => unreachable!("foreign code makes no scope objects"),
            Object::Context(gpu) => Raw::Context(self.foreign.create_context(device(gpu))?),
            Object::Stream {
                place,
                priority,
                blocking,
            } => {
                self.foreign.push_context(self.raw_context(place)?)?;
                Raw::Stream(
                    self.foreign
                        .create_stream(stream_options(priority, blocking))?,
                )
            }
        };
        self.foreign.pop_context()?;
        let adopted = attempt(|| {
            let subject = self.subject()?;
            let held = match raw {
                Raw::Stream(stream) => Held::Stream(subject.adopt_stream(stream)?),
                Raw::Context(context) => Held::Context(subject.adopt_context(context)?),
            };
            self.keep(made.name, held);
            Ok(())
        });
        if !matches!(adopted, Outcome::Done | Outcome::Unsupported) {
            return self.destroy_raw(raw).map(|()| adopted);
        }
        // Foreign steps can use it even if the subject cannot.
        self.things().raw.insert(made.name, raw);
        Ok(Outcome::Done)
    }

    fn destroy_raw(&self, raw: Raw) -> Result<(), DriverError> {
        match raw {
            Raw::Stream(stream) => self.foreign.destroy_stream(stream),
            // The subject cannot keep a foreign context alive, so it lasts until the program ends.
            Raw::Context(context) if self.recorder.would_take_subjects_along(context) => Ok(()),
            Raw::Context(context) => self.foreign.destroy_context(context),
        }
    }

    fn drop_object(&self, name: Name) -> Outcome {
        let held = self.things().held.remove(&name);
        let dropped = attempt(|| {
            drop(held);
            Ok(())
        });
        let raw = self.things().raw.remove(&name);
        // If the subject has destroyed it already, the recorder has seen that.
        let _ = raw.map(|raw| self.destroy_raw(raw));
        dropped
    }

    fn raw_context(&self, place: Place) -> Result<ContextHandle, DriverError> {
        let mut things = self.things();
        match place {
            Place::Context(name) => match things.raw.get(&name) {
                Some(Raw::Context(context)) => Ok(*context),
                _ => unreachable!("the judge admits only foreign contexts here"),
            },
            Place::Device(gpu) => match things.primaries.get(&gpu) {
                Some(context) => Ok(*context),
                None => {
                    let context = self.foreign.retain_primary(device(gpu))?;
                    Ok(*things.primaries.entry(gpu).or_insert(context))
                }
            },
        }
    }

    fn call_raw(&self, call: Foreign) -> Result<(), DriverError> {
        self.foreign.init()?;
        match call {
            Foreign::Set(place) => self.foreign.set_context(Some(self.raw_context(place)?)),
            Foreign::Push(place) => self.foreign.push_context(self.raw_context(place)?),
            Foreign::Pop => self.foreign.pop_context(),
            Foreign::Release(gpu) => {
                // What the subject made in the caller's context is the caller's to outlast.
                let context = self.raw_context(Place::Device(gpu))?;
                if self.recorder.would_take_subjects_along(context) {
                    return Ok(());
                }
                self.things().primaries.remove(&gpu);
                self.foreign.release_primary(device(gpu))
            }
        }
    }

    /// Drops the subject's objects, newest first, and then the subject.
    pub(super) fn shut_down(&self) -> Outcome {
        self.recorder.begin_step(None, None);
        let mut things = std::mem::take(&mut *self.things());
        attempt(move || {
            for name in things.order.iter().rev() {
                things.held.remove(name);
            }
            let reported = things
                .subject
                .take()
                .and_then(|subject| subject.take_reported_error());
            reported.map_or(Ok(()), |error| Err(Error::Failed(error)))
        })
    }

    /// Says what the subject left behind, and clears it away along with all that is foreign.
    pub(super) fn close(&self, outcome: Outcome) -> Observation {
        let mut effects = self.recorder.close();
        effects.extend(self.swallowed_error(&outcome));
        Observation {
            effects: Some(effects),
            ..outcome.into()
        }
    }
}

fn look(subject: &dyn Subject, getters: &mut Getters) -> subject::Result {
    fn answer<T>(result: subject::Result<T>) -> subject::Result<Option<T>> {
        match result {
            Err(Error::Unsupported) => Ok(None),
            other => other.map(Some),
        }
    }
    getters.stream = answer(subject.current_stream())?.map(|top| top.map(StreamHandle::raw));
    getters.device = answer(subject.current_device())?.map(|top| top.map(|device| Gpu(device.0)));
    match (getters.stream, getters.device) {
        (None, None) => Err(Error::Unsupported),
        _ => Ok(()),
    }
}

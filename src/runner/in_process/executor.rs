//! Turning steps into calls of the subject, or of the driver for foreign code.

use std::sync::{Arc, OnceLock, Weak};

use super::capture::Capture;
use super::objects::{ForeignObject, Objects, SubjectObject};
use super::recorder::Recorder;
use super::routing::RoutingSteps;
use super::unwind::attempt;
use crate::driver::sealed::Sealed as _;
use crate::driver::{ContextHandle, Device, Driver, DriverError, StreamHandle, StreamOptions};
use crate::finding::{Finding, Kind};
use crate::program::{Action, Declaration, Foreign, Gpu, Name, Object, Place, Target};
use crate::runner::observation::{Effect, Getters, Made, Observation, Outcome, Stack};
use crate::subject::{self, Error, Subject, Work};

/// Starts a fresh instance of a subject.
pub(crate) type Start =
    Arc<dyn Fn(Arc<dyn Driver>) -> subject::Result<Box<dyn Subject>> + Send + Sync>;

/// The subject, the driver and the objects of one program.
pub(super) struct Executor {
    pub(super) recorder: Recorder,
    foreign: Recorder,
    start: Start,
    objects: Objects,
    capture: Capture,
    /// It lives for as long as any thread of the subject's can still make a call.
    subjects_driver: OnceLock<Weak<Recorder>>,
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

impl Executor {
    pub(super) fn new(recorder: Recorder, start: Start) -> Self {
        Self {
            foreign: recorder.for_foreign_code(),
            recorder,
            start,
            objects: Objects::default(),
            capture: Capture::default(),
            subjects_driver: OnceLock::new(),
        }
    }

    /// Adds the driver's view, and any error that the subject reported on the side.
    pub(super) fn observe(&self, mut outcome: Outcome) -> Observation {
        let (preemptions, queued) = self.recorder.end_overlap();
        let settled = attempt(|| self.objects.subject().map(|subject| subject.settle()));
        if let (Outcome::Done, Outcome::Panicked(_)) = (&outcome, &settled) {
            outcome = settled;
        }
        let captured = self.capture.end(&self.foreign, &outcome);
        let (fault, mut effects) = self.recorder.end_step();
        effects.extend(queued);
        let was_captured = captured.is_some();
        if let Some(Err(broken)) = captured {
            effects.insert(0, Effect::Violation(broken));
        }
        let reported = self
            .objects
            .subject()
            .ok()
            .and_then(|subject| subject.take_reported_error());
        // A step may let go of an object's last reference. If destroying that is what failed, the
        // step itself has still succeeded, and is held to its full effect.
        let reported = reported.filter(|_| !fault.is_some_and(|fault| fault.is_release));
        if let (Outcome::Done, Some(error)) = (&outcome, reported) {
            outcome = Outcome::Failed(error);
        }
        effects.extend(self.swallowed_error(&outcome));
        Observation {
            fault,
            preemptions,
            was_captured,
            effects: Some(effects),
            stack: self.recorder.backend.stack(),
            ..outcome.into()
        }
    }

    /// Only a note, as a library may try a call and then go another way.
    fn swallowed_error(&self, outcome: &Outcome) -> Option<Effect> {
        let error = self
            .recorder
            .take_first_error()
            .filter(|_| *outcome == Outcome::Done)?;
        let message = format!("{error}, and the library reported nothing");
        Some(Finding::new(Kind::DriverError, message).into())
    }

    pub(super) fn observe_exit(&self, stack: Stack) -> Observation {
        let seen = self.observe(Outcome::Done);
        Observation { stack, ..seen }
    }

    pub(super) fn start(&self) -> Observation {
        self.observe(attempt(|| {
            let driver = Arc::new(self.recorder.clone());
            self.subjects_driver.get_or_init(|| Arc::downgrade(&driver));
            let subject = (self.start)(driver)?;
            self.objects.table().subject = Some(subject.into());
            Ok(())
        }))
    }

    /// Captures a stream until the step is observed, from now or from when foreign code makes it.
    pub(super) fn begin_capture(&self, stream: Option<Name>) {
        let Some(name) = stream else { return };
        self.capture.ask_for(name);
        if let Some(ForeignObject::Stream(handle)) = self.handle_of(name) {
            self.capture.begin(&self.foreign, name, handle);
        }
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
            Action::Foreign(Foreign::Visible(_)) => Outcome::Unsupported,
            Action::Foreign(call) => self.call_raw(*call).map_or_else(broken, |()| Outcome::Done),
            Action::Start(_) => Outcome::Done,
            Action::Routing(step) => {
                let (objects, recorder, foreign) = (&self.objects, &self.recorder, &self.foreign);
                RoutingSteps {
                    objects,
                    recorder,
                    foreign,
                }
                .take(step, &mut routed)
            }
            _ => attempt(|| self.call_subject(action, &mut getters)),
        };
        let mut seen = self.observe(outcome);
        (seen.getters, seen.routed) = (getters, routed);
        seen.made = action.makes().and_then(|name| self.describe(name));
        seen
    }

    fn call_subject(&self, action: &Action, getters: &mut Getters) -> subject::Result {
        let subject = self.objects.subject()?;
        let launch = |stream| self.foreign.launch(stream);
        match action {
            Action::Init(gpu) => subject.init(device(*gpu)),
            Action::Use(target) => self.on_target(*target, |subject, target| subject.use_(target)),
            Action::Push(target) => self.on_target(*target, |subject, target| subject.push(target)),
            Action::Pop => subject.pop(),
            Action::Make(made) => self.make(&*subject, made),
            Action::Work(None) => subject.work(Work(&launch)),
            Action::Work(Some(name)) => {
                subject.work_on(self.objects.held(*name)?.stream()?, Work(&launch))
            }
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
        let held = arguments.iter().map(|&name| self.objects.held(name));
        let held = held.collect::<subject::Result<Vec<_>>>()?;
        let objects = held.iter().filter_map(|held| match &**held {
            SubjectObject::Object(object) => Some(object),
            _ => None,
        });
        let made = subject.call(operation.as_str(), &objects.collect::<Vec<_>>())?;
        if let Some(name) = result {
            let missing = || Error::Failed("it returned no object".into());
            self.objects
                .keep(name, SubjectObject::Object(made.ok_or_else(missing)?));
        }
        Ok(())
    }

    pub(super) fn on_target(
        &self,
        target: Target,
        call: impl FnOnce(&dyn Subject, subject::Target<'_>) -> subject::Result,
    ) -> subject::Result {
        let subject = self.objects.subject()?;
        let call = |target: subject::Target<'_>| call(&*subject, target);
        match target {
            Target::Device(gpu) => call(subject::Target::Device(device(gpu))),
            Target::Named(name) => match &*self.objects.held(name)? {
                SubjectObject::Stream(stream) => call(subject::Target::Stream(stream)),
                SubjectObject::Context(context) => call(subject::Target::Context(context)),
                SubjectObject::Object(_) => Err(Error::Unsupported),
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
            Place::Context(name) => match &*self.objects.held(name)? {
                SubjectObject::Context(context) => call(subject::Place::Context(context)),
                _ => Err(Error::Unsupported),
            },
        }
    }

    fn make(&self, subject: &dyn Subject, made: &Declaration) -> subject::Result {
        let held = match made.object {
            Object::Scope(_) => return Err(subject::Error::Unsupported),
            Object::Context(gpu) => SubjectObject::Context(subject.make_context(device(gpu))?),
            Object::Stream {
                place: Place::Device(gpu),
                priority: 0,
                blocking: false,
            } => SubjectObject::Stream(subject.make_stream(device(gpu))?),
            Object::Stream {
                place,
                priority,
                blocking,
            } => {
                let options = stream_options(priority, blocking);
                SubjectObject::Stream(self.at(place, |at| subject.make_stream_with(at, options))?)
            }
        };
        self.objects.keep(made.name, held);
        Ok(())
    }

    fn handle_of(&self, name: Name) -> Option<ForeignObject> {
        let raw = self.objects.table().raw.get(&name).copied();
        match self.objects.held(name).as_deref() {
            Ok(SubjectObject::Stream(stream)) => Some(ForeignObject::Stream(stream.handle())),
            Ok(SubjectObject::Context(context)) => Some(ForeignObject::Context(context.handle())),
            _ => raw,
        }
    }

    fn describe(&self, name: Name) -> Option<Made> {
        if let Ok(SubjectObject::Object(object)) = self.objects.held(name).as_deref() {
            return self.recorder.describe_memory(object.memory?);
        }
        Some(match self.handle_of(name)? {
            ForeignObject::Stream(stream) => {
                let seen = self.recorder.see_stream(stream, false);
                Made::Stream {
                    handle: stream.raw(),
                    context: seen.context,
                    options: seen.options,
                }
            }
            ForeignObject::Context(context) => Made::Context(self.recorder.live_context(context)),
        })
    }

    fn make_foreign(&self, made: &Declaration) -> Result<Outcome, DriverError> {
        self.foreign.init()?;
        let raw = match made.object {
            Object::Scope(_) => unreachable!("foreign code makes no scope objects"),
            Object::Context(gpu) if made.green => {
                let context = self.foreign.create_green_context(device(gpu))?;
                self.objects.table().green.push(context);
                ForeignObject::Context(context)
            }
            Object::Context(gpu) => {
                ForeignObject::Context(self.foreign.create_context(device(gpu))?)
            }
            Object::Stream {
                place,
                priority,
                blocking,
            } => {
                self.foreign.push_context(self.raw_context(place)?)?;
                ForeignObject::Stream(
                    self.foreign
                        .create_stream(stream_options(priority, blocking))?,
                )
            }
        };
        self.foreign.pop_context()?;
        if let ForeignObject::Stream(stream) = raw {
            self.capture.begin(&self.foreign, made.name, stream);
        }
        let adopted = attempt(|| {
            let subject = self.objects.subject()?;
            let held = match raw {
                ForeignObject::Stream(stream) => {
                    SubjectObject::Stream(subject.adopt_stream(stream)?)
                }
                ForeignObject::Context(context) => {
                    SubjectObject::Context(subject.adopt_context(context)?)
                }
            };
            self.objects.keep(made.name, held);
            Ok(())
        });
        if !matches!(adopted, Outcome::Done | Outcome::Unsupported) {
            if self.capture.is_of(made.name) {
                return Ok(adopted);
            }
            return self.destroy_raw(raw).map(|()| adopted);
        }
        // Foreign steps can use it even if the subject cannot.
        self.objects.table().raw.insert(made.name, raw);
        Ok(Outcome::Done)
    }

    fn destroy_raw(&self, raw: ForeignObject) -> Result<(), DriverError> {
        match raw {
            ForeignObject::Stream(stream) => self.foreign.destroy_stream(stream),
            // What the subject made under a green context is the primary one's, and could go with it.
            ForeignObject::Context(context) if self.objects.table().green.contains(&context) => {
                Ok(())
            }
            // The subject cannot keep a foreign context alive, so it lasts until the program ends.
            ForeignObject::Context(context)
                if self.recorder.would_destroy_subjects_resources(context) =>
            {
                Ok(())
            }
            ForeignObject::Context(context) => self.foreign.destroy_context(context),
        }
    }

    fn drop_object(&self, name: Name) -> Outcome {
        let held = self.objects.table().held.remove(&name);
        let dropped = attempt(|| {
            drop(held);
            Ok(())
        });
        let raw = self.objects.table().raw.remove(&name);
        // If the subject has destroyed it already, the backend has seen that.
        let _ = raw.map(|raw| self.destroy_raw(raw));
        dropped
    }

    fn raw_context(&self, place: Place) -> Result<ContextHandle, DriverError> {
        let mut table = self.objects.table();
        match place {
            Place::Context(name) => match table.raw.get(&name) {
                Some(ForeignObject::Context(context)) => Ok(*context),
                _ => unreachable!("the judge admits only foreign contexts here"),
            },
            Place::Device(gpu) => match table.primaries.get(&gpu) {
                Some(context) => Ok(*context),
                None => {
                    let context = self.foreign.retain_primary(device(gpu))?;
                    Ok(*table.primaries.entry(gpu).or_insert(context))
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
            Foreign::Visible(_) => unreachable!("it is no driver call"),
            Foreign::Release(gpu) => {
                // What the subject made in the caller's context is the caller's to outlast.
                let context = self.raw_context(Place::Device(gpu))?;
                if self.recorder.would_destroy_subjects_resources(context) {
                    return Ok(());
                }
                self.objects.table().primaries.remove(&gpu);
                self.foreign.release_primary(device(gpu))
            }
        }
    }

    /// Drops the subject's objects, newest first, and then the subject.
    pub(super) fn shut_down(&self) -> Outcome {
        self.recorder.begin_step(None, None);
        let mut table = std::mem::take(&mut *self.objects.table());
        attempt(move || {
            for name in table.order.iter().rev() {
                table.held.remove(name);
            }
            let reported = table
                .subject
                .take()
                .and_then(|subject| subject.take_reported_error());
            reported.map_or(Ok(()), |error| Err(Error::Failed(error)))
        })
    }

    /// Whether a thread of the subject's could still release something.
    pub(super) fn may_clean_up(&self) -> bool {
        let driver = self.subjects_driver.get();
        driver.is_some_and(|it| it.strong_count() > 0) && self.recorder.subject_owns_anything()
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
    let (stream, device) = subject::look(subject)?;
    getters.stream = stream.map(|top| top.map(StreamHandle::raw));
    getters.device = device.map(|top| top.map(|device| Gpu(device.0)));
    Ok(())
}

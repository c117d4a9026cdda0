//! One program's steps, each on its own thread, in a process that serves no other.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier, Mutex, OnceLock};
use std::thread;

use super::driver_state::Driver;
use super::{Result, Start, exit_with, send};
use crate::driver::sealed::Sealed as _;
use crate::driver::{ContextHandle, Device, Driver as _, StreamHandle, StreamOptions};
use crate::runner::panic_message;
use crate::subject::process::protocol::{Outcome, Reply, Request, Verb};
use crate::subject::{self, Body, Error, Object, Place, Stream, Subject, Target, Work};
use crate::sync::lock;

/// The payload of `end by panic`.
struct PlannedPanic;

enum Held {
    Stream(Stream),
    Object(Object),
}

/// No lock here is held while the subject's code runs, as a step may be preempted.
struct Case<'a> {
    channel: &'a UnixStream,
    driver: &'a Driver,
    start: &'a Start,
    subject: OnceLock<Box<dyn Subject>>,
    objects: Mutex<BTreeMap<String, Arc<Held>>>,
    streams: Mutex<Vec<usize>>,
    foreign_contexts: Mutex<BTreeMap<String, ContextHandle>>,
    foreign_retains: Mutex<BTreeMap<u32, ContextHandle>>,
    /// Of two steps that overlap, the first is answered first.
    first_answered: Barrier,
}

pub(super) fn serve(channel: &UnixStream, driver: &Driver, start: &Start) -> Result {
    let case = &Case {
        channel,
        driver,
        start,
        subject: OnceLock::new(),
        objects: Mutex::default(),
        streams: Mutex::default(),
        foreign_contexts: Mutex::default(),
        foreign_retains: Mutex::default(),
        first_answered: Barrier::new(2),
    };
    let lines = BufReader::new(channel).lines();
    let requests = lines.map(|line| -> Result<Request> { Ok(serde_json::from_str(&line?)?) });
    thread::scope(|scope| {
        exit_with(|| {
            let mut threads = BTreeMap::new();
            for request in [Ok(Request::default())].into_iter().chain(requests) {
                let request = request?;
                let (number, verb) = (request.thread, request.verb);
                if verb == Verb::Finish {
                    break;
                }
                let (inbox, _) = threads.entry(number).or_insert_with(|| {
                    let (inbox, requests) = mpsc::channel();
                    (inbox, scope.spawn(move || case.serve_thread(&requests)))
                });
                inbox.send(request)?;
                // Its thread-locals' destructors must not run beside the next step.
                if verb == Verb::Exit {
                    threads.remove(&number).map(|(_, thread)| thread.join());
                }
            }
            Ok(())
        })
    })
}

impl Case<'_> {
    fn serve_thread(&self, requests: &Receiver<Request>) {
        // The mock notes where a thread's work lands from its first look on.
        self.or_exit(self.driver.look(&[], false));
        self.take_steps(requests);
    }

    /// ctxcheck is waiting for a reply, so a thread that cannot give one takes the process with it.
    fn or_exit<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| exit_with(|| Err(error)))
    }

    /// Returns the `end` that leaves the innermost scope, unanswered, or nothing after an `exit`.
    fn take_steps(&self, requests: &Receiver<Request>) -> Option<Request> {
        for request in requests {
            match request.verb {
                Verb::End => return Some(request),
                Verb::With => self.scope(request, requests),
                verb => {
                    let mut reply = Reply::default();
                    let result = catch_unwind(AssertUnwindSafe(|| self.take(&request, &mut reply)));
                    self.answer(&request, result, reply);
                    if verb == Verb::Exit {
                        break;
                    }
                }
            }
        }
        None
    }

    fn scope(&self, opening: Request, requests: &Receiver<Request>) {
        let mut ending = None;
        let mut body = || {
            self.answer(&opening, Ok(Ok(())), Reply::default());
            let end = ending.insert(self.take_steps(requests).unwrap_or_default());
            self.driver.enter_library(end);
            match end.by.as_deref() {
                Some("error") => Err(Error::Body),
                Some("panic") => resume_unwind(Box::new(PlannedPanic)),
                _ => Ok(()),
            }
        };
        let enter =
            |subject: &dyn Subject, target: Target<'_>| subject.with(target, Body(&mut body));
        let result = catch_unwind(AssertUnwindSafe(|| self.on_target(&opening, enter)));
        let result = match result {
            Ok(Ok(())) if ending.is_none() => Ok(Err(Error::Failed(
                "it returned without running its body".into(),
            ))),
            Ok(Err(Error::Body)) => Ok(Ok(())),
            Err(panic) if panic.is::<PlannedPanic>() => Ok(Ok(())),
            other => other,
        };
        self.answer(
            ending.as_ref().unwrap_or(&opening),
            result,
            Reply::default(),
        );
    }

    fn answer(&self, request: &Request, result: thread::Result<subject::Result>, mut reply: Reply) {
        reply.preempted = self.driver.leave_library(request);
        let is_second = request.overlap.as_ref().map(|it| it.second);
        if is_second == Some(true) {
            self.first_answered.wait();
        }
        (reply.outcome, reply.error) = match result {
            Ok(Ok(())) => (Some(Outcome::Done), None),
            Ok(Err(Error::Unsupported)) => (Some(Outcome::Unsupported), None),
            Ok(Err(error)) => (Some(Outcome::Failed), Some(error.to_string())),
            Err(panic) => (Some(Outcome::Panicked), Some(panic_message(&*panic))),
        };
        if let Some(subject) = self.subject.get() {
            subject.settle();
            reply.reported = subject.take_reported_error();
        }
        if let Some(name) = request
            .name
            .as_deref()
            .filter(|_| request.verb != Verb::Drop)
        {
            self.or_exit(self.describe(name, &mut reply));
        }
        let view = self
            .driver
            .look(&lock(&self.streams), request.verb == Verb::Exit);
        reply.driver = Some(self.or_exit(view));
        self.or_exit(send(self.channel, &reply));
        if is_second == Some(false) {
            self.first_answered.wait();
        }
    }

    fn describe(&self, name: &str, reply: &mut Reply) -> Result {
        match self.held(name).as_deref() {
            Ok(Held::Stream(stream)) => {
                lock(&self.streams).push(stream.handle().raw());
                reply.handle = Some(stream.handle().raw());
                reply.owner = self.driver.owner_of(stream.handle())?;
            }
            Ok(Held::Object(object)) => {
                reply.memory = object.memory.and_then(|it| self.driver.locate(it))
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn take(&self, request: &Request, reply: &mut Reply) -> subject::Result {
        let (cuda, device) = (
            &self.driver.cuda,
            Device(request.device.unwrap_or_default()),
        );
        let name = request.name.as_deref().unwrap_or_default();
        match request.verb {
            Verb::Begin => {
                let subject = (self.start)()?;
                self.subject.get_or_init(|| subject);
            }
            Verb::Use => self.on_target(request, |subject, target| subject.use_(target))?,
            Verb::Push => self.on_target(request, |subject, target| subject.push(target))?,
            Verb::MakeForeignContext => {
                cuda.init()?;
                let context = match request.green {
                    Some(true) => cuda.create_green_context(device)?,
                    _ => cuda.create_context(device)?,
                };
                cuda.pop_context()?;
                lock(&self.foreign_contexts).insert(name.into(), context);
                reply.handle = Some(context.raw());
            }
            Verb::MakeForeignStream => {
                let options = StreamOptions::default()
                    .priority(request.priority.unwrap_or_default())
                    .blocking(request.blocking.unwrap_or_default());
                cuda.push_context(self.foreign_context(request)?)?;
                let stream = cuda.create_stream(options)?;
                cuda.pop_context()?;
                self.keep(
                    name,
                    Held::Stream(self.enter(request)?.adopt_stream(stream)?),
                );
            }
            Verb::ForeignSet => cuda.set_context(Some(self.foreign_context(request)?))?,
            Verb::ForeignPush => cuda.push_context(self.foreign_context(request)?)?,
            Verb::ForeignPop => cuda.pop_context()?,
            Verb::ForeignRelease => {
                lock(&self.foreign_retains).remove(&device.0);
                cuda.release_primary(device)?;
            }
            Verb::ForeignVisible => self.driver.limit_devices(request.count.unwrap_or_default()),
            Verb::Start | Verb::Exit | Verb::Observe => {}
            _ => self.call_subject(request, reply)?,
        }
        Ok(())
    }

    fn call_subject(&self, request: &Request, reply: &mut Reply) -> subject::Result {
        let (cuda, device) = (
            &self.driver.cuda,
            Device(request.device.unwrap_or_default()),
        );
        let name = request.name.as_deref().unwrap_or_default();
        let launch = |stream| cuda.launch_host_function(stream, Box::new(|| ()));
        let subject = self.enter(request)?;
        match (request.verb, &request.stream) {
            (Verb::Init, _) => subject.init(device)?,
            (Verb::Pop, _) => subject.pop()?,
            (Verb::MakeStream, _) => self.keep(name, Held::Stream(subject.make_stream(device)?)),
            (Verb::Work, None) => subject.work(Work(&launch))?,
            (Verb::Work, Some(stream)) => match &*self.held(stream)? {
                Held::Stream(stream) => subject.work_on(stream, Work(&launch))?,
                Held::Object(_) => return Err(Error::Unsupported),
            },
            (Verb::Drop, _) => {
                let held = lock(&self.objects).remove(name);
                drop(held);
            }
            (Verb::Look, _) => {
                let (stream, device) = subject::look(subject)?;
                reply.getters.stream = stream.map(|it| it.map(StreamHandle::raw));
                reply.getters.device = device.map(|it| it.map(|device| device.0));
            }
            (Verb::Count, _) => {
                reply.getters.count = Some(subject.device_count()?);
                reply.getters.drivers_count = cuda.device_count().ok();
            }
            (Verb::Call, _) => {
                let held = request
                    .arguments
                    .iter()
                    .flatten()
                    .map(|name| self.held(name));
                let held = held.collect::<subject::Result<Vec<_>>>()?;
                let objects = held.iter().filter_map(|held| match &**held {
                    Held::Object(object) => Some(object),
                    Held::Stream(_) => None,
                });
                let operation = request.operation.as_deref().unwrap_or_default();
                let made = subject.call(operation, &objects.collect::<Vec<_>>())?;
                if request.name.is_some() {
                    let missing = || Error::Failed("it returned no object".into());
                    self.keep(name, Held::Object(made.ok_or_else(missing)?));
                }
            }
            _ => return Err(Error::Unsupported),
        }
        Ok(())
    }

    /// From here on, the thread's driver calls are the library's.
    fn enter(&self, request: &Request) -> subject::Result<&dyn Subject> {
        self.driver.enter_library(request);
        Ok(&**self.subject.get().ok_or(Error::Unsupported)?)
    }

    fn on_target(
        &self,
        request: &Request,
        call: impl FnOnce(&dyn Subject, Target<'_>) -> subject::Result,
    ) -> subject::Result {
        let held = request
            .stream
            .as_deref()
            .map(|name| self.held(name))
            .transpose()?;
        let place = |device| Place::Device(Device(device));
        let target = match (
            held.as_deref(),
            request.device,
            request.default,
            request.per_thread,
        ) {
            (Some(Held::Stream(stream)), ..) => Target::Stream(stream),
            (_, Some(device), ..) => Target::Device(Device(device)),
            (_, _, Some(device), _) => Target::Legacy(place(device)),
            (.., Some(device)) => Target::PerThread(place(device)),
            _ => return Err(Error::Unsupported),
        };
        call(self.enter(request)?, target)
    }

    fn held(&self, name: &str) -> subject::Result<Arc<Held>> {
        lock(&self.objects)
            .get(name)
            .cloned()
            .ok_or(Error::Unsupported)
    }

    fn keep(&self, name: &str, held: Held) {
        lock(&self.objects).insert(name.into(), Arc::new(held));
    }

    fn foreign_context(&self, request: &Request) -> subject::Result<ContextHandle> {
        let device = request.device.unwrap_or_default();
        if let Some(name) = &request.context {
            return lock(&self.foreign_contexts)
                .get(name)
                .copied()
                .ok_or(Error::Unsupported);
        }
        let mut retains = lock(&self.foreign_retains);
        if let Some(&context) = retains.get(&device) {
            return Ok(context);
        }
        self.driver.cuda.init()?;
        let context = self.driver.cuda.retain_primary(Device(device))?;
        Ok(*retains.entry(device).or_insert(context))
    }
}

//! The adapter process for cudarc: this same binary, started once for each case, as cudarc loads
//! the driver once in a process.

mod adapter;
mod driver_state;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};
use std::thread;

use serde::Serialize;

use super::protocol::{Hello, Outcome, Reply, Request, VERSION, Verb};
use crate::driver::sealed::Sealed as _;
use crate::driver::{ContextHandle, Cuda, Device, Driver, StreamHandle};
use crate::sync::lock;
use adapter::{Cudarc, Result};

/// The hidden subcommand that runs [`serve`], as 0.1.0 named it.
pub(crate) const COMMAND: &str = "host-cudarc";

/// Serves one case on standard input.
pub(crate) fn serve() -> Result {
    let channel = &UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // SAFETY: ctxcheck sends only steps on objects that are alive.
    let driver = &unsafe { Cuda::load() }?;
    let hello = Hello {
        protocol: VERSION,
        mock: driver.is_mock(),
        ..adapter::hello()
    };
    send(channel, &hello)?;
    let case = &Mutex::new(Case::default());
    thread::scope(|scope| {
        let mut threads = BTreeMap::new();
        for line in BufReader::new(channel).lines() {
            let request: Request = serde_json::from_str(&line?)?;
            match request.verb {
                Verb::Begin => send(channel, &done())?,
                Verb::Finish => break,
                verb => {
                    let number = request.thread;
                    let inbox = threads.entry(number).or_insert_with(|| {
                        let (inbox, requests) = mpsc::channel();
                        scope.spawn(move || take_steps(requests, case, driver, channel));
                        inbox
                    });
                    inbox.send(request)?;
                    if verb == Verb::Exit {
                        threads.remove(&number);
                    }
                }
            }
        }
        // Objects are not dropped: no thread under test is left to be disturbed by it.
        std::process::exit(0)
    })
}

fn take_steps(
    requests: mpsc::Receiver<Request>,
    case: &Mutex<Case>,
    driver: &Cuda,
    to: &UnixStream,
) {
    let serve = || -> Result {
        // The mock notes where a thread's work lands from its first look on.
        driver_state::look(driver, &[], false)?;
        for request in &requests {
            let mut case = lock(case);
            let mut reply = case.take(driver, &request).unwrap_or_else(|error| Reply {
                outcome: Some(Outcome::Failed),
                error: Some(error.to_string()),
                ..Reply::default()
            });
            reply.reported = case.library.take_saved_error();
            let last = request.verb == Verb::Exit;
            reply.driver = Some(driver_state::look(driver, &case.streams, last)?);
            send(to, &reply)?;
        }
        Ok(())
    };
    // ctxcheck is waiting for a reply, so a dead thread must take the process with it.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(serve)) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => {
            eprintln!("{error}");
            std::process::exit(1);
        }
        Err(_) => std::process::exit(101),
    }
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result {
    Ok(channel.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn done() -> Reply {
    Reply {
        outcome: Some(Outcome::Done),
        ..Reply::default()
    }
}

#[derive(Default)]
struct Case {
    library: Cudarc,
    streams: Vec<usize>,
    foreign_contexts: BTreeMap<String, ContextHandle>,
    foreign_retains: BTreeMap<u32, ContextHandle>,
}

impl Case {
    fn take(&mut self, driver: &Cuda, request: &Request) -> Result<Reply> {
        let device = request.device.unwrap_or_default();
        let name = request.name.as_deref().unwrap_or_default();
        let mut reply = done();
        // Our own calls must neither count nor fail.
        let fail = |nth: Option<u32>| {
            request
                .fail
                .map(|_| driver_state::fail_call(nth))
                .transpose()
        };
        fail(request.fail)?;
        match request.verb {
            Verb::Init => drop(self.library.init(device)?),
            Verb::Use => self.library.use_device(device)?,
            Verb::MakeStream => {
                let handle = self.library.make_stream(name, device)?;
                fail(None)?;
                self.streams.push(handle);
                let owner = driver.stream_context(StreamHandle::from_raw(handle))?;
                reply.handle = Some(handle);
                reply.owner = Some(driver_state::describe(driver, owner)?);
            }
            Verb::Work => self
                .library
                .work_on(request.stream.as_deref().unwrap_or_default())?,
            Verb::Call => {
                let operation = request.operation.as_deref().unwrap_or_default();
                let arguments = request.arguments.as_deref().unwrap_or_default();
                fail(None)?;
                let current = match arguments {
                    [] => driver.current_device()?.0,
                    _ => 0,
                };
                fail(request.fail)?;
                self.library
                    .call(operation, arguments, request.name.as_deref(), current)?;
            }
            Verb::Drop => self.library.drop_object(name),
            Verb::MakeForeignContext => {
                fail(None)?;
                driver.init()?;
                let context = match request.green {
                    Some(true) => driver.create_green_context(Device(device))?,
                    _ => driver.create_context(Device(device))?,
                };
                driver.pop_context()?;
                self.foreign_contexts.insert(name.into(), context);
                reply.handle = Some(context.raw());
            }
            Verb::ForeignSet => driver.set_context(Some(self.foreign_context(driver, request)?))?,
            Verb::ForeignPush => driver.push_context(self.foreign_context(driver, request)?)?,
            Verb::ForeignPop => driver.pop_context()?,
            Verb::ForeignRelease => {
                self.foreign_retains.remove(&device);
                driver.release_primary(Device(device))?;
            }
            Verb::Start | Verb::Exit | Verb::Observe => {}
            _ => reply.outcome = Some(Outcome::Unsupported),
        }
        Ok(reply)
    }

    fn foreign_context(&mut self, driver: &Cuda, request: &Request) -> Result<ContextHandle> {
        let device = request.device.unwrap_or_default();
        if let Some(name) = &request.context {
            return Ok(*self.foreign_contexts.get(name).ok_or("no such context")?);
        }
        if let Some(&context) = self.foreign_retains.get(&device) {
            return Ok(context);
        }
        driver.init()?;
        let context = driver.retain_primary(Device(device))?;
        self.foreign_retains.insert(device, context);
        Ok(context)
    }
}

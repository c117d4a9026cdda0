//! The chosen bugs that are subjects. The rest are in `clients`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::resume_unwind;
use std::sync::Mutex;

use ctxcheck::Backend;
use ctxcheck::driver::{Address, ContextHandle, Device, Driver, StreamHandle};
use ctxcheck::dropin::DropIn;
use ctxcheck::finding::Kind;
use ctxcheck::subject::{Error, Operation};

use crate::operations::{CallStep, Made, Operations, made};
use crate::parts::{BYTES, Buffer, Event, Owned, Stream, lock, retry};
use crate::scopes::{Bug, with_bug};
use crate::verdict::{assert_clean, assert_finds};

#[test]
fn cupy_7466() {
    assert_finds(
        with_bug(Bug::RestoresFromItsOwnList),
        Kind::ContextNotRestored,
    );
}

#[test]
fn cupy_3980() {
    assert_finds(with_bug(Bug::OneStreamForAllDevices), Kind::WrongStream);
}

#[test]
fn cv_cuda_274() {
    assert_finds(with_bug(Bug::OneStateForAllThreads), Kind::WrongStream);
}

#[test]
fn pytorch_176560() {
    assert_finds(with_bug(Bug::OneSlotInTheStream), Kind::UnexpectedError);
}

/// Only loading a kernel sees to it that there is a context.
#[derive(Default)]
struct CachedKernel;

impl Operations for CachedKernel {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("load").makes("kernel").needs_context(),
            Operation::new("launch").takes("kernel"),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        if call.operation == "load" {
            return made(call.scopes.current()?.context.buffer()?);
        }
        let code = call.arguments[0].get::<Buffer>()?;
        let launch = |driver: &dyn Driver| {
            driver.launch_host_function(StreamHandle::LEGACY, Box::new(|| ()))
        };
        if call.fixed && call.scopes.driver.current_context()?.is_none() {
            code.context.call(launch)?;
        } else {
            launch(&*call.scopes.driver)?;
        }
        Ok(None)
    }
}

#[test]
fn triton_3729() {
    CachedKernel::assert_caught(Kind::UnexpectedError);
}

/// Asking about an event switches to its device, and an error skips the switch back.
#[derive(Default)]
struct EventQuery;

impl Operations for EventQuery {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("record").makes("event").needs_context(),
            Operation::new("query").takes("event").needs_context(),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let (driver, current) = (&call.scopes.driver, call.scopes.current()?);
        if call.operation == "record" {
            let event = current.context.event()?;
            current.record(&event)?;
            return made(event);
        }
        let event = call.arguments[0].get::<Event>()?;
        driver.set_context(Some(event.context.handle))?;
        let answer = driver.query_event(event.handle);
        if call.fixed || answer.is_ok() {
            retry(|| driver.set_context(Some(current.context.handle)))?;
        }
        Ok(answer.map(|()| None)?)
    }
}

#[test]
fn pytorch_188169() {
    EventQuery::assert_caught(Kind::ContextChanged);
}

/// A task that resumes on another thread frees under that thread's context.
#[derive(Default)]
struct MigratingTask;

struct Task(Mutex<Option<Buffer>>);

impl Operations for MigratingTask {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("spawn").makes("task").needs_context(),
            Operation::new("resume").takes("task").needs_context(),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        if call.operation == "spawn" {
            let buffer = call.scopes.current()?.context.buffer()?;
            return made(Task(Mutex::new(Some(buffer))));
        }
        let Some(buffer) = lock(&call.arguments[0].get::<Task>()?.0).take() else {
            return Ok(None);
        };
        let freeing_under = match call.fixed {
            true => buffer.context.call(|driver| driver.current_context())?,
            false => call.scopes.driver.current_context()?,
        };
        // The driver would not mind. The complaint is the library's own, as in the original.
        if freeing_under != Some(buffer.context.handle) {
            return Err(Error::Failed("the memory is of another context".into()));
        }
        Ok(None)
    }
}

#[test]
fn cuda_jl_1454() {
    MigratingTask::assert_caught(Kind::UnexpectedError);
}

/// Teardown synchronises on whichever thread it runs.
#[derive(Default)]
struct Teardown(Mutex<Option<(Buffer, bool)>>);

impl Operations for Teardown {
    fn list() -> Vec<Operation> {
        vec![Operation::new("start").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        *lock(&self.0) = Some((call.scopes.current()?.context.buffer()?, call.fixed));
        Ok(None)
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let synchronized = match &*lock(&self.0) {
            Some((memory, true)) => memory.context.call(|driver| driver.synchronize_context()),
            Some((memory, false)) => memory.context.driver.synchronize_context(),
            None => Ok(()),
        };
        // Unlike `panic!`, this prints no backtrace for each program.
        synchronized.unwrap_or_else(|error| resume_unwind(Box::new(error.to_string())));
    }
}

#[test]
fn taichi_7874() {
    Teardown::assert_caught(Kind::SubjectPanicked);
}

/// The kernel always goes on stream 0.
#[derive(Default)]
struct Attention;

impl Operations for Attention {
    fn list() -> Vec<Operation> {
        vec![Operation::new("attention").on_current_stream()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let current = call.scopes.current()?;
        let output = current.context.buffer()?;
        let stream = if call.fixed {
            current
        } else {
            current.context.default_stream()
        };
        stream.fill(output.handle)?;
        Ok(None)
    }
}

#[test]
fn candle_3596() {
    Attention::assert_caught(Kind::WrongRoute);
}

/// Conversion on the caller's stream does not wait for the decoder's.
#[derive(Default)]
struct Decoder;

impl Operations for Decoder {
    fn list() -> Vec<Operation> {
        vec![Operation::new("decode").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let callers = call.scopes.current()?;
        let context = &callers.context;
        let (decoder, frame, pixels) = (context.stream()?, context.buffer()?, context.buffer()?);
        decoder.fill(frame.handle)?;
        if call.fixed {
            callers.wait_for(&decoder)?;
        }
        callers.copy(&pixels, &frame)?;
        Ok(None)
    }
}

#[test]
fn torchcodec_868() {
    Decoder::assert_caught(Kind::Race);
}

/// A buffer is freed on the stream that allocated it, wherever it was last used.
#[derive(Default)]
struct FreeAtHome;

struct StreamOrdered {
    memory: Address,
    home: Stream,
    last_used_on: Mutex<Stream>,
    fixed: bool,
}

impl Drop for StreamOrdered {
    fn drop(&mut self) {
        if self.fixed {
            let _ = self.home.wait_for(&lock(&self.last_used_on));
        }
        let _ = self
            .home
            .call(|driver, stream| driver.free_async(self.memory, stream));
    }
}

impl Operations for FreeAtHome {
    fn list() -> Vec<Operation> {
        vec![
            Operation::new("allocate").makes("buffer").needs_context(),
            Operation::new("write").takes("buffer").needs_context(),
        ]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let current = call.scopes.current()?;
        if call.operation == "allocate" {
            return made(StreamOrdered {
                memory: current.call(|driver, stream| driver.allocate_async(BYTES, stream))?,
                last_used_on: Mutex::new(current.clone()),
                home: current,
                fixed: call.fixed,
            });
        }
        let buffer = call.arguments[0].get::<StreamOrdered>()?;
        let mut last = lock(&buffer.last_used_on);
        if current.context.handle == last.context.handle {
            current.wait_for(&last)?;
            *last = current;
        }
        last.fill(buffer.memory)?;
        Ok(None)
    }
}

#[test]
fn cuda_oxide_619() {
    FreeAtHome::assert_caught(Kind::Race);
}

/// The primary context is retained only while memory is allocated in it.
#[derive(Default)]
struct BriefRetain;

impl Operations for BriefRetain {
    fn list() -> Vec<Operation> {
        vec![Operation::new("allocate").makes("buffer").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let device = call.scopes.driver.current_device()?;
        let primary = call
            .scopes
            .context(call.scopes.driver.retain_primary(device)?);
        let retain: Owned<Device> =
            primary.own(device, |driver, device| driver.release_primary(device));
        made((primary.buffer()?, call.fixed.then_some(retain)))
    }
}

#[test]
fn cuda_api_wrappers_327() {
    BriefRetain::assert_caught(Kind::UseAfterDestroy);
}

/// A pool keeps an event for each stream, under the value of the stream's handle.
#[derive(Default)]
struct EventsByHandle(Mutex<HashMap<(Option<ContextHandle>, StreamHandle), Event>>);

impl Operations for EventsByHandle {
    fn list() -> Vec<Operation> {
        vec![Operation::new("allocate-and-free").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let stream = call.scopes.current()?;
        let context = (call.fixed || stream.handle.is_default()).then_some(stream.context.handle);
        match lock(&self.0).entry((context, stream.handle)) {
            Entry::Occupied(known) => stream.record(known.get())?,
            Entry::Vacant(new) => stream.record(new.insert(stream.context.event()?))?,
        }
        Ok(None)
    }
}

#[test]
fn rmm_2251() {
    EventsByHandle::assert_caught(Kind::ContextMismatch);
}

#[test]
#[ignore = "needs a driver; run on the mock by another test"]
fn fixes_on_the_cuda_backend() {
    for fix in [EventQuery::check(true), FreeAtHome::check(true)] {
        assert_clean(fix.backend(Backend::Cuda));
    }
}

#[test]
fn fixes_are_clean_through_the_c_interface_too() {
    let mock = DropIn::new(4).unwrap();
    let mut tests = mock.command(std::env::current_exe().unwrap());
    let output = tests
        .args(["--ignored", "fixes_on_the_cuda_backend"])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

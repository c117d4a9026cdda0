//! The kinds of finding that no public bug draws, each from the least subject that does.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use ctxcheck::Check;
use ctxcheck::driver::Device;
use ctxcheck::finding::Kind;
use ctxcheck::subject::{Body, Error, Object, Operation, Result, Stream, Subject, Target};

use crate::operations::{CallStep, Made, Operations};
use crate::parts::{BYTES, Buffer, lock};
use crate::scopes::{Scopes, hand_out};
use crate::verdict::assert_finds;

/// The fixed library, but for the one mistake that should draw `kind`.
struct Careless {
    scopes: Scopes,
    kind: Kind,
    last_used: Mutex<Option<Device>>,
}

impl Subject for Careless {
    fn init(&self, device: Device) -> Result {
        match self.kind {
            Kind::StrayContext => drop(self.scopes.primary(Device(0))?),
            Kind::ContextLeaked => drop(self.scopes.driver.retain_primary(device)?),
            _ => {}
        }
        Ok(())
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        match self.scopes.current() {
            Ok(current) if self.kind == Kind::WrongObject => {
                Ok(hand_out(current.context.stream()?))
            }
            _ => self.scopes.make_stream(device),
        }
    }

    fn use_(&self, target: Target<'_>) -> Result {
        if let Target::Device(device) = target {
            *lock(&self.last_used) = Some(device);
            if self.kind == Kind::WrongContext && self.current_device()? == Some(device) {
                return Ok(());
            }
        }
        self.scopes.use_(target)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.scopes.with(target, body)
    }

    fn pop(&self) -> Result {
        (self.kind == Kind::MissingError)
            .then_some(())
            .ok_or(Error::Unsupported)
    }

    fn current_device(&self) -> Result<Option<Device>> {
        let remembered = lock(&self.last_used).filter(|_| self.kind == Kind::WrongDevice);
        Ok(remembered.or(self.scopes.current_device()?))
    }

    fn take_reported_error(&self) -> Option<String> {
        let reported = self.scopes.take_reported_error();
        reported.filter(|_| self.kind != Kind::SilentFailure)
    }
}

#[test]
fn each_careless_library_draws_its_kind() {
    for kind in [
        Kind::WrongContext,
        Kind::WrongDevice,
        Kind::WrongObject,
        Kind::MissingError,
        Kind::SilentFailure,
        Kind::StrayContext,
        Kind::ContextLeaked,
    ] {
        let check = Check::new(kind.name(), move |driver| {
            let (scopes, last_used) = (Scopes::fixed(driver)?, Mutex::default());
            Ok(Careless {
                scopes,
                kind,
                last_used,
            })
        });
        assert_finds(check, kind);
    }
}

#[test]
fn a_scope_that_forgets_the_stream_draws_its_kind() {
    assert_finds(
        Check::named("specimen:use-lost").unwrap(),
        Kind::StreamNotRestored,
    );
}

/// A fill whose failure nobody hears of.
#[derive(Default)]
struct Swallowing;

impl Operations for Swallowing {
    fn list() -> Vec<Operation> {
        vec![Operation::new("clear").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let stream = call.scopes.current()?;
        let buffer = stream.context.buffer()?;
        let bytes = if call.fixed { BYTES } else { BYTES << 20 };
        let _ = stream.call(|driver, stream| driver.fill(buffer.handle, 0, bytes, stream));
        Ok(None)
    }
}

#[test]
fn an_error_that_the_library_swallows_is_noted() {
    Swallowing::assert_caught(Kind::DriverError);
}

/// A stream is used once more after it has gone.
#[derive(Default)]
struct StaleStream;

impl Operations for StaleStream {
    fn list() -> Vec<Operation> {
        vec![Operation::new("finish").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let stream = call.scopes.current()?.context.stream()?;
        let (handle, _held) = (stream.handle, call.fixed.then_some(stream));
        Ok(call.scopes.driver.query_stream(handle).map(|()| None)?)
    }
}

#[test]
fn the_cause_of_an_error_is_reported_in_its_place() {
    StaleStream::assert_caught(Kind::UseAfterDestroy);
}

/// Memory comes from the first context that the library met, whichever is current.
#[derive(Default)]
struct FirstContext(Mutex<Option<Buffer>>);

impl Operations for FirstContext {
    fn list() -> Vec<Operation> {
        vec![Operation::new("allocate").makes("buffer").needs_context()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let (current, device) = (
            call.scopes.current()?.context,
            call.scopes.driver.current_device()?,
        );
        let first = lock(&self.0)
            .get_or_insert(current.buffer()?)
            .context
            .clone();
        let buffer = if call.fixed { current } else { first }.buffer()?;
        let address = buffer.handle;
        Ok(Some(Object::new((), buffer).with_memory(address, device)))
    }
}

#[test]
fn memory_on_another_device_is_a_wrong_object() {
    FirstContext::assert_caught(Kind::WrongObject);
}

struct Stuck;

impl Subject for Stuck {
    fn init(&self, _: Device) -> Result {
        loop {
            thread::park();
        }
    }
}

#[test]
fn a_step_that_never_returns_is_found_and_shrunk() {
    let check = Check::new("stuck", |_| Ok(Stuck)).timeout(Duration::from_secs(2));
    let report = check.fail_fast(true).run().unwrap();
    let hang = &report.findings[0];
    assert_eq!(
        (hang.kind, hang.operation.as_deref()),
        (Kind::SubjectHung, Some("init"))
    );
    assert_eq!(
        hang.trace.as_ref().unwrap().program.steps().len(),
        1,
        "{report}"
    );
}

//! The exact driver calls that `ambient` makes, and each of its error paths.

mod keep_alive;
mod routing;
mod scopes;

use std::sync::{Arc, Mutex};

use mockall::Sequence;
use mockall::predicate::eq;

use super::{Ambient, Error, Stream};
use crate::driver::{
    Attribute, ContextHandle, Device, DriverError, EventHandle, MockDriver, Status, StreamHandle,
    StreamOptions,
};

const GPU0: Device = Device(0);
const PRIMARY: usize = 0x100;
const PRIVATE: usize = 0x200;
const FOREIGN: usize = 0x300;
const NONE: usize = 0;
const A: usize = 0x1000;
const B: usize = 0x2000;
const FAULT: DriverError = DriverError {
    call: "the failing call",
    status: Status::UNKNOWN,
};

/// An expected call, with the argument that it must have or the value that it returns.
#[derive(Clone, Copy)]
enum Call {
    Retain,
    Release,
    CreateContext,
    DestroyContext,
    Push(usize),
    Pop,
    Get(usize),
    Set(usize),
    GetDevice,
    CreateStream(usize),
    DestroyStream(usize),
    StreamContext(usize),
    Synchronize(usize),
    Priority(usize),
    GetAttribute(Attribute, i32),
    Flags(usize),
    CreateEvent,
    DestroyEvent,
    Record(usize),
    WaitOn(usize),
    SynchronizeEvent,
    /// The next call fails.
    Failing,
}
use Call::*;

const MAKE_A: &[Call] = &[Retain, Push(PRIMARY), CreateStream(A), Pop];
const MAKE_B: &[Call] = &[Push(PRIMARY), CreateStream(B), Pop];

fn context(value: usize) -> ContextHandle {
    ContextHandle::from_raw(value).unwrap()
}

/// A driver that allows exactly these calls, in this order, after start-up.
fn expecting(calls: &[&[Call]]) -> MockDriver {
    let mut driver = MockDriver::new();
    let mut order = Sequence::new();
    let mut outcome = Ok(());
    macro_rules! expect {
        ($method:ident($($($argument:expr),+)?) -> $value:expr) => {{
            let result = std::mem::replace(&mut outcome, Ok(())).map(|()| $value);
            driver.$method()$(.with($(eq($argument)),+))?.once().in_sequence(&mut order).return_const(result);
        }};
    }
    let (stream, event) = (StreamHandle::from_raw, EventHandle::from_raw(0xe000));
    expect!(expect_init() -> ());
    expect!(expect_device_count() -> 1u32);
    for &call in calls.iter().copied().flatten() {
        match call {
            Retain => expect!(expect_retain_primary(GPU0) -> context(PRIMARY)),
            Release => expect!(expect_release_primary(GPU0) -> ()),
            CreateContext => expect!(expect_create_context(GPU0) -> context(PRIVATE)),
            DestroyContext => expect!(expect_destroy_context(context(PRIVATE)) -> ()),
            Push(pushed) => expect!(expect_push_context(context(pushed)) -> ()),
            Pop => expect!(expect_pop_context() -> ()),
            Get(top) => expect!(expect_current_context() -> ContextHandle::from_raw(top)),
            Set(top) => expect!(expect_set_context(ContextHandle::from_raw(top)) -> ()),
            GetDevice => expect!(expect_current_device() -> GPU0),
            CreateStream(made) => {
                expect!(expect_create_stream(StreamOptions::default()) -> stream(made));
            }
            DestroyStream(gone) => expect!(expect_destroy_stream(stream(gone)) -> ()),
            StreamContext(owner) => expect!(expect_stream_context(stream(A)) -> context(owner)),
            Synchronize(on) => expect!(expect_synchronize_stream(stream(on)) -> ()),
            Priority(of) => expect!(expect_stream_priority(stream(of)) -> -3),
            GetAttribute(which, value) => expect!(expect_device_attribute(GPU0, which) -> value),
            Flags(of) => {
                expect!(expect_is_capturing(stream(of)) -> false);
                expect!(expect_stream_flags(stream(of)) -> 1u32)
            }
            CreateEvent => expect!(expect_create_event() -> event),
            DestroyEvent => expect!(expect_destroy_event(event) -> ()),
            Record(on) => expect!(expect_record_event(event, stream(on)) -> ()),
            WaitOn(on) => expect!(expect_wait_event(stream(on), event) -> ()),
            SynchronizeEvent => expect!(expect_synchronize_event(event) -> ()),
            Failing => outcome = Err(FAULT),
        }
    }
    driver
}

/// Runs `test` on a thread of its own, and returns what reached the handler.
fn run_with(private: bool, calls: &[&[Call]], test: impl FnOnce(Ambient) + Send) -> Vec<Error> {
    let mut driver = Arc::new(expecting(calls));
    let reported = Arc::new(Mutex::new(Vec::new()));
    let sink = reported.clone();
    let ambient = Ambient::builder()
        .private_contexts(private)
        .on_error(move |error| sink.lock().unwrap().push(error.clone()))
        .build(driver.clone())
        .unwrap();
    std::thread::scope(|threads| threads.spawn(|| test(ambient)).join().unwrap());
    Arc::get_mut(&mut driver).unwrap().checkpoint();
    reported.lock().unwrap().clone()
}

fn run(calls: &[&[Call]], test: impl FnOnce(Ambient) + Send) {
    assert_eq!(run_with(false, calls, test), []);
}

fn stream(ambient: &Ambient) -> Stream {
    ambient.make_stream(GPU0, StreamOptions::default()).unwrap()
}

fn current(ambient: &Ambient) -> usize {
    ambient.current_stream_handle().unwrap().unwrap().raw()
}

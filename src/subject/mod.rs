//! The library under test.
//!
//! Implement [`Subject`] for your wrapper and give it to [`Check`](crate::Check). Every method
//! defaults to unsupported: such steps are skipped, and counted in the report.
//!
//! ```
//! use ctxcheck::Check;
//! use ctxcheck::ambient::Ambient;
//! use ctxcheck::subject::{Body, Error, Result, Subject, Target};
//!
//! /// A library with device scopes and nothing else.
//! struct Library(Ambient);
//!
//! impl Subject for Library {
//!     fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
//!         match target {
//!             Target::Device(device) => self.0.with(device, || body.run())?,
//!             _ => Err(Error::Unsupported),
//!         }
//!     }
//! }
//!
//! let start = |driver| Ok(Library(Ambient::builder().build(driver)?));
//! // With faults on, it would need `take_reported_error` too.
//! Check::new("my library", start).faults(false).cases(50).run()?.assert_passed();
//! # Ok::<(), ctxcheck::Error>(())
//! ```

mod ambient;
mod ambient_calls;
mod ambient_routing;
mod operation;
pub(crate) mod process;
pub(crate) mod registry;
mod routing;
mod specimen;

use std::any::{Any, type_name};
use std::fmt;

pub use operation::Operation;
#[doc(hidden)]
pub use process::protocol::read_any_line;
pub use routing::{Launcher, Plan, Router};

use crate::contract::Options;
use crate::driver::{Address, ContextHandle, Device, DriverError, StreamHandle, StreamOptions};

/// Why a subject did not take a step. Any error converts into it with `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The library has no such feature, and nothing was done.
    Unsupported,
    /// The library reported this error.
    Failed(String),
    /// The error with which a scope's [`Body`] leaves on purpose. Pass it on.
    Body,
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unsupported => "not supported",
            Self::Failed(message) => message,
            Self::Body => "the scope's body failed",
        })
    }
}

/// What a subject's methods return.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// One of the library's objects, with its driver handle. Dropping it is the `drop` step.
pub struct Held<H> {
    handle: H,
    value: Box<dyn Any + Send + Sync>,
    pub(crate) memory: Option<(Address, Device)>,
}

/// The library's stream.
pub type Stream = Held<StreamHandle>;
/// The library's context.
pub type Context = Held<ContextHandle>;
/// What an [`Operation`] made.
pub type Object = Held<()>;

impl<H: Copy> Held<H> {
    /// Wraps the library's object.
    pub fn new(handle: H, value: impl Any + Send + Sync) -> Self {
        let value = Box::new(value);
        Self {
            handle,
            value,
            memory: None,
        }
    }

    /// The driver's handle.
    pub fn handle(&self) -> H {
        self.handle
    }

    /// The library's object, as the type that [`new`](Self::new) was given.
    pub fn get<T: Any>(&self) -> Result<&T> {
        let wrong_type = || Error::Failed(format!("the object is no {}", type_name::<T>()));
        self.value.downcast_ref().ok_or_else(wrong_type)
    }
}

impl Object {
    /// Says that the object has device memory at this address, and on which device the library
    /// takes it to be. It must be there, and that must be the current device if the operation took
    /// no argument.
    #[must_use]
    pub fn with_memory(self, address: Address, device: Device) -> Self {
        let memory = Some((address, device));
        Self { memory, ..self }
    }
}

impl<H: fmt::Debug> fmt::Debug for Held<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}

/// Where a stream is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Place<'a> {
    /// In the library's own context on the device.
    Device(Device),
    /// In a context that the library made or adopted.
    Context(&'a Context),
}

/// What to make current.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Target<'a> {
    /// The library's own context on the device.
    Device(Device),
    /// A stream, and its context.
    Stream(&'a Stream),
    /// A context.
    Context(&'a Context),
    /// A context, and its legacy default stream.
    Legacy(Place<'a>),
    /// A context, and its per-thread default stream.
    PerThread(Place<'a>),
}

/// The steps inside a scope.
pub struct Body<'a>(pub(crate) &'a mut dyn FnMut() -> Result);

impl Body<'_> {
    /// Runs them. It may return an error or panic, as a user's code would.
    pub fn run(self) -> Result {
        (self.0)()
    }
}

/// Stands for a kernel, whose route the harness watches.
pub struct Work<'a>(pub(crate) &'a dyn Fn(StreamHandle) -> std::result::Result<(), DriverError>);

impl Work<'_> {
    /// Queues it. A default stream is that of the current context.
    pub fn launch(self, stream: StreamHandle) -> Result {
        Ok((self.0)(stream)?)
    }
}

/// A library, as the harness drives it. There is one instance for each program, shared by its threads.
///
/// Under [`Check::new`](crate::Check::new), all its driver calls go through the
/// [`Driver`](crate::driver::Driver) that it was started with, as in `examples/check_your_wrapper.rs`.
/// Under [`Check::direct`](crate::Check::direct) it calls cudarc or C, as in `examples/check_cudarc_guard.rs`.
#[allow(unused_variables)]
pub trait Subject: Send + Sync {
    /// Where the library rightly differs from the default contract.
    fn contract(&self) -> Options {
        Options::default()
    }

    /// Starts the library on a device.
    fn init(&self, device: Device) -> Result {
        Err(Error::Unsupported)
    }

    /// Makes a stream of the library's usual kind in its own context on a device.
    fn make_stream(&self, device: Device) -> Result<Stream> {
        Err(Error::Unsupported)
    }

    /// Makes a stream in a given context, or with a priority, or blocking.
    fn make_stream_with(&self, place: Place<'_>, options: StreamOptions) -> Result<Stream> {
        Err(Error::Unsupported)
    }

    /// Makes a private context.
    fn make_context(&self, device: Device) -> Result<Context> {
        Err(Error::Unsupported)
    }

    /// Wraps a stream that other code made, and keeps alive for as long as the contract asks.
    fn adopt_stream(&self, stream: StreamHandle) -> Result<Stream> {
        Err(Error::Unsupported)
    }

    /// Wraps a context that other code made, and keeps alive for as long as the contract asks.
    fn adopt_context(&self, context: ContextHandle) -> Result<Context> {
        Err(Error::Unsupported)
    }

    /// Makes the target current, with no scope.
    fn use_(&self, target: Target<'_>) -> Result {
        Err(Error::Unsupported)
    }

    /// Runs `body` in a scope, and returns its result unless the scope itself fails.
    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        Err(Error::Unsupported)
    }

    /// Opens a scope without a guard.
    fn push(&self, target: Target<'_>) -> Result {
        Err(Error::Unsupported)
    }

    /// Ends the scope of the last `push`.
    fn pop(&self) -> Result {
        Err(Error::Unsupported)
    }

    /// The library's getter for the current stream: `None` on a thread with no context.
    fn current_stream(&self) -> Result<Option<StreamHandle>> {
        Err(Error::Unsupported)
    }

    /// The library's getter for the current device: `None` on a thread with no context.
    fn current_device(&self) -> Result<Option<Device>> {
        Err(Error::Unsupported)
    }

    /// How many devices the library says there are. Only [`Check::direct`](crate::Check::direct) asks.
    fn device_count(&self) -> Result<u32> {
        Err(Error::Unsupported)
    }

    /// Launches `work` as the library launches a kernel on its current stream.
    fn work(&self, work: Work<'_>) -> Result {
        Err(Error::Unsupported)
    }

    /// Launches `work` on a given stream, whatever is current.
    fn work_on(&self, stream: &Stream, work: Work<'_>) -> Result {
        Err(Error::Unsupported)
    }

    /// The library's other operations, for `call` steps.
    fn operations(&self) -> Vec<Operation> {
        Vec::new()
    }

    /// Runs one of [`operations`](Self::operations), and returns the object that it makes, if any.
    fn call(&self, operation: &str, arguments: &[&Object]) -> Result<Option<Object>> {
        Err(Error::Unsupported)
    }

    /// The part of the library that builds NPP contexts, and routes and orders operations.
    fn router(&self) -> Option<&dyn Router> {
        None
    }

    /// Waits until the library's own threads are idle. It is called after each step, or after two that overlap, so that what
    /// they do counts towards the step that asked for it. A library needs this if a step can
    /// return while one of its threads still has driver calls to make.
    fn settle(&self) {}

    /// An error that the library has reported since the last step other than by returning it, as
    /// a guard's destructor must. Without this, such a failure counts as silent.
    fn take_reported_error(&self) -> Option<String> {
        None
    }
}

/// A getter's answer, or `None` if the library lacks that getter.
type Answer<T> = Option<Option<T>>;

/// Asks for the current stream and device.
pub(crate) fn look(subject: &dyn Subject) -> Result<(Answer<StreamHandle>, Answer<Device>)> {
    fn answer<T>(result: Result<Option<T>>) -> Result<Answer<T>> {
        match result {
            Err(Error::Unsupported) => Ok(None),
            other => other.map(Some),
        }
    }
    match (
        answer(subject.current_stream())?,
        answer(subject.current_device())?,
    ) {
        (None, None) => Err(Error::Unsupported),
        answers => Ok(answers),
    }
}

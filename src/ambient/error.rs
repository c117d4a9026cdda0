use std::sync::Arc;

use super::Route;
use crate::driver::{Device, DriverError, LoadError};

/// Why a call of `ambient` failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver could not be loaded.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// A driver call failed, and nothing has changed.
    #[error(transparent)]
    Driver(#[from] DriverError),
    /// The earlier context could not be put back. The scope is closed and the streams are restored.
    #[error("the thread's context was not restored: {0}")]
    Restore(DriverError),
    /// The machine has no such device.
    #[error("there is no {device}: the driver sees {count} device(s)")]
    NoSuchDevice {
        /// The device asked for.
        device: Device,
        /// How many there are.
        count: u32,
    },
    /// The call needs a current context, and the thread has none.
    #[error("this thread has no current context")]
    NoContext,
    /// `pop` with no `push` open.
    #[error("nothing to pop: this thread has no open push")]
    NothingToPop,
    /// `pop` where the innermost open scope belongs to a guard or a closure.
    #[error("cannot pop across an open scope: end that scope first")]
    PopAcrossScope,
    /// The stream or context belongs to another [`Ambient`](super::Ambient). Adopt its handle.
    #[error("the stream or context belongs to another Ambient instance")]
    OtherInstance,
    /// The stream or context came from a getter while another library's context was current.
    /// Nothing keeps it alive, so it is good only while that context is current, and nothing
    /// lasting can be made of it.
    #[error("the stream or context is only borrowed from another library: adopt it first")]
    Borrowed,
    /// The call came from a thread-local destructor, after the thread's state was closed.
    #[error("this thread is exiting, and its state is already closed")]
    ThreadExiting,
    /// An operation asks for a stream priority other than the one that its stream was given.
    #[error("{route} has priority {existing}, but an operation asks for {requested}")]
    PriorityConflict {
        /// Where the operation goes.
        route: Route,
        /// The priority that was first asked for, or that a supplied stream has.
        existing: i32,
        /// The operation's.
        requested: i32,
    },
    /// A stream was supplied for a route that already has another.
    #[error("{0} is already another stream: supply it once, before routing to it")]
    RouteTaken(Route),
    /// A per-thread default stream was supplied for a route.
    #[error("a per-thread default stream cannot be routed to: it differs from thread to thread")]
    PerThreadRoute,
    /// An operation waits for a manual event that no earlier operation records.
    #[error("operation {operation} waits for event {name:?}, which no earlier operation records")]
    UnknownEvent {
        /// The operation's place in the list.
        operation: usize,
        /// The event.
        name: Arc<str>,
    },
    /// A manual event is recorded twice.
    #[error("operation {operation} records event {name:?}, which is already recorded")]
    DuplicateEvent {
        /// The second recorder's place in the list.
        operation: usize,
        /// The event.
        name: Arc<str>,
    },
    /// cudarc was to be given a stream of the model, or of a private context.
    #[error("cudarc can only be given a stream of a primary context, on the real driver")]
    NotForCudarc,
}

impl Error {
    #[cold]
    pub(super) fn boxed(self) -> Box<Self> {
        Box::new(self)
    }
}

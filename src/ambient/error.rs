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
    /// The call came from a thread-local destructor, after the thread's state was closed.
    #[error("this thread is exiting, and its state is already closed")]
    ThreadExiting,
}

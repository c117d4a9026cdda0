//! The part of a subject that builds NPP contexts, and routes and orders operations.

use super::{Error, Result, Stream};
use crate::ambient::NppStreamContext;
use crate::driver::{Device, DriverError, StreamHandle};
use crate::program::Op;

/// What [`Subject::router`](super::Subject::router) gives. No method may change what is current.
///
/// ```
/// use ctxcheck::ambient::{Ambient, NppStreamContext};
/// use ctxcheck::driver::Device;
/// use ctxcheck::subject::{Result, Router, Subject};
///
/// struct Library(Ambient);
///
/// impl Subject for Library {
///     fn router(&self) -> Option<&dyn Router> {
///         Some(self)
///     }
/// }
///
/// impl Router for Library {
///     fn npp_context(&self, device: Option<Device>) -> Result<NppStreamContext> {
///         Ok(device.map_or_else(|| self.0.npp_context(), |it| self.0.npp_context_on(it))?)
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Router {
    /// The NPP stream context of a device, or of the current one.
    fn npp_context(&self, device: Option<Device>) -> Result<NppStreamContext> {
        Err(Error::Unsupported)
    }

    /// The stream that an operation goes to, or `None` for the host.
    fn route(&self, op: &Op) -> Result<Option<StreamHandle>> {
        Err(Error::Unsupported)
    }

    /// Makes `stream` a communicator's stream on its device.
    fn supply(&self, ring: u32, stream: &Stream) -> Result {
        Err(Error::Unsupported)
    }

    /// Makes later work on `waiter` follow earlier work on `other`.
    fn wait_for(&self, waiter: &Stream, other: &Stream) -> Result {
        Err(Error::Unsupported)
    }

    /// Routes and orders operations.
    fn plan(&self, ops: &[Op]) -> Result<Box<dyn Plan + '_>> {
        Err(Error::Unsupported)
    }
}

/// Operations that the library has planned.
pub trait Plan {
    /// Dispatches each operation once. It is called again after it succeeds, and after it fails.
    fn run(&mut self, launcher: Launcher<'_>) -> Result;

    /// Blocks until all that was dispatched is done.
    fn synchronize(&mut self) -> Result;
}

type Launch<'a> =
    dyn FnMut(usize, Option<StreamHandle>) -> std::result::Result<(), DriverError> + 'a;

/// Stands for the operations' kernels. It really copies their buffers.
pub struct Launcher<'a>(pub(crate) &'a mut Launch<'a>);

impl Launcher<'_> {
    /// Queues the operation with this place in the list on a stream, or runs it on the host.
    pub fn launch(&mut self, index: usize, stream: Option<StreamHandle>) -> Result {
        Ok((self.0)(index, stream)?)
    }
}

//! Contexts, and how long they live.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::instance::{Backend, InstanceId};
use super::keep_alive::KeepAlive;
use super::{Ambient, Error};
use crate::driver::{ContextHandle, Device, DriverError};
use crate::sync::lock;

/// A shared reference to a context.
///
/// The context lives while a clone exists, a stream of it lives, or `ambient` has it bound or
/// saved on some thread.
///
/// ```
/// # #[cfg(feature = "model")] {
/// # use ctxcheck::driver::Device;
/// # let ambient = ctxcheck::ambient::Ambient::new(ctxcheck::driver::Model::new(2))?;
/// let private = ambient.make_context(Device(0))?;
/// assert_ne!(&private, ambient.context(Device(0))?);
/// let inside = ambient.with(&private, || ambient.current_stream())??;
/// assert_eq!(inside, Some(private.legacy_stream()));
/// # }
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    pub(super) instance: InstanceId,
    pub(super) handle: ContextHandle,
    pub(super) device: Device,
    /// `None` where other code answers for the context's life.
    pub(super) keep_alive: Option<KeepAlive>,
}

enum ContextOwner {
    Primary(Arc<Backend>, Device),
    Private(Arc<Backend>, ContextHandle),
}

impl Drop for ContextOwner {
    fn drop(&mut self) {
        match self {
            Self::Primary(backend, device) => {
                backend.report(backend.driver.release_primary(*device));
            }
            Self::Private(backend, context) => {
                backend.report(backend.driver.destroy_context(*context));
            }
        }
    }
}

impl Context {
    /// The driver's handle.
    pub fn handle(&self) -> ContextHandle {
        self.handle
    }

    /// The device that the context is on.
    pub fn device(&self) -> Device {
        self.device
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:#x} on {})", self.handle.raw(), self.device)
    }
}

impl Ambient {
    /// The instance's own context on a device, started on first use. The thread is left as it was.
    #[inline]
    pub fn context(&self, device: Device) -> Result<&Context, Error> {
        match self.contexts.get(device.0 as usize).and_then(OnceLock::get) {
            Some(context) => Ok(context),
            None => self.start_device(device),
        }
    }

    #[cold]
    fn start_device(&self, device: Device) -> Result<&Context, Error> {
        let slot = self.contexts.get(device.0 as usize);
        let slot = slot.ok_or_else(|| self.no_such_device(device))?;
        // Racing threads would each pay for a context.
        let _starting = lock(&self.starting);
        if let Some(context) = slot.get() {
            return Ok(context);
        }
        let context = if self.private_contexts {
            self.make_context(device)?
        } else {
            let handle = self.driver().retain_primary(device)?;
            let owner = ContextOwner::Primary(self.backend.clone(), device);
            self.wrap_context(handle, device, Some(KeepAlive::context(owner)))
        };
        Ok(slot.get_or_init(|| context))
    }

    /// Makes a new private context. The thread is left as it was.
    pub fn make_context(&self, device: Device) -> Result<Context, Error> {
        if device.0 >= self.device_count() {
            return Err(self.no_such_device(device));
        }
        let handle = self.driver().create_context(device)?;
        let owner = ContextOwner::Private(self.backend.clone(), handle);
        let context = self.wrap_context(handle, device, Some(KeepAlive::context(owner)));
        self.backend.unbind()?;
        Ok(context)
    }

    pub(super) fn wrap_context(
        &self,
        handle: ContextHandle,
        device: Device,
        keep_alive: Option<KeepAlive>,
    ) -> Context {
        Context {
            instance: self.id,
            handle,
            device,
            keep_alive,
        }
    }

    /// The instance's own context with this handle, if it has started one.
    #[inline]
    pub(super) fn own_context(&self, handle: ContextHandle) -> Option<&Context> {
        let mut started = self.contexts.iter().filter_map(OnceLock::get);
        started.find(|context| context.handle == handle)
    }

    /// The context on top of this thread's stack, whoever bound it. Binds nothing.
    /// Another library's is only [borrowed](Error::Borrowed).
    #[inline]
    pub fn current_context(&self) -> Result<Option<Context>, Error> {
        let top = self.backend.current_context()?;
        Ok(top.map(|top| self.wrap_top(top)).transpose()?)
    }

    /// Wraps the thread's top context, sharing its owner where there is one.
    #[inline]
    pub(super) fn wrap_top(&self, top: ContextHandle) -> Result<Context, DriverError> {
        match self.own_context(top) {
            Some(own) => Ok(own.clone()),
            None => self.wrap_other(top),
        }
    }

    fn wrap_other(&self, top: ContextHandle) -> Result<Context, DriverError> {
        match super::thread_local::read(self.id, |state| state.retained_context(self.id, top)) {
            Some(context) => Ok(context),
            None => Ok(Context {
                instance: self.id.borrowed(),
                ..self.wrap_context(top, self.driver().current_device()?, None)
            }),
        }
    }

    /// The device of the current context, or `None` on a thread that has none. Binds nothing.
    #[inline]
    pub fn current_device(&self) -> Result<Option<Device>, Error> {
        match self.backend.current_device() {
            Ok(device) => Ok(Some(device)),
            Err(error) if error.status == crate::driver::Status::INVALID_CONTEXT => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

//! Starting an instance, and what its objects share.

use std::any::Any;
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::route::StreamCache;
use super::to_cudarc::LentStreams;
use super::{Context, Error, NppStreamContext, thread_local};
use crate::driver::{ContextHandle, Cuda, Device, Driver, DriverError, Status};

type Handler = Box<dyn Fn(&Error) + Send + Sync>;

/// Tells instances apart, in thread state and in the objects that they make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct InstanceId(u64);

impl InstanceId {
    pub(super) const NONE: Self = Self(0);

    /// Marks an object in a context that a getter found current, and that nothing keeps alive.
    #[inline]
    pub(super) fn borrowed(self) -> Self {
        Self(self.0 | 1 << 63)
    }
}

/// What an object needs in order to clean up, perhaps after its instance is gone.
pub(super) struct Backend {
    pub(super) driver: Arc<dyn Driver>,
    /// The same driver, if it is the real one.
    pub(super) cuda: Option<Arc<Cuda>>,
    /// Whether the instance has been dropped.
    pub(super) retired: AtomicBool,
    handler: Handler,
}

#[cold]
#[inline(never)]
fn cold_path<T>(call: impl FnOnce() -> T) -> T {
    call()
}

/// The calls of scopes and getters skip the vtable on the real driver.
macro_rules! direct {
    ($($call:ident($($parameter:ident: $type:ty)?) -> $result:ty;)*) => {$(
        #[inline(always)]
        pub(super) fn $call(&self, $($parameter: $type)?) -> Result<$result, DriverError> {
            match &self.cuda {
                Some(cuda) => cuda.$call($($parameter)?),
                None => Ok(cold_path(move || self.driver.$call($($parameter)?))?),
            }
        }
    )*};
}

impl Backend {
    direct! {
        current_context() -> Option<ContextHandle>;
        set_context(context: Option<ContextHandle>) -> ();
        current_device() -> Device;
    }

    /// Hands the handler an error that has no caller to go to.
    pub(super) fn report(&self, result: Result<(), impl Into<Error>>) {
        match result.map_err(Into::into) {
            Ok(()) => {}
            // The process is exiting, and the driver has already let go of everything.
            Err(Error::Driver(error) | Error::Restore(error))
                if error.status == Status::DEINITIALIZED => {}
            Err(error) => (self.handler)(&error),
        }
    }

    /// Runs `call` with `context` on top, and takes it off again.
    pub(super) fn bound<T>(
        &self,
        context: ContextHandle,
        call: impl FnOnce(&dyn Driver) -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.driver.push_context(context)?;
        let result = call(&*self.driver);
        self.unbind()?;
        Ok(result?)
    }

    /// Pops what a call pushed for its own use.
    pub(super) fn unbind(&self) -> Result<(), Error> {
        retry_once(|| self.driver.pop_context()).map_err(Error::Restore)
    }
}

/// Gives one more try to a call that undoes a binding. A call of `ambient` that fails must change
/// nothing, and there is no other way back.
pub(super) fn retry_once<T>(call: impl Fn() -> Result<T, DriverError>) -> Result<T, DriverError> {
    call().or_else(|_| call())
}

/// One library's view of every thread's current context and stream.
///
/// Share it between threads by reference or in an `Arc`. Current streams belong to the instance;
/// the context stack is the driver's, and is shared with all other code on the thread.
///
/// Dropping it closes the calling thread's pushes. A context that another thread still has bound,
/// or that [`use_`](Self::use_) left current, lives until that thread exits.
///
/// ```
/// # #[cfg(feature = "model")] {
/// # use ctxcheck::driver::Device;
/// # let ambient = ctxcheck::ambient::Ambient::new(ctxcheck::driver::Model::new(2))?;
/// ambient.use_(Device(1))?;
/// let elsewhere = std::thread::scope(|threads| threads.spawn(|| ambient.current_device()).join());
/// assert_eq!(elsewhere.unwrap()?, None);
/// assert_eq!(ambient.current_device()?, Some(Device(1)));
/// # }
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
pub struct Ambient {
    pub(super) id: InstanceId,
    pub(super) backend: Arc<Backend>,
    pub(super) private_contexts: bool,
    /// The instance's own context on each device, started on first use.
    pub(super) contexts: Box<[OnceLock<Context>]>,
    pub(super) starting: Mutex<()>,
    /// The device fields of each device's NPP context, read on first use.
    pub(super) npp_devices: Box<[OnceLock<NppStreamContext>]>,
    pub(super) routes: Mutex<StreamCache>,
    pub(super) lent_to_cudarc: LentStreams,
}

impl Ambient {
    /// Starts on the real driver, with primary contexts.
    pub fn cuda() -> Result<Self, Error> {
        Self::builder().cuda()
    }

    /// Starts on a backend, with primary contexts.
    pub fn new(driver: impl Driver + 'static) -> Result<Self, Error> {
        Self::builder().build(Arc::new(driver))
    }

    /// Options for starting.
    pub fn builder() -> Builder {
        Builder {
            private_contexts: false,
            // Not `eprintln!`, which panics when stderr is closed.
            handler: Box::new(|error| drop(writeln!(std::io::stderr(), "ambient: {error}"))),
        }
    }

    /// How many devices the driver sees.
    pub fn device_count(&self) -> u32 {
        self.contexts.len() as u32
    }

    #[inline]
    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.backend.driver
    }

    /// For a call that keeps the object, or makes something of it that lasts.
    pub(super) fn check_owns(&self, instance: InstanceId) -> Result<(), Error> {
        match instance {
            _ if instance == self.id => Ok(()),
            _ if instance == self.id.borrowed() => Err(Error::Borrowed),
            _ => Err(Error::OtherInstance),
        }
    }

    /// For any other call: a borrowed object is good while its context is current.
    #[inline]
    pub(super) fn check_usable(
        &self,
        instance: InstanceId,
        context: ContextHandle,
    ) -> Result<(), Error> {
        if instance == self.id {
            return Ok(());
        }
        cold_path(move || match self.check_owns(instance) {
            Err(Error::Borrowed) if self.driver().current_context()? == Some(context) => Ok(()),
            refused => refused,
        })
    }

    #[cold]
    pub(super) fn no_such_device(&self, device: Device) -> Error {
        let count = self.device_count();
        Error::NoSuchDevice { device, count }
    }
}

impl Drop for Ambient {
    fn drop(&mut self) {
        thread_local::retire(self);
    }
}

impl fmt::Debug for Ambient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ambient")
            .field("devices", &self.device_count())
            .field("private_contexts", &self.private_contexts)
            .finish_non_exhaustive()
    }
}

/// Options for starting an [`Ambient`]. Starting calls `cuInit`, makes no context and binds none.
///
/// ```no_run
/// let ambient = ctxcheck::ambient::Ambient::builder()
///     .private_contexts(true)
///     .on_error(|error| eprintln!("cleaning up: {error}"))
///     .cuda()?;
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
#[must_use]
pub struct Builder {
    private_contexts: bool,
    handler: Handler,
}

impl Builder {
    /// Gives the instance a private context on each device that it uses, not the primary one.
    pub fn private_contexts(mut self, private: bool) -> Self {
        self.private_contexts = private;
        self
    }

    /// Sets where errors go that have no caller: those of dropping a guard, a stream or a context.
    /// The default prints a line to stderr. The handler runs inside `drop`, so it should not panic.
    pub fn on_error(mut self, handler: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.handler = Box::new(handler);
        self
    }

    /// Starts on the real driver.
    pub fn cuda(self) -> Result<Ambient, Error> {
        // SAFETY: the driver stays inside the instance, whose objects keep their handles alive.
        self.build(Arc::new(unsafe { Cuda::load() }?))
    }

    /// Starts on a backend.
    pub fn build(self, driver: Arc<dyn Driver>) -> Result<Ambient, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        driver.init()?;
        let devices = driver.device_count()?;
        let any: Arc<dyn Any + Send + Sync> = driver.clone();
        let (cuda, handler) = (any.downcast().ok(), self.handler);
        Ok(Ambient {
            id: InstanceId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            backend: Arc::new(Backend {
                driver,
                cuda,
                retired: AtomicBool::new(false),
                handler,
            }),
            private_contexts: self.private_contexts,
            contexts: (0..devices).map(|_| OnceLock::new()).collect(),
            starting: Mutex::new(()),
            npp_devices: (0..devices).map(|_| OnceLock::new()).collect(),
            routes: Mutex::default(),
            lent_to_cudarc: LentStreams::default(),
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

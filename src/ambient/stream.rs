//! Streams, and how long they live.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::instance::{Backend, InstanceId};
use super::keep_alive::KeepAlive;
use super::{Ambient, Context, Error, thread_local};
use crate::driver::{ContextHandle, Device, Driver, DriverError, StreamHandle, StreamOptions};

/// A shared reference to a stream, which knows its context.
///
/// The stream lives while a clone exists, or any thread has it current or saved.
///
/// ```
/// # #[cfg(feature = "model")] {
/// # use ctxcheck::driver::{Device, StreamOptions};
/// # let ambient = ctxcheck::ambient::Ambient::new(ctxcheck::driver::Model::new(2))?;
/// let urgent = ambient.make_stream(Device(1), StreamOptions::default().priority(-1))?;
/// ambient.use_(&urgent)?;
/// drop(urgent);
/// let current = ambient.current_stream()?.unwrap();
/// assert_eq!(ambient.priority(&current)?, -1);
/// # }
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    pub(super) instance: InstanceId,
    pub(super) handle: StreamHandle,
    pub(super) context: ContextHandle,
    pub(super) device: Device,
    /// Kept, as asking the driver would invalidate a capture.
    pub(super) is_non_blocking: bool,
    /// A share in the stream, or in its context if the stream's life is not ours to end.
    pub(super) keep_alive: Option<KeepAlive>,
}

/// Destroys a stream that `ambient` made.
struct StreamOwner(Arc<Backend>, StreamHandle);

impl Drop for StreamOwner {
    fn drop(&mut self) {
        // A stream can be destroyed under any context or none, so nothing is bound.
        self.0.report(self.0.driver.destroy_stream(self.1));
    }
}

impl Stream {
    /// A stream that lives as long as its context, or that other code answers for.
    #[inline]
    pub(super) fn new(handle: StreamHandle, context: Context) -> Self {
        Self {
            instance: context.instance,
            handle,
            context: context.handle,
            device: context.device,
            is_non_blocking: false,
            keep_alive: context.keep_alive,
        }
    }

    /// A stream that dropping `life` ends.
    pub(super) fn owning(
        handle: StreamHandle,
        context: Context,
        is_non_blocking: bool,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let mut stream = Self::new(handle, context);
        stream.is_non_blocking = is_non_blocking;
        stream.keep_alive = Some(KeepAlive::stream(owner, stream.keep_alive.take()));
        stream
    }

    /// The driver's handle. That of a default stream means "of the current context".
    #[inline]
    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// The device that the stream is on.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// The context that the stream belongs to.
    pub fn context(&self) -> Context {
        Context {
            instance: self.instance,
            handle: self.context,
            device: self.device,
            keep_alive: self
                .keep_alive
                .as_ref()
                .and_then(KeepAlive::of_context)
                .cloned(),
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (self.handle, self.context) == (other.handle, other.context)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {})", self.handle.raw(), self.device)
    }
}

impl Context {
    /// The context's legacy default stream, which is current until another is chosen.
    pub fn legacy_stream(&self) -> Stream {
        Stream::new(StreamHandle::LEGACY, self.clone())
    }

    /// The context's per-thread default stream: that of whichever thread queues work on it.
    pub fn per_thread_stream(&self) -> Stream {
        Stream::new(StreamHandle::PER_THREAD, self.clone())
    }
}

impl Ambient {
    /// Makes a stream in the instance's own context on a device. The thread is left as it was.
    pub fn make_stream(&self, device: Device, options: StreamOptions) -> Result<Stream, Error> {
        self.make_stream_in(self.context(device)?, options)
    }

    /// Makes a stream in a context. The thread is left as it was.
    pub fn make_stream_in(
        &self,
        context: &Context,
        options: StreamOptions,
    ) -> Result<Stream, Error> {
        self.check_owns(context.instance)?;
        self.backend.bound(context.handle, |driver| {
            let handle = driver.create_stream(options)?;
            let owner = StreamOwner(self.backend.clone(), handle);
            Ok(Stream::owning(
                handle,
                context.clone(),
                !options.blocking,
                owner,
            ))
        })
    }

    /// The current stream of the current context, or `None` on a thread with no context.
    /// Binds nothing. A default stream of another library's context is only
    /// [borrowed](Error::Borrowed).
    #[inline]
    pub fn current_stream(&self) -> Result<Option<Stream>, Error> {
        let Some(top) = self.backend.current_context()? else {
            return Ok(None);
        };
        let stream = match thread_local::read(self.id, |state| state.stream(self.id, top)) {
            Some(chosen) => chosen,
            None => Stream::new(StreamHandle::LEGACY, self.wrap_top(top)?),
        };
        Ok(Some(stream))
    }

    /// The handle of [`current_stream`](Self::current_stream), without taking a reference: all
    /// that a launch needs. It is valid while the stream stays current or saved.
    #[inline]
    pub fn current_stream_handle(&self) -> Result<Option<StreamHandle>, Error> {
        let top = self.backend.current_context()?;
        Ok(top.map(|top| self.stream_handle_in(top)))
    }

    /// This thread's current stream in a context, which need not be bound.
    #[inline]
    fn stream_handle_in(&self, context: ContextHandle) -> StreamHandle {
        thread_local::read(self.id, |state| state.stream_handle(context))
            .unwrap_or(StreamHandle::LEGACY)
    }

    /// The priorities that a device's streams can have, from the most urgent to the least.
    pub fn priority_range(&self, device: Device) -> Result<RangeInclusive<i32>, Error> {
        let context = self.context(device)?.handle;
        self.backend
            .bound(context, |driver| driver.priority_range())
    }

    /// A stream's priority, as the driver clamped it.
    pub fn priority(&self, stream: &Stream) -> Result<i32, Error> {
        self.on_stream(stream, |driver| driver.stream_priority(stream.handle))
    }

    /// Blocks until a stream's work is done. The thread is left as it was.
    pub fn synchronize(&self, stream: &Stream) -> Result<(), Error> {
        self.on_stream(stream, |driver| driver.synchronize_stream(stream.handle))
    }

    /// Makes a call that takes the stream's handle. Only a default stream needs its context bound.
    pub(super) fn on_stream<T>(
        &self,
        stream: &Stream,
        call: impl FnOnce(&dyn Driver) -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.check_usable(stream.instance, stream.context)?;
        if stream.handle.is_default() {
            self.backend.bound(stream.context, call)
        } else {
            Ok(call(self.driver())?)
        }
    }
}

//! Streams and contexts that other code made.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};

use super::instance::{Backend, retry_once};
use super::keep_alive::KeepAlive;
use super::{Ambient, Context, Error, Stream};
use crate::driver::{ContextHandle, Device, Status, StreamHandle};

/// Another library's object, kept so that its handle stays alive.
pub(super) struct ForeignOwner {
    backend: Arc<Backend>,
    context: ContextHandle,
    value: Option<Box<dyn Send + Sync>>,
}

impl ForeignOwner {
    /// cudarc's destructors overwrite the top of the stack with their context, so they get an
    /// entry of their own. Destroying a private context pops that entry.
    fn release(&mut self) -> Result<(), Error> {
        let driver = &self.backend.driver;
        retry_once(|| driver.push_context(self.context))?;
        self.value = None;
        match retry_once(|| driver.current_context()).map_err(Error::Restore)? {
            Some(top) if top == self.context => self.backend.unbind(),
            _ => Ok(()),
        }
    }
}

impl Drop for ForeignOwner {
    fn drop(&mut self) {
        let outcome = self.release();
        self.backend.report(outcome);
    }
}

impl Ambient {
    /// Adopts a context that raw code made. `ambient` never destroys it.
    ///
    /// # Safety
    /// The context is alive, and stays so while the result, a stream of it, or a scope or `use`
    /// of either is in force.
    pub unsafe fn adopt_context(&self, handle: ContextHandle) -> Result<Context, Error> {
        if let Some(own) = self.own_context(handle) {
            return Ok(own.clone());
        }
        let device = self
            .backend
            .bound(handle, |driver| driver.current_device())?;
        Ok(self.wrap_context(handle, device, None))
    }

    /// Adopts a stream that raw code made. `ambient` never destroys it. A default-stream handle
    /// means that of the current context.
    ///
    /// # Safety
    /// The stream and its context are alive, and stay so while any thread has it current or
    /// saved, or a [`Stream`] for it exists, be it the result or one from a getter.
    pub unsafe fn adopt_stream(&self, handle: StreamHandle) -> Result<Stream, Error> {
        let context = self.driver().stream_context(handle)?;
        // SAFETY: the caller keeps the stream's context alive.
        let context = unsafe { self.adopt_context(context) }?;
        Ok(Stream {
            is_non_blocking: self.is_non_blocking(handle, context.handle)?,
            ..Stream::new(handle, context)
        })
    }

    /// Adopts cudarc's context, and keeps it alive for as long as `ambient` needs it.
    pub fn adopt_cudarc_context(&self, context: &Arc<CudaContext>) -> Result<Context, Error> {
        let handle = ContextHandle::from_raw(context.cu_ctx() as usize).ok_or(Error::NoContext)?;
        let keep_alive = KeepAlive::context(self.foreign(handle, context.clone()));
        let device = Device(context.ordinal() as u32);
        Ok(self.wrap_context(handle, device, Some(keep_alive)))
    }

    /// Adopts cudarc's stream, and keeps it alive for as long as `ambient` needs it.
    pub fn adopt_cudarc_stream(&self, stream: &Arc<CudaStream>) -> Result<Stream, Error> {
        let context = self.adopt_cudarc_context(stream.context())?;
        let handle = StreamHandle::from_raw(stream.cu_stream() as usize);
        let owner = self.foreign(context.handle, stream.clone());
        let is_non_blocking = self.is_non_blocking(handle, context.handle)?;
        Ok(Stream::owning(handle, context, is_non_blocking, owner))
    }

    /// `cuStreamGetFlags` would invalidate a capture. During one, the legacy stream tells without
    /// harm whether a blocking stream is capturing, which is taken to be this one.
    fn is_non_blocking(&self, stream: StreamHandle, context: ContextHandle) -> Result<bool, Error> {
        // Measured: the default streams' flags are 0.
        if stream.is_default() {
            return Ok(false);
        }
        if !self.driver().is_capturing(stream)? {
            return Ok(self.driver().stream_flags(stream)? & 1 == 1);
        }
        self.backend.bound(context, |driver| {
            match driver.is_capturing(StreamHandle::LEGACY) {
                Err(error) if error.status == Status::STREAM_CAPTURE_IMPLICIT => Ok(false),
                answer => answer.map(|_| true),
            }
        })
    }

    pub(super) fn foreign(
        &self,
        context: ContextHandle,
        value: impl Send + Sync + 'static,
    ) -> ForeignOwner {
        ForeignOwner {
            backend: self.backend.clone(),
            context,
            value: Some(Box::new(value)),
        }
    }
}

//! `use`, scopes, and push and pop.
//!
//! Binding replaces the top of the driver's stack and never pushes, so a scope on the current
//! context costs two `cuCtxGetCurrent` calls: one to save, and one to notice a foreign change.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::instance::Backend;
use super::state::{self, Closer, Frame, ScopeId, ThreadState};
use super::{Ambient, Context, Error, Stream};
use crate::driver::{ContextHandle, Device, DriverError};

/// What can be made current. Each converts with `into`, so calls take `&stream`, `&context` or
/// `device` as they are.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Target<'a> {
    /// Binds the stream's context, and makes the stream current in it.
    Stream(&'a Stream),
    /// Binds the context. Its current stream stays what it was.
    Context(&'a Context),
    /// Binds the instance's own context on the device, even over another library's.
    Device(Device),
}

impl<'a> From<&'a Stream> for Target<'a> {
    fn from(stream: &'a Stream) -> Self {
        Self::Stream(stream)
    }
}

impl<'a> From<&'a Context> for Target<'a> {
    fn from(context: &'a Context) -> Self {
        Self::Context(context)
    }
}

impl From<Device> for Target<'_> {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}

/// An open scope. Ending it puts back the context, and every context's stream, that its start found.
///
/// - **Out of order.** Ending a scope ends all that were opened inside it. Their guards then do
///   nothing.
/// - **Forgotten.** The scope stays open, and keeps its stream alive, until an enclosing scope
///   ends or the thread exits.
/// - **Failure.** [`end`](Self::end) returns a failed restore. A drop gives it to the
///   [handler](super::Builder::on_error), and does not panic.
///
/// A guard cannot leave its thread:
///
/// ```compile_fail,E0277
/// fn leave(scope: ctxcheck::ambient::Scope<'static>) {
///     std::thread::spawn(move || drop(scope));
/// }
/// ```
///
/// A stream can:
///
/// ```
/// fn leave(stream: ctxcheck::ambient::Stream) {
///     std::thread::spawn(move || drop(stream));
/// }
/// ```
#[must_use = "the scope ends when this guard is dropped"]
#[derive(Debug)]
pub struct Scope<'a> {
    ambient: &'a Ambient,
    id: ScopeId,
    not_send: PhantomData<*const ()>,
}

impl Scope<'_> {
    /// Ends the scope. On an error it is closed all the same, and the streams are restored.
    #[inline]
    pub fn end(self) -> Result<(), Error> {
        ManuallyDrop::new(self).close()
    }

    #[inline]
    fn close(&self) -> Result<(), Error> {
        match state::read(self.ambient.id, |thread| thread.take_scope(self.id)) {
            Some(frame) => self.ambient.put_back(&frame),
            None => Ok(()),
        }
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        self.ambient.backend.report(self.close());
    }
}

impl Backend {
    /// Makes `saved` the top of the stack again. Setting none pops the one entry that binding
    /// added to an empty stack.
    #[inline]
    pub(super) fn restore(&self, saved: Option<ContextHandle>) -> Result<(), DriverError> {
        if self.driver.current_context()? == saved {
            return Ok(());
        }
        self.driver.set_context(saved)
    }
}

impl Ambient {
    /// Makes a stream, device or context current, until the next `use_` or the end of the
    /// enclosing scope. On an error nothing has changed.
    pub fn use_<'a>(&self, target: impl Into<Target<'a>>) -> Result<(), Error> {
        self.bind(target.into(), |_, _| ())
    }

    /// Opens a scope in which a stream, device or context is current. On an error nothing has changed.
    #[inline]
    pub fn enter<'a>(&self, target: impl Into<Target<'a>>) -> Result<Scope<'_>, Error> {
        let open = |thread: &mut ThreadState, found| thread.open(Closer::Guard, found);
        Ok(Scope {
            ambient: self,
            id: self.bind(target.into(), open)?,
            not_send: PhantomData,
        })
    }

    /// Runs `body` in a scope, which also ends if `body` panics.
    #[inline]
    pub fn with<'a, T>(
        &self,
        target: impl Into<Target<'a>>,
        body: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let scope = self.enter(target)?;
        let value = body();
        scope.end()?;
        Ok(value)
    }

    /// Opens a scope without a guard. It is ended by [`pop`](Self::pop), by the end of an
    /// enclosing scope, or by the thread's exit.
    #[inline]
    pub fn push<'a>(&self, target: impl Into<Target<'a>>) -> Result<(), Error> {
        self.bind(target.into(), |thread, found| {
            thread.open(Closer::Pop, found);
        })
    }

    /// Ends the innermost scope, which must come from [`push`](Self::push).
    #[inline]
    pub fn pop(&self) -> Result<(), Error> {
        let frame = state::update(self, ThreadState::take_push)?;
        self.put_back(&frame)
    }

    /// Binds the target. `open` runs once nothing can fail, with the context that was found.
    #[inline]
    fn bind<T>(
        &self,
        target: Target<'_>,
        open: impl FnOnce(&mut ThreadState, Option<ContextHandle>) -> T,
    ) -> Result<T, Error> {
        let (instance, wanted, stream, context) = match target {
            Target::Stream(stream) => (stream.instance, stream.context, Some(stream), None),
            Target::Context(context) => (context.instance, context.handle, None, Some(context)),
            Target::Device(device) => {
                let context = self.context(device)?;
                (self.id, context.handle, None, Some(context))
            }
        };
        self.check_owns(instance)?;
        let (opened, _released) = state::update(self, |thread| {
            let found = self.driver().current_context()?;
            let switches = found != Some(wanted);
            if switches {
                self.driver().set_context(Some(wanted))?;
            }
            let opened = open(thread, found);
            let bound = switches.then(|| context.cloned().or_else(|| stream.map(Stream::context)));
            let unbound = bound
                .flatten()
                .and_then(|bound| thread.rebind(found, bound));
            let replaced = stream.and_then(|stream| thread.choose(stream.clone()));
            Ok((opened, (replaced, unbound)))
        })?;
        Ok(opened)
    }

    #[inline]
    fn put_back(&self, frame: &Frame) -> Result<(), Error> {
        let restored = self.backend.restore(frame.context);
        state::release_streams(self.id, frame);
        // After a failure the scope's context is still bound, so the enclosing scope holds it.
        restored.map_err(Error::Restore)?;
        state::release_holds(self.id, frame);
        Ok(())
    }
}

//! `use`, scopes, and push and pop.
//!
//! Binding replaces the top of the driver's stack and never pushes, so a scope on the current
//! context costs two `cuCtxGetCurrent` calls: one to save, and one to notice a foreign change.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::instance::{Backend, retry_once};
use super::thread_state::{Binding, ClosedBy, OpenScope, ScopeId, ThreadState, same};
use super::{Ambient, Context, Error, Stream, thread_local};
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
    #[inline]
    fn from(stream: &'a Stream) -> Self {
        Self::Stream(stream)
    }
}

impl<'a> From<&'a Context> for Target<'a> {
    #[inline]
    fn from(context: &'a Context) -> Self {
        Self::Context(context)
    }
}

impl From<Device> for Target<'_> {
    #[inline]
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
    #[inline(always)]
    pub fn end(self) -> Result<(), Error> {
        let scope = ManuallyDrop::new(self);
        let closed = scope.ambient.close(scope.id, Backend::restore);
        closed.map_err(|error| *error)
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.ambient.close(self.id, Backend::restore) {
            self.ambient.backend.report(Err(*error));
        }
    }
}

impl Backend {
    /// Makes `wanted` the top of the stack, and returns what was there. Setting none pops the one
    /// entry that binding added to an empty stack.
    #[inline(always)]
    pub(super) fn switch_to(
        &self,
        wanted: Option<ContextHandle>,
    ) -> Result<Option<ContextHandle>, DriverError> {
        let found = self.current_context()?;
        if !same(found, wanted) {
            self.set_context(wanted)?;
        }
        Ok(found)
    }

    #[inline(always)]
    pub(super) fn bind(&self, context: ContextHandle) -> Result<Option<ContextHandle>, Box<Error>> {
        let found = self.switch_to(Some(context));
        found.map_err(|error| Error::Driver(error).boxed())
    }

    #[inline(always)]
    pub(super) fn restore(&self, saved: Option<ContextHandle>) -> Result<(), DriverError> {
        self.switch_to(saved).map(drop)
    }

    /// Closes a scope, whether or not `restore` can put its context back.
    #[inline(always)]
    pub(super) fn close(
        &self,
        state: &mut ThreadState,
        scope: OpenScope,
        restore: impl FnOnce(&Self, Option<ContextHandle>) -> Result<(), DriverError>,
    ) -> Result<(), Box<Error>> {
        if let Err(error) = restore(self, scope.found) {
            state.close_unrestored(scope);
            return Err(Error::Restore(error).boxed());
        }
        state.close(scope);
        Ok(())
    }
}

impl Ambient {
    /// Makes a stream, device or context current, until the next `use_` or the end of the
    /// enclosing scope. On an error nothing has changed.
    #[inline]
    pub fn use_<'a>(&self, target: impl Into<Target<'a>>) -> Result<(), Error> {
        let binding = self.resolve(target.into())?;
        let used = thread_local::update(
            self,
            #[inline(always)]
            |state| {
                state.choose(binding, self.backend.bind(binding.context)?);
                Ok(())
            },
        );
        used.map_err(|error| *error)
    }

    /// Opens a scope in which a stream, device or context is current. On an error nothing has changed.
    #[inline]
    pub fn enter<'a>(&self, target: impl Into<Target<'a>>) -> Result<Scope<'_>, Error> {
        Ok(self.guard(self.open(target, ClosedBy::Guard)?))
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
        self.open(target, ClosedBy::Pop).map(drop)
    }

    /// Ends the innermost scope, which must come from [`push`](Self::push).
    #[inline]
    pub fn pop(&self) -> Result<(), Error> {
        let popped = thread_local::update(
            self,
            #[inline(always)]
            |state| {
                let scope = state.innermost_push()?;
                self.backend.close(state, scope, Backend::restore)
            },
        );
        popped.map_err(|error| *error)
    }

    /// Runs `body` in a scope that is part of some other call, on a stream or on whatever is
    /// current. That call must leave the thread as it was, so a failed restore gets one more try.
    pub(super) fn with_internal_scope<T>(
        &self,
        stream: Option<&Stream>,
        body: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let scope = self.guard(match stream {
            Some(stream) => self.open(stream, ClosedBy::Guard)?,
            None => {
                let found = self.backend.current_context()?;
                thread_local::update(self, |state| Ok(state.open_empty(found))).map_err(|it| *it)?
            }
        });
        let value = body();
        let restore = |backend: &Backend, saved| retry_once(|| backend.restore(saved));
        let closed = self.close(ManuallyDrop::new(scope).id, restore);
        closed.map(|()| value).map_err(|error| *error)
    }

    #[inline]
    fn guard(&self, id: ScopeId) -> Scope<'_> {
        Scope {
            ambient: self,
            id,
            not_send: PhantomData,
        }
    }

    #[inline(always)]
    fn open<'a>(
        &self,
        target: impl Into<Target<'a>>,
        closed_by: ClosedBy,
    ) -> Result<ScopeId, Error> {
        self.open_boxed(target, closed_by).map_err(|error| *error)
    }

    /// Generic, so that each sort of target gets code of its own.
    fn open_boxed<'a>(
        &self,
        target: impl Into<Target<'a>>,
        closed_by: ClosedBy,
    ) -> Result<ScopeId, Box<Error>> {
        let binding = self.resolve(target.into()).map_err(Error::boxed)?;
        thread_local::update(
            self,
            #[inline(always)]
            move |state| Ok(state.open(closed_by, binding, self.backend.bind(binding.context)?)),
        )
    }

    #[inline(always)]
    fn close(
        &self,
        id: ScopeId,
        restore: impl FnOnce(&Backend, Option<ContextHandle>) -> Result<(), DriverError>,
    ) -> Result<(), Box<Error>> {
        let closed = thread_local::update(
            self,
            #[inline(always)]
            |state| match state.find(id) {
                Some(scope) => self.backend.close(state, scope, restore),
                None => Ok(()),
            },
        );
        match closed {
            // The thread's exit has closed every scope.
            Err(error) if matches!(*error, Error::ThreadExiting) => Ok(()),
            closed => closed,
        }
    }

    #[inline(always)]
    pub(super) fn resolve<'a>(&'a self, target: Target<'a>) -> Result<Binding<'a>, Error> {
        let context = match target {
            Target::Device(device) => self.context(device)?,
            Target::Context(context) => {
                self.check_usable(context.instance, context.handle)?;
                context
            }
            Target::Stream(stream) => {
                self.check_usable(stream.instance, stream.context)?;
                return Ok(Binding {
                    context: stream.context,
                    stream: Some(stream.handle),
                    device: stream.device,
                    is_non_blocking: stream.is_non_blocking,
                    keep_alive: stream.keep_alive.as_ref(),
                    is_own_context: false,
                });
            }
        };
        Ok(Binding {
            context: context.handle,
            stream: None,
            device: context.device,
            is_non_blocking: false,
            keep_alive: context.keep_alive.as_ref(),
            is_own_context: matches!(target, Target::Device(_)),
        })
    }
}

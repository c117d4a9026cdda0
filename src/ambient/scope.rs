//! `use`, scopes, and push and pop.
//!
//! Binding replaces the top of the driver's stack and never pushes, so a scope on the current
//! context costs two `cuCtxGetCurrent` calls: one to save, and one to notice a foreign change.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::choices::{Choices, Closer, Frame, ScopeId};
use super::instance::{Backend, twice};
use super::keep::Keep;
use super::{Ambient, Context, Error, Stream, state};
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
        ManuallyDrop::new(self).close(Backend::restore)
    }

    #[inline]
    fn close(
        &self,
        restore: impl FnOnce(&Backend, Option<ContextHandle>) -> Result<(), DriverError>,
    ) -> Result<(), Error> {
        let ambient = self.ambient;
        let closed = state::update(ambient, |choices| match choices.take_scope(self.id) {
            Some(frame) => put_back(choices, &frame, restore(&ambient.backend, frame.context)),
            None => Ok(()),
        });
        match closed {
            // The thread's exit has closed every scope.
            Err(Error::ThreadExiting) => Ok(()),
            closed => closed,
        }
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.close(Backend::restore) {
            self.ambient.backend.report(Err(error));
        }
    }
}

/// Finishes closing a scope, once its context has been `restored` or not.
#[inline]
fn put_back(
    choices: &mut Choices,
    frame: &Frame,
    restored: Result<(), DriverError>,
) -> Result<(), Error> {
    choices.release(frame, restored.is_ok());
    restored.map_err(Error::Restore)
}

/// A target, with a device resolved to its context.
pub(super) struct Binding<'a> {
    pub(super) context: ContextHandle,
    device: Device,
    keep: Option<&'a Keep>,
    stream: Option<&'a Stream>,
}

impl Binding<'_> {
    /// Records a `use`, after which the context has taken the place of `found`.
    #[inline]
    pub(super) fn choose(&self, choices: &mut Choices, found: Option<ContextHandle>) {
        if found != Some(self.context) {
            let keep = self.keep.and_then(Keep::of_context);
            choices.replace_hold(found, self.context, self.device, keep);
        }
        if let Some(stream) = self.stream {
            choices.replace_stream(stream);
        }
    }
}

impl Backend {
    /// Makes `saved` the top of the stack again. Setting none pops the one entry that binding
    /// added to an empty stack.
    #[inline]
    pub(super) fn restore(&self, saved: Option<ContextHandle>) -> Result<(), DriverError> {
        self.switch_to(saved).map(drop)
    }

    /// Makes `wanted` the top of the stack, and returns what was there.
    #[inline]
    pub(super) fn switch_to(
        &self,
        wanted: Option<ContextHandle>,
    ) -> Result<Option<ContextHandle>, DriverError> {
        let found = self.driver.current_context()?;
        if found != wanted {
            self.driver.set_context(wanted)?;
        }
        Ok(found)
    }
}

impl Ambient {
    /// Makes a stream, device or context current, until the next `use_` or the end of the
    /// enclosing scope. On an error nothing has changed.
    #[inline]
    pub fn use_<'a>(&self, target: impl Into<Target<'a>>) -> Result<(), Error> {
        let binding = self.resolve(target.into())?;
        state::update(self, |choices| {
            binding.choose(choices, self.backend.switch_to(Some(binding.context))?);
            Ok(())
        })
    }

    /// Opens a scope in which a stream, device or context is current. On an error nothing has changed.
    #[inline]
    pub fn enter<'a>(&self, target: impl Into<Target<'a>>) -> Result<Scope<'_>, Error> {
        Ok(self.guard(self.open(target.into(), Closer::Guard)?))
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
        self.open(target.into(), Closer::Pop).map(drop)
    }

    /// Ends the innermost scope, which must come from [`push`](Self::push).
    #[inline]
    pub fn pop(&self) -> Result<(), Error> {
        state::update(self, |choices| {
            let frame = choices.take_push()?;
            put_back(choices, &frame, self.backend.restore(frame.context))
        })
    }

    /// Runs `body` in a scope that is part of some other call, on a stream or on whatever is
    /// current. That call must leave the thread as it was, so a failed restore gets one more try.
    pub(super) fn briefly<T>(
        &self,
        stream: Option<&Stream>,
        body: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        let scope = self.guard(match stream {
            Some(stream) => self.open(stream.into(), Closer::Guard)?,
            None => state::update(self, |choices| {
                Ok(choices.open(Closer::Guard, self.driver().current_context()?))
            })?,
        });
        let value = body();
        ManuallyDrop::new(scope).close(|backend, saved| twice(|| backend.restore(saved)))?;
        Ok(value)
    }

    #[inline]
    fn guard(&self, id: ScopeId) -> Scope<'_> {
        Scope {
            ambient: self,
            id,
            not_send: PhantomData,
        }
    }

    #[inline]
    fn open(&self, target: Target<'_>, closer: Closer) -> Result<ScopeId, Error> {
        let binding = self.resolve(target)?;
        state::update(self, |choices| {
            let found = self.backend.switch_to(Some(binding.context))?;
            let id = choices.open(closer, found);
            if found != Some(binding.context) {
                // A stream keeps its context alive, which saves a lease.
                let keep = binding.keep.filter(|_| binding.stream.is_none());
                choices.add_hold(binding.context, binding.device, keep);
            }
            if let Some(stream) = binding.stream {
                choices.add_stream(stream);
            }
            Ok(id)
        })
    }

    #[inline]
    pub(super) fn resolve<'a>(&'a self, target: Target<'a>) -> Result<Binding<'a>, Error> {
        let context = match target {
            Target::Device(device) => self.context(device)?,
            Target::Context(context) => {
                self.check_owns(context.instance)?;
                context
            }
            Target::Stream(stream) => {
                self.check_owns(stream.instance)?;
                return Ok(Binding {
                    context: stream.context,
                    device: stream.device,
                    keep: stream.keep.as_ref(),
                    stream: Some(stream),
                });
            }
        };
        Ok(Binding {
            context: context.handle,
            device: context.device,
            keep: context.keep.as_ref(),
            stream: None,
        })
    }
}

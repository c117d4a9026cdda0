//! A future with a context and streams of its own.

use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{self, Poll};

use super::instance::retry_once;
use super::thread_state::ThreadState;
use super::{Ambient, Error, Target, thread_local};
use crate::driver::ContextHandle;

/// The future of [`Ambient::carry`].
#[must_use = "a future does nothing until it is polled"]
pub struct Carry<'a, F> {
    ambient: &'a Ambient,
    /// `None` once it has finished.
    running: Option<(Pin<Box<F>>, TaskState)>,
}

/// What a future has made current, between its polls.
struct TaskState {
    context: ContextHandle,
    state: ThreadState,
}

/// Lasts for one poll, during which `task` holds the thread's own state.
struct PollGuard<'a> {
    ambient: &'a Ambient,
    task: &'a mut TaskState,
    found: Option<ContextHandle>,
}

impl Ambient {
    /// Gives a future a current stream, device or context of its own, on whichever thread polls it.
    ///
    /// The future starts with `target` and with no other stream chosen. What it chooses with
    /// [`use_`](Self::use_) or a scope lasts across `await`, and no thread or other future sees
    /// it. If the future is cancelled, it is dropped with its own state current. A guard that was
    /// made outside the future and is dropped inside it counts as [forgotten](super::Scope).
    ///
    /// The output is an error if the context could not be bound or put back around a poll.
    ///
    /// ```
    /// # use ctxcheck::ambient::{Ambient, Error, Stream};
    /// async fn decode(ambient: &Ambient, stream: &Stream) -> Result<(), Error> {
    ///     let body = async {
    ///         assert_eq!(ambient.current_stream_handle()?, Some(stream.handle()));
    ///         Ok(())
    ///     };
    ///     ambient.carry(stream, body)?.await?
    /// }
    /// ```
    pub fn carry<'a, F: IntoFuture>(
        &self,
        target: impl Into<Target<'a>>,
        future: F,
    ) -> Result<Carry<'_, F::IntoFuture>, Error> {
        let target = target.into();
        match target {
            Target::Stream(stream) => self.check_owns(stream.instance)?,
            Target::Context(context) => self.check_owns(context.instance)?,
            Target::Device(_) => {}
        }
        let binding = self.resolve(target)?;
        let mut task = TaskState {
            context: binding.context,
            state: ThreadState::NEW,
        };
        task.state.choose(binding, None);
        Ok(Carry {
            ambient: self,
            running: Some((Box::pin(future.into_future()), task)),
        })
    }
}

impl TaskState {
    /// Runs `body` with this state in place of the thread's.
    fn scope<T>(&mut self, ambient: &Ambient, body: impl FnOnce() -> T) -> Result<T, Error> {
        let found = thread_local::update(ambient, |state| {
            let found = ambient.backend.bind(self.context)?;
            state.swap(&mut self.state);
            Ok(found)
        });
        let found = found.map_err(|error| *error)?;
        let guard = PollGuard {
            ambient,
            task: self,
            found,
        };
        let value = body();
        ManuallyDrop::new(guard).end()?;
        Ok(value)
    }
}

impl PollGuard<'_> {
    fn end(&mut self) -> Result<(), Error> {
        thread_local::update(self.ambient, |state| {
            state.swap(&mut self.task.state);
            let left = retry_once(|| self.ambient.backend.switch_to(self.found));
            if let Some(context) = left.map_err(Error::Restore)? {
                self.task.context = context;
            }
            Ok(())
        })
        .map_err(|error| *error)
    }
}

impl Drop for PollGuard<'_> {
    /// Reached only by a panic.
    fn drop(&mut self) {
        let ended = self.end();
        self.ambient.backend.report(ended);
    }
}

impl<F: Future> Future for Carry<'_, F> {
    type Output = Result<F::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, waker: &mut task::Context<'_>) -> Poll<Self::Output> {
        let ambient = self.ambient;
        let (future, task) = self.running.as_mut().expect("polled after it finished");
        let polled = task.scope(ambient, || future.as_mut().poll(waker));
        let output = match polled {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(value)) => Ok(value),
            Err(error) => Err(error),
        };
        self.finish();
        Poll::Ready(output)
    }
}

impl<F> Carry<'_, F> {
    /// Drops the future under its own state: its destructors may queue work.
    fn finish(&mut self) {
        if let Some((future, mut task)) = self.running.take() {
            let dropped = task.scope(self.ambient, || drop(future));
            self.ambient.backend.report(dropped);
        }
    }
}

impl<F> Drop for Carry<'_, F> {
    fn drop(&mut self) {
        self.finish();
    }
}

impl<F> fmt::Debug for Carry<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Carry").finish_non_exhaustive()
    }
}

//! `ambient` as a subject.

use std::sync::{Arc, Mutex};

use super::{
    Body, Context, Object, Operation, Place, Result, Router, Stream, Subject, Target, Work,
};
use crate::ambient::{self, Ambient};
use crate::contract::Options;
use crate::driver::{ContextHandle, Device, Driver, StreamHandle, StreamOptions};
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Variant {
    Plain,
    PrivateContexts,
    WithOperations,
}

pub(super) struct AmbientSubject {
    pub(super) ambient: Ambient,
    pub(super) driver: Arc<dyn Driver>,
    variant: Variant,
    reported: Reported,
}

type Reported = Arc<Mutex<Option<String>>>;

fn reporting_to(reported: Reported) -> ambient::Builder {
    Ambient::builder().on_error(move |error| *lock(&reported) = Some(error.to_string()))
}

impl AmbientSubject {
    pub(super) fn start(driver: Arc<dyn Driver>, variant: Variant) -> Result<Self> {
        let reported = Reported::default();
        let ambient = reporting_to(reported.clone())
            .private_contexts(variant == Variant::PrivateContexts)
            .build(driver.clone())?;
        Ok(Self {
            ambient,
            driver,
            variant,
            reported,
        })
    }

    /// For another instance, whose errors go where this one's do.
    pub(super) fn builder(&self) -> ambient::Builder {
        reporting_to(self.reported.clone())
    }

    pub(super) fn has_reported(&self) -> bool {
        lock(&self.reported).is_some()
    }

    fn context<'a>(&'a self, place: Place<'a>) -> Result<&'a ambient::Context> {
        match place {
            Place::Device(device) => Ok(self.ambient.context(device)?),
            Place::Context(context) => context.get(),
        }
    }

    fn on_target<T>(
        &self,
        target: Target<'_>,
        call: impl FnOnce(ambient::Target<'_>) -> std::result::Result<T, ambient::Error>,
    ) -> Result<T> {
        Ok(match target {
            Target::Device(device) => call(device.into()),
            Target::Stream(stream) => call(stream.get::<ambient::Stream>()?.into()),
            Target::Context(context) => call(context.get::<ambient::Context>()?.into()),
            Target::Legacy(place) => call((&self.context(place)?.legacy_stream()).into()),
            Target::PerThread(place) => call((&self.context(place)?.per_thread_stream()).into()),
        }?)
    }
}

fn hold_stream(stream: ambient::Stream) -> Stream {
    Stream::new(stream.handle(), stream)
}

fn hold_context(context: ambient::Context) -> Context {
    Context::new(context.handle(), context)
}

impl Subject for AmbientSubject {
    fn contract(&self) -> Options {
        Options {
            private_contexts: self.variant == Variant::PrivateContexts,
            frees_promptly: true,
            capture_safe: true,
            ..Options::default()
        }
    }

    fn init(&self, device: Device) -> Result {
        Ok(self.ambient.context(device).map(drop)?)
    }

    fn make_stream(&self, device: Device) -> Result<Stream> {
        let made = self.ambient.make_stream(device, StreamOptions::default());
        Ok(hold_stream(made?))
    }

    fn make_stream_with(&self, place: Place<'_>, options: StreamOptions) -> Result<Stream> {
        let made = self.ambient.make_stream_in(self.context(place)?, options);
        Ok(hold_stream(made?))
    }

    fn make_context(&self, device: Device) -> Result<Context> {
        Ok(hold_context(self.ambient.make_context(device)?))
    }

    fn adopt_stream(&self, stream: StreamHandle) -> Result<Stream> {
        // SAFETY: the contract lets foreign code destroy only what is no longer in use.
        Ok(hold_stream(unsafe { self.ambient.adopt_stream(stream) }?))
    }

    fn adopt_context(&self, context: ContextHandle) -> Result<Context> {
        // SAFETY: as for `adopt_stream`.
        Ok(hold_context(unsafe {
            self.ambient.adopt_context(context)
        }?))
    }

    fn use_(&self, target: Target<'_>) -> Result {
        self.on_target(target, |target| self.ambient.use_(target))
    }

    /// The closure form is built on the guard, whose destructor runs when the body panics.
    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.on_target(target, |target| self.ambient.with(target, || body.run()))?
    }

    fn push(&self, target: Target<'_>) -> Result {
        self.on_target(target, |target| self.ambient.push(target))
    }

    fn pop(&self) -> Result {
        Ok(self.ambient.pop()?)
    }

    fn current_stream(&self) -> Result<Option<StreamHandle>> {
        Ok(self.ambient.current_stream()?.map(|stream| stream.handle()))
    }

    /// `ambient` has three ways to say it, and the odd one out is what the harness should see.
    fn current_device(&self) -> Result<Option<Device>> {
        let direct = self.ambient.current_device()?;
        let of_context = self.ambient.current_context()?.map(|top| top.device());
        let of_stream = self.ambient.current_stream()?.map(|stream| stream.device());
        Ok(match (direct == of_context, direct == of_stream) {
            (true, _) => of_stream,
            (_, true) => of_context,
            _ => {
                return Err(super::Error::Failed(format!(
                    "the getters disagree: {direct:?}, {of_context:?} and {of_stream:?}"
                )));
            }
        })
    }

    fn work(&self, work: Work<'_>) -> Result {
        let current = self.ambient.current_stream_handle()?;
        work.launch(current.ok_or(ambient::Error::NoContext)?)
    }

    fn work_on(&self, stream: &Stream, work: Work<'_>) -> Result {
        work.launch(stream.get::<ambient::Stream>()?.handle())
    }

    fn operations(&self) -> Vec<Operation> {
        match self.variant {
            Variant::WithOperations => super::ambient_calls::operations(),
            _ => Vec::new(),
        }
    }

    fn call(&self, operation: &str, arguments: &[&Object]) -> Result<Option<Object>> {
        self.operate(operation, arguments)
    }

    fn router(&self) -> Option<&dyn Router> {
        Some(self)
    }

    fn take_reported_error(&self) -> Option<String> {
        lock(&self.reported).take()
    }
}

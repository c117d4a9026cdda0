//! The parts of `ambient`'s API that no step reaches, as operations. They assert nothing: the
//! harness sees whether they fail, leak, or leave the thread or their work in the wrong place.

use std::pin::pin;
use std::task::{self, Waker};

use super::ambient::AmbientSubject;
use super::{Error, Object, Operation, Result};
use crate::ambient::{self, Ambient, Context, Kind, Place, Stream};
use crate::driver::{Device, StreamOptions};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new("drop-guards-out-of-order").on_current_stream(),
        Operation::new("forget-guard").on_current_stream(),
        Operation::new("carry-future").on_current_stream(),
        Operation::new("choose-in-launch").on_current_stream(),
        Operation::new("visit-and-push").on_current_stream(),
        Operation::new("visit-and-use").needs_context(),
        Operation::new("get-current").needs_context().makes("saved"),
        Operation::new("enter-saved").takes("saved"),
    ]
}

/// What the getters gave, in a context that nothing else keeps alive.
struct Saved(Context, Stream);

impl AmbientSubject {
    pub(super) fn operate(&self, operation: &str, arguments: &[&Object]) -> Result<Option<Object>> {
        let ambient = &self.ambient;
        if let [saved] = arguments {
            let Saved(context, stream) = saved.get()?;
            ambient.with(context, || ())?;
            ambient.with(stream, || ())?;
            return Ok(None);
        }
        let device = ambient.current_device()?.ok_or(Error::Unsupported)?;
        let new_stream = || ambient.make_stream(device, StreamOptions::default());
        match operation {
            "drop-guards-out-of-order" => {
                let outer = ambient.enter(&new_stream()?)?;
                let inner = ambient.enter(&ambient.make_context(device)?)?;
                outer.end()?;
                inner.end()?;
            }
            "forget-guard" => {
                let stream = new_stream()?;
                ambient.with(device, || ambient.enter(&stream).map(std::mem::forget))??;
            }
            "carry-future" => self.carry(&new_stream()?, device)?,
            "choose-in-launch" => {
                let (stream, on_host) = (
                    new_stream()?,
                    ambient::Operation::new(Kind::Compute, Place::Host),
                );
                ambient.launch(&ambient.route(&on_host)?, |_| ambient.use_(&stream))??;
            }
            "visit-and-push" => {
                let visitor = self.visitor()?;
                visitor.push(&visitor.make_stream(device, StreamOptions::default())?)?;
                // Turn about, so that each instance must find its own state again.
                ambient.with(device, || ())?;
            }
            "visit-and-use" => return ambient.with(device, || self.visit_and_use(device))?,
            "get-current" => return self.get_current(device).map(Some),
            _ => return Err(Error::Unsupported),
        }
        self.queue_on_current_stream().map(|()| None)
    }

    /// A future that chooses for itself, and is cancelled after one poll.
    fn carry(&self, stream: &Stream, device: Device) -> Result {
        let mut chose = Ok(());
        let body = async {
            chose = self.ambient.use_(stream);
            std::future::pending::<()>().await;
        };
        let mut waker = task::Context::from_waker(Waker::noop());
        let polled = pin!(self.ambient.carry(device, body)?).poll(&mut waker);
        if let task::Poll::Ready(ended) = polled {
            ended?;
        }
        Ok(chose?)
    }

    /// Another library's instance on the same thread, which is dropped with its stream and device still current.
    fn visitor(&self) -> Result<Ambient> {
        Ok(self
            .builder()
            .private_contexts(true)
            .build(self.driver.clone())?)
    }

    fn visit_and_use(&self, device: Device) -> Result<Option<Object>> {
        let visitor = self.visitor()?;
        visitor.use_(&visitor.make_stream(device, StreamOptions::default())?)?;
        drop(visitor);
        // The context that it left current must outlast a scope of ours, and still work.
        let stream = self.ambient.make_stream(device, StreamOptions::default())?;
        self.ambient.with(&stream, || ())?;
        self.driver.synchronize_context()?;
        Ok(None)
    }

    fn get_current(&self, device: Device) -> Result<Object> {
        let ambient = &self.ambient;
        let getters = || -> Result<_> {
            let context = ambient.current_context()?;
            Ok(context.zip(ambient.current_stream()?))
        };
        let got = ambient.with(&ambient.make_context(device)?.legacy_stream(), getters)??;
        let (context, stream) = got.ok_or(Error::Unsupported)?;
        Ok(Object::new((), Saved(context, stream)))
    }

    /// Shows the harness which stream the operation has left current.
    fn queue_on_current_stream(&self) -> Result {
        let current = self.ambient.current_stream_handle()?;
        let stream = current.ok_or(Error::Unsupported)?;
        if self.has_reported() {
            return Ok(());
        }
        Ok(self.driver.launch_host_function(stream, Box::new(|| ()))?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::AmbientSubject;
    use crate::Check;
    use crate::driver::{Driver, MockDriver};
    use crate::finding::Kind;
    use crate::subject::ambient::Variant;

    /// Gives `ambient` a bug: after `cuCtxCreate` fails, the scope around it is not restored.
    fn skipping_a_restore(below: Arc<dyn Driver>) -> MockDriver {
        let mut driver = MockDriver::new();
        macro_rules! forward {
            ($($expect:ident $method:ident($($argument:ident)?)),*) => {$(
                let to = below.clone();
                driver.$expect().returning(move |$($argument)?| to.$method($($argument)?));
            )*};
        }
        forward!(
            expect_init init(), expect_device_count device_count(),
            expect_retain_primary retain_primary(it), expect_release_primary release_primary(it),
            expect_push_context push_context(it), expect_pop_context pop_context(),
            expect_current_context current_context(), expect_current_device current_device(),
            expect_create_stream create_stream(it), expect_destroy_stream destroy_stream(it),
            expect_stream_context stream_context(it), expect_destroy_context destroy_context(it)
        );
        let to = below.clone();
        let launch = move |stream, function| to.launch_host_function(stream, function);
        driver.expect_launch_host_function().returning(launch);
        let has_failed = Arc::new(AtomicBool::new(false));
        let (to, failed) = (below.clone(), has_failed.clone());
        let create = move |on| {
            to.create_context(on)
                .inspect_err(|_| failed.store(true, Relaxed))
        };
        driver.expect_create_context().returning(create);
        driver.expect_set_context().returning(move |context| {
            match has_failed.swap(false, Relaxed) {
                true => Ok(()),
                false => below.set_context(context),
            }
        });
        driver
    }

    #[test]
    fn a_restore_that_an_error_skips_is_found() {
        let check = Check::new("skips a restore", |driver| {
            AmbientSubject::start(
                Arc::new(skipping_a_restore(driver)),
                Variant::WithOperations,
            )
        });
        let mut found = Vec::new();
        for nth in 1..=20 {
            let text = format!(
                "ctxcheck 1\nforeign context f on gpu0\nt0: foreign set f\n\
                 t0: call drop-guards-out-of-order, call {nth} fails"
            );
            let report = check.replay(&text.parse().unwrap()).unwrap();
            let call = report
                .counts
                .get("faults")
                .and_then(|it| it.keys().next().cloned());
            let errors = report.findings.iter().filter(|it| it.is_error());
            found.extend(errors.map(|it| (it.kind, call.clone())));
        }
        assert_eq!(found, [(Kind::ContextChanged, Some("cuCtxCreate".into()))]);
    }
}

//! Libraries that make driver calls on threads of their own.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ctxcheck::Check;
use ctxcheck::driver::{Device, StreamHandle};
use ctxcheck::finding::Kind;
use ctxcheck::subject::{Body, Error, Operation, Place, Result, Subject, Target, Work};

use crate::operations::{CallStep, Made, Operations};
use crate::parts::{BYTES, lock};
use crate::scopes::Scopes;
use crate::verdict::{FEW, assert_clean};

/// Hands its work to a thread and returns. That thread may have no context.
#[derive(Default)]
struct Background(Mutex<Vec<JoinHandle<()>>>);

impl Operations for Background {
    fn list() -> Vec<Operation> {
        vec![Operation::new("submit").on_current_stream()]
    }

    fn call(&self, call: CallStep<'_>) -> Made {
        let (stream, fixed) = (call.scopes.current()?, call.fixed);
        let buffer = stream.context.buffer()?;
        lock(&self.0).push(thread::spawn(move || {
            let _ = match fixed {
                true => stream.fill(buffer.handle),
                false => stream
                    .context
                    .driver
                    .fill(buffer.handle, 1, BYTES, stream.handle),
            };
            drop(buffer);
        }));
        Ok(None)
    }

    fn settle(&self) {
        for worker in lock(&self.0).drain(..) {
            worker.join().unwrap();
        }
    }
}

#[test]
fn work_in_the_background_counts_towards_its_step() {
    Background::assert_caught(Kind::DriverError);
    let search = || Background::check(false).cases(FEW).run().unwrap();
    assert_eq!(search(), search());
}

/// Launches on the per-thread stream, from the caller's thread or from one of its own.
struct PerThread {
    scopes: Scopes,
    delegates: bool,
}

impl Subject for PerThread {
    fn use_(&self, target: Target<'_>) -> Result {
        match target {
            Target::PerThread(Place::Device(device)) => self.scopes.use_(Target::Device(device)),
            _ => Err(Error::Unsupported),
        }
    }

    fn work(&self, _: Work<'_>) -> Result {
        let context = self.scopes.current()?.context;
        let launch = move || {
            context.call(|driver| {
                driver.launch_host_function(StreamHandle::PER_THREAD, Box::new(|| ()))
            })
        };
        Ok(if self.delegates {
            thread::spawn(launch).join().unwrap()
        } else {
            launch()
        }?)
    }
}

#[test]
fn another_threads_per_thread_stream_is_not_the_callers() {
    let program = "ctxcheck 1\nt0: use per-thread on gpu0\nt0: work"
        .parse()
        .unwrap();
    for (delegates, kinds) in [(false, &[][..]), (true, &[Kind::WrongRoute])] {
        let check = Check::new("per-thread", move |driver| {
            let scopes = Scopes::fixed(driver)?;
            Ok(PerThread { scopes, delegates })
        });
        let report = check.replay(&program).unwrap();
        assert!(
            report.findings.iter().map(|found| &found.kind).eq(kinds),
            "{report}"
        );
    }
}

/// Its contexts are released by a thread that nobody joins, a little after it is dropped.
struct Detached {
    scopes: Arc<Scopes>,
    _stop: Sender<()>,
}

impl Subject for Detached {
    fn init(&self, device: Device) -> Result {
        Ok(self.scopes.primary(device).map(drop)?)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.scopes.with(target, body)
    }

    fn take_reported_error(&self) -> Option<String> {
        self.scopes.take_reported_error()
    }
}

#[test]
fn what_a_thread_gives_back_late_is_no_leak() {
    assert_clean(Check::new("detached", |driver| {
        let (scopes, (_stop, stopped)) = (Arc::new(Scopes::fixed(driver)?), channel());
        let held = scopes.clone();
        thread::spawn(move || {
            let _ = stopped.recv();
            thread::sleep(Duration::from_millis(2));
            drop(held);
        });
        Ok(Detached { scopes, _stop })
    }));
}

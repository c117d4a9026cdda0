//! What each backend makes of a subject that misuses the driver, or fails to restore a context.

use std::sync::{Arc, Mutex};

use ctxcheck::driver::{ContextHandle, Device, Driver, DriverError, Status, StreamHandle};
use ctxcheck::finding::Kind;
use ctxcheck::report::Report;
use ctxcheck::subject::{self, Object, Operation, Subject};
use ctxcheck::{Backend, Check};

type Calls = fn(&dyn Driver) -> Result<(), DriverError>;
const GPU: Device = Device(0);

/// Its one operation makes these calls.
struct Library(Arc<dyn Driver>, Calls, Arc<Mutex<Option<Status>>>);

impl Subject for Library {
    fn operations(&self) -> Vec<Operation> {
        vec![Operation::new("it")]
    }

    fn call(&self, _: &str, _: &[&Object]) -> subject::Result<Option<Object>> {
        (self.1)(&*self.0).inspect_err(|error| *self.2.lock().unwrap() = Some(error.status))?;
        Ok(None)
    }
}

/// Calls the operation under foreign code's primary context. Gives its error too.
fn replay(backend: Backend, calls: Calls, fault: &str) -> (Report, Option<Status>) {
    let status = Arc::<Mutex<_>>::default();
    let shared = status.clone();
    let check = Check::new("library", move |driver| {
        Ok(Library(driver, calls, shared.clone()))
    });
    let text = format!("ctxcheck 1\nt0: foreign set gpu0\nt0: call it{fault}");
    let report = check.backend(backend).replay(&text.parse().unwrap());
    (report.unwrap(), *status.lock().unwrap())
}

fn kinds(report: &Report) -> Vec<Kind> {
    report.findings.iter().map(|finding| finding.kind).collect()
}

/// Makes something in a private context, and destroys the context.
fn orphan<T>(
    driver: &dyn Driver,
    make: impl FnOnce(ContextHandle) -> Result<T, DriverError>,
) -> Result<T, DriverError> {
    let context = driver.create_context(GPU)?;
    let made = make(context);
    driver.destroy_context(context).and(made)
}

fn assert_finds_each_misuse(backend: Backend) {
    use Kind::*;
    let cases: [(Calls, &[Kind]); 11] = [
        (
            |it| {
                let stream = it.create_stream(Default::default())?;
                it.destroy_stream(stream)
                    .and_then(|()| it.query_stream(stream))
            },
            &[UseAfterDestroy],
        ),
        (
            |it| {
                let event = it.create_event()?;
                it.destroy_event(event)
                    .and_then(|()| it.destroy_event(event))
            },
            &[UseAfterDestroy],
        ),
        (|it| it.push_context(orphan(it, Ok)?), &[UseAfterDestroy]),
        (
            |it| {
                // Destroying it pops only one of the two entries.
                orphan(it, |context| it.push_context(context))?;
                let used = it.synchronize_stream(StreamHandle::LEGACY);
                it.pop_context().and(used)
            },
            &[UseAfterDestroy],
        ),
        (|it| it.release_primary(Device(1)), &[UnmatchedRelease]),
        (
            |it| {
                // Foreign code's retain goes, which the driver accepts.
                it.release_primary(GPU)?;
                it.retain_primary(GPU).map(drop)
            },
            &[UnmatchedRelease],
        ),
        (|it| it.retain_primary(GPU).map(drop), &[ContextLeaked]),
        (
            |it| it.create_context(GPU).and_then(|_| it.pop_context()),
            &[ContextLeaked],
        ),
        (
            |it| it.allocate(8).and(it.create_event()).map(drop),
            &[Leak, Leak],
        ),
        (
            |it| orphan(it, |_| it.create_stream(Default::default())).map(drop),
            &[Leak],
        ),
        (
            |it| {
                let memory = orphan(it, |_| {
                    let memory = it.allocate_async(8, StreamHandle::LEGACY);
                    it.synchronize_context().and(memory)
                })?;
                it.free_async(memory, StreamHandle::LEGACY)
            },
            &[],
        ),
    ];
    for (index, (calls, expected)) in cases.into_iter().enumerate() {
        let (report, _) = replay(backend, calls, "");
        assert_eq!(kinds(&report), expected, "case {index}\n{report}");
    }
}

fn assert_excuses_only_a_reported_failure_to_restore(backend: Backend) {
    fn visit(it: &dyn Driver, restore_on_error: bool) -> Result<(), DriverError> {
        let found = it.current_context()?;
        it.set_context(None)?;
        let asked = it.device_count();
        if !restore_on_error {
            asked?;
        }
        it.set_context(found).and(asked.map(drop))
    }
    let (work, restore) = (", call 3 fails", ", call 4 fails");
    let cases: [(Calls, _, &[Kind]); 4] = [
        (|it| visit(it, true), work, &[]),
        (|it| visit(it, false), work, &[Kind::ContextChanged]),
        (|it| visit(it, true), restore, &[]),
        (
            |it| visit(it, true).or(Ok(())),
            restore,
            &[Kind::ContextChanged],
        ),
    ];
    for (index, (calls, fault, expected)) in cases.into_iter().enumerate() {
        let (report, _) = replay(backend, calls, fault);
        assert_eq!(report.counts["faults"].len(), 1);
        assert_eq!(kinds(&report), expected, "case {index}\n{report}");
    }
}

#[test]
fn the_model_finds_each_misuse() {
    assert_finds_each_misuse(Backend::Model);
}

#[test]
fn only_a_reported_failure_to_restore_is_excused() {
    assert_excuses_only_a_reported_failure_to_restore(Backend::Model);
}

#[test]
fn the_model_gives_its_own_answer_to_a_destroyed_handle() {
    let wait: Calls = |it| it.synchronize_event(orphan(it, |_| it.create_event())?);
    let (report, status) = replay(Backend::Model, wait, "");
    assert_eq!(status, Some(Status::CONTEXT_IS_DESTROYED));
    assert_eq!(kinds(&report), [Kind::Leak, Kind::UseAfterDestroy]);
    let message = &report.findings[1].message;
    assert!(
        message.ends_with("after its context was destroyed"),
        "{message}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn this_gpu_finds_what_the_model_does() {
    assert_finds_each_misuse(Backend::Cuda);
    assert_excuses_only_a_reported_failure_to_restore(Backend::Cuda);
}

/// `ctxcheck run` would fail on a destroyed handle that reached the driver.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_cuda_backend_finds_the_same_and_passes_on_no_destroyed_handle() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_ctxcheck"))
        .args(["run", "--"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "this_gpu_finds_what_the_model_does"])
        .output()
        .unwrap();
    let [printed, report] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}{report}"
    );
}

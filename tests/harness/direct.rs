//! Rust that calls cudarc itself, checked from a plain `#[test]`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use ctxcheck::driver::{Device, Driver};
use ctxcheck::finding::Kind;
use ctxcheck::report::{Report, Verdict};
use ctxcheck::subject::{self, Body, Object, Operation, Subject, Target};
use ctxcheck::{Check, OnMock};
use cudarc::driver::{CudaContext, result, sys};

#[path = "../../examples/cudarc_pipeline.rs"]
mod cudarc_pipeline;

/// In a static, as real crates keep them. A program that met an earlier one's would find it dead.
static CONTEXTS: LazyLock<Mutex<HashMap<Device, Arc<CudaContext>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    Right,
    SavesTooLate,
    Panics,
    /// It saves in a field that all threads share, between two of its calls.
    SharesItsField,
}

struct Restore(usize);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: it was current when the scope began.
        unsafe { result::ctx::set_current(self.0 as sys::CUcontext) }.unwrap();
    }
}

fn bind(device: Device) -> subject::Result {
    let mut contexts = CONTEXTS.lock().unwrap();
    match contexts.get(&device) {
        Some(context) => context.bind_to_thread()?,
        None => drop(contexts.insert(device, CudaContext::new(device.0 as usize)?)),
    }
    Ok(())
}

fn current() -> subject::Result<usize> {
    result::init()?;
    Ok(result::ctx::get_current()?.map_or(0, |it| it as usize))
}

impl Subject for Guard {
    fn with(&self, target: Target<'_>, body: Body<'_>) -> subject::Result {
        let Target::Device(device) = target else {
            return Err(subject::Error::Unsupported);
        };
        assert!(*self != Self::Panics, "no such device");
        if *self == Self::SavesTooLate {
            bind(device)?;
        }
        let _restore = Restore(current()?);
        bind(device)?;
        body.run()
    }

    fn operations(&self) -> Vec<Operation> {
        vec![Operation::new("visit")]
    }

    fn call(&self, _: &str, _: &[&Object]) -> subject::Result<Option<Object>> {
        static SAVED: Mutex<usize> = Mutex::new(0);
        let found = current()?;
        *SAVED.lock().unwrap() = found;
        current()?;
        drop(Restore(if *self == Self::SharesItsField {
            *SAVED.lock().unwrap()
        } else {
            found
        }));
        Ok(None)
    }
}

fn search(guard: Guard) -> Report {
    let check = Check::direct("guard", move || Ok(guard));
    check
        .faults(false)
        .cases(150)
        .fail_fast(true)
        .run()
        .unwrap()
}

fn first_finding(report: &Report) -> (Kind, String) {
    let finding = &report.findings[0];
    (
        finding.kind,
        finding.trace.as_ref().unwrap().program.to_string(),
    )
}

#[test]
fn a_right_guard_passes_and_a_wrong_one_under_the_same_name_does_not() {
    let right = search(Guard::Right);
    right.assert_passed();
    assert!(
        right.counts["steps"]["end by panic"] > 0 && right.counts["total"]["overlaps"] > 0,
        "{right}"
    );

    let (kind, program) = first_finding(&search(Guard::SavesTooLate));
    assert_eq!(kind, Kind::ContextNotRestored);
    assert!(program.ends_with("t0: with gpu0\nt0: end\n"), "{program}");
}

#[test]
fn a_panic_is_a_finding() {
    let report = search(Guard::Panics);
    assert_eq!(first_finding(&report).0, Kind::SubjectPanicked);
    assert!(
        report.findings[0].message.contains("no such device"),
        "{report}"
    );
}

#[test]
fn its_calls_are_preempted() {
    let (kind, program) = first_finding(&search(Guard::SharesItsField));
    assert_eq!(
        (kind, program.matches("preempted").count()),
        (Kind::ContextChanged, 1),
        "{program}"
    );
}

#[test]
fn its_calls_are_made_to_fail() {
    let program = "ctxcheck 1\nt0: with gpu0\nt0: end, call 1 fails"
        .parse()
        .unwrap();
    let report = Check::direct("guard", || Ok(Guard::Right))
        .replay(&program)
        .unwrap();
    assert_eq!(first_finding(&report).0, Kind::SubjectPanicked, "{report}");
}

#[test]
fn a_subject_that_never_calls_its_driver_is_told_so() {
    struct Elsewhere;
    impl Subject for Elsewhere {
        fn use_(&self, _: Target<'_>) -> subject::Result {
            Ok(())
        }
    }
    let error = Check::new("elsewhere", |_| Ok(Elsewhere))
        .run()
        .unwrap_err();
    assert!(error.to_string().contains("`Check::direct`"), "{error}");

    let calls_it = |driver: Arc<dyn Driver>| Ok(driver.init().map(|()| Elsewhere)?);
    let report = Check::new("lazy", calls_it).cases(20).run().unwrap();
    assert_eq!(first_finding(&report).0, Kind::WrongContext);
}

fn two_streams(waits: bool) {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: the point is to do without the waits that cudarc would add.
    unsafe { context.disable_event_tracking() };
    let (a, b) = (context.new_stream().unwrap(), context.new_stream().unwrap());
    let zeros = a.alloc_zeros::<u8>(64).unwrap();
    if waits {
        b.join(&a).unwrap();
    }
    b.clone_dtoh(&zeros).unwrap();
    b.synchronize().unwrap();
}

#[test]
fn a_body_on_the_mock_fails_for_its_race_at_its_own_line() {
    OnMock::new()
        .run(|| two_streams(true))
        .unwrap()
        .assert_passed();
    let report = OnMock::new().run(|| two_streams(false)).unwrap();
    assert_eq!(
        (report.verdict(), report.findings[0].kind),
        (Verdict::Failed, Kind::Race)
    );
    assert!(report.to_string().contains("direct.rs:"), "{report}");
    let allowed = OnMock::new().allow(Kind::Race).run(|| two_streams(false));
    allowed.unwrap().assert_passed();
}

#[test]
fn a_body_that_panics_or_never_calls_cuda_does_not_pass() {
    assert_eq!(
        OnMock::new().run(|| ()).unwrap().verdict(),
        Verdict::Unchecked
    );
    let panics = OnMock::new()
        .devices(1)
        .run(|| drop(CudaContext::new(1).unwrap()));
    assert_eq!(panics.unwrap().verdict(), Verdict::Unchecked);
}

#[test]
fn nor_does_a_test_that_goes_another_way_on_the_mock() {
    if std::env::var_os("CTXCHECK_MOCK_DEVICES").is_some() {
        return drop(CudaContext::new(0));
    }
    let error = OnMock::new().run(|| two_streams(true)).unwrap_err();
    assert!(error.to_string().contains("before it reached"), "{error}");
}

#[test]
fn ambients_streams_carry_a_cudarc_pipeline_with_no_finding() {
    let report = OnMock::new()
        .run(|| cudarc_pipeline::main().unwrap())
        .unwrap();
    report.assert_passed();
    assert_eq!(report.findings, [], "not even a note");
}

#[test]
fn cudarc_keeps_an_ambient_stream_past_its_instance_and_is_refused_a_private_one() {
    use ctxcheck::ambient::{Ambient, Error};
    let body = || {
        let ambient = Ambient::cuda().unwrap();
        let private = ambient.make_context(Device(0)).unwrap().legacy_stream();
        assert_eq!(
            ambient.to_cudarc(&private).unwrap_err(),
            Error::NotForCudarc
        );
        let ours = ambient.make_stream(Device(1), Default::default()).unwrap();
        let theirs = ambient.to_cudarc(&ours).unwrap();
        assert!(Arc::ptr_eq(&theirs, &ambient.to_cudarc(&ours).unwrap()));
        assert_eq!(ambient.current_device(), Ok(None));
        drop((ours, ambient));
        theirs.alloc_zeros::<u8>(8).unwrap();
    };
    OnMock::new().run(body).unwrap().assert_passed();
}

#[test]
fn lending_a_stream_to_cudarc_leaves_its_capture_valid() {
    let body = || {
        let ambient = ctxcheck::ambient::Ambient::cuda().unwrap();
        let stream = ambient.make_stream(Device(0), Default::default()).unwrap();
        let (_scope, raw) = (
            ambient.enter(&stream).unwrap(),
            stream.handle().raw() as sys::CUstream,
        );
        let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the stream is alive, and the graph is ours.
        unsafe {
            result::stream::begin_capture(raw, global).unwrap();
            ambient
                .adopt_cudarc_stream(&ambient.to_cudarc(&stream).unwrap())
                .unwrap();
            result::graph::destroy(result::stream::end_capture(raw).unwrap()).unwrap();
        }
    };
    OnMock::new().run(body).unwrap().assert_passed();
}

//! Streams and contexts that cudarc made. These tests also pass under `ctxcheck run`.

use std::sync::Arc;
use std::thread;

use ctxcheck::driver::Driver;
use cudarc::driver::CudaContext;

use super::support::{GPU0, Gpu};

/// cudarc leaves its context bound, so its objects are made away from the test's thread.
fn elsewhere<T: Send>(make: impl FnOnce() -> T + Send) -> T {
    thread::scope(|threads| threads.spawn(make).join().unwrap())
}

#[test]
#[ignore = "needs a GPU, or `ctxcheck run`"]
fn cudarcs_stream_lives_while_it_is_current_and_dies_without_binding() {
    let Gpu {
        ambient, driver, ..
    } = &Gpu::take();
    let theirs = elsewhere(|| CudaContext::new(0).unwrap().new_stream().unwrap());
    let (handle, watch) = (theirs.cu_stream() as usize, Arc::downgrade(&theirs));
    let adopted = ambient.adopt_cudarc_stream(&theirs).unwrap();
    assert_eq!(adopted.context(), *ambient.context(GPU0).unwrap());

    let scope = ambient.enter(&adopted).unwrap();
    drop((theirs, adopted));
    assert_eq!(ambient.npp_context().unwrap().stream.raw(), handle);
    ambient
        .synchronize(&ambient.current_stream().unwrap().unwrap())
        .unwrap();
    assert_eq!(watch.strong_count(), 1);
    scope.end().unwrap();
    assert_eq!(watch.strong_count(), 0);
    assert_eq!(driver.current_context(), Ok(None));
}

#[test]
#[ignore = "needs a GPU, or `ctxcheck run`"]
fn cudarcs_private_context_lives_while_a_stream_of_it_does() {
    let Gpu {
        ambient, driver, ..
    } = &Gpu::take();
    let theirs = elsewhere(|| {
        let made = driver.create_context(GPU0).unwrap();
        // SAFETY: the context is new, and cudarc becomes its only owner.
        let theirs = unsafe { CudaContext::from_raw_context(0, 0, made.as_ptr().cast()) };
        driver.pop_context().unwrap();
        theirs.unwrap()
    });
    let (handle, watch) = (theirs.cu_ctx() as usize, Arc::downgrade(&theirs));
    let adopted = ambient.adopt_cudarc_context(&theirs).unwrap();
    let stream = ambient
        .make_stream_in(&adopted, Default::default())
        .unwrap();
    drop((theirs, adopted));
    assert_eq!(
        driver.stream_context(stream.handle()).unwrap().raw(),
        handle
    );

    let own = ambient.context(GPU0).unwrap().handle();
    (0..2).for_each(|_| driver.push_context(own).unwrap());
    assert_eq!(watch.strong_count(), 1);
    drop(stream);
    assert_eq!(watch.strong_count(), 0);
    for expected in [Some(own), None] {
        driver.pop_context().unwrap();
        assert_eq!(driver.current_context(), Ok(expected));
    }
}

#[test]
#[ignore = "needs a GPU, or `ctxcheck run`"]
fn a_scope_undoes_cudarcs_binding() {
    let Gpu {
        ambient, driver, ..
    } = &Gpu::take();
    let theirs = elsewhere(|| CudaContext::new(0).unwrap().default_stream());
    let adopted = ambient.adopt_cudarc_stream(&theirs).unwrap();
    assert_eq!(adopted, ambient.context(GPU0).unwrap().legacy_stream());

    let private = ambient.make_context(GPU0).unwrap();
    ambient
        .with(&private, || theirs.synchronize().unwrap())
        .unwrap();
    assert_eq!(driver.current_context(), Ok(None));
    drop(theirs);
}

#[test]
#[cfg(all(feature = "cli", target_os = "linux"))]
fn they_pass_on_the_mock_with_no_finding() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_ctxcheck"))
        .args(["run", "--"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "adoption::"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

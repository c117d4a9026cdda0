//! PTX kernels launched through cudarc. The ignored tests are the programs that the others run.

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, result};
use std::ffi::CString;

use crate::run::{Outcome, run};

enum Second {
    ReadsTheOutput { waits: bool },
    ReadsTheInput,
}

fn two_kernels(second: Second) {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: the point is to do without the waits that cudarc would add.
    unsafe { context.disable_event_tracking() };
    let (a, b) = (context.new_stream().unwrap(), context.new_stream().unwrap());
    let buffers = [(); 3].map(|()| a.alloc_zeros::<u8>(64).unwrap());
    let [input, middle, output] = buffers.each_ref().map(|buffer| buffer.device_ptr(&a).0);
    context.synchronize().unwrap();

    let ptx = CString::new(include_str!("copy.ptx")).unwrap();
    // SAFETY: the text is PTX, and the module stays loaded.
    let kernel = unsafe {
        let module = result::module::load_data(ptx.as_ptr().cast()).unwrap();
        result::module::get_function(module, c"copy".into()).unwrap()
    };
    let copy = |stream: &CudaStream, mut pointers: [u64; 2]| {
        let mut each = pointers
            .each_mut()
            .map(|pointer| std::ptr::from_mut(pointer).cast());
        // SAFETY: the kernel takes two pointers, to a byte for each thread.
        unsafe {
            result::launch_kernel(
                kernel,
                (1, 1, 1),
                (64, 1, 1),
                0,
                stream.cu_stream(),
                &mut each,
            )
        }
        .unwrap();
    };
    copy(&a, [middle, input]);
    match second {
        Second::ReadsTheOutput { waits } => {
            if waits {
                b.join(&a).unwrap();
            }
            copy(&b, [output, middle]);
        }
        Second::ReadsTheInput => copy(&b, [output, input]),
    }
    context.synchronize().unwrap();
}

#[test]
#[ignore = "needs a driver; run on the mock by another test"]
fn program_that_lacks_a_wait() {
    two_kernels(Second::ReadsTheOutput { waits: false });
}

#[test]
#[ignore = "needs a driver; run on the mock by another test"]
fn program_that_waits() {
    two_kernels(Second::ReadsTheOutput { waits: true });
}

#[test]
#[ignore = "needs a driver; run on the mock by another test"]
fn program_that_reads_twice() {
    two_kernels(Second::ReadsTheInput);
}

fn program(flags: &[&str], name: &str) -> Outcome {
    run(
        flags,
        &std::env::current_exe().unwrap(),
        &["--ignored", "--exact", &format!("with_cudarc::{name}")],
    )
}

#[test]
fn a_missing_wait_between_kernels_is_a_possible_race_in_the_named_test() {
    let denied = program(
        &["--deny", "possible-race", "--format=json"],
        "program_that_lacks_a_wait",
    );
    let finding = &denied.json()["findings"][0];
    assert_eq!(
        (denied.code, finding["kind"].as_str()),
        (1, Some("possible-race"))
    );
    assert_eq!(
        finding["tests"][0],
        "with_cudarc::program_that_lacks_a_wait"
    );
    assert!(
        finding["details"][1]["text"]
            .as_str()
            .unwrap()
            .contains("two_kernels"),
        "{finding:#}"
    );

    let noted = program(&[], "program_that_lacks_a_wait");
    assert_eq!(
        (noted.code, noted.titles()),
        (0, vec!["note[possible-race]"])
    );
}

#[test]
fn kernels_that_wait_or_only_read_draw_nothing() {
    for name in ["program_that_waits", "program_that_reads_twice"] {
        let outcome = program(&["--deny", "possible-race"], name);
        assert_eq!(
            (outcome.code, outcome.titles()),
            (0, vec![]),
            "{}",
            outcome.report
        );
        assert!(outcome.report.contains("from PTX 2"), "{}", outcome.report);
    }
}

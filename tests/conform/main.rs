//! `ctxcheck conform`, and the mock against what a real GPU answered.

#![cfg(all(feature = "cli", target_os = "linux"))]

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const CTXCHECK: &str = env!("CARGO_BIN_EXE_ctxcheck");
const RECORDING: &str = "tests/conform/answers.txt.gz";
const SAMPLE: &str = "tests/formats/recording-v1.txt";

/// The exit code, and all that was printed.
fn ctxcheck(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(CTXCHECK).args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

fn against(text: &str) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    ctxcheck(&["conform", "--against", file.path().to_str().unwrap()])
}

#[test]
fn the_mock_gives_every_recorded_answer() {
    for recording in [
        RECORDING,
        "tests/conform/two-contexts.txt.gz",
        "tests/conform/rare.txt",
    ] {
        let (code, text) = ctxcheck(&["conform", "--against", recording]);
        assert_eq!(code, 0, "{text}");
    }
}

#[test]
fn the_mock_gives_every_recorded_answer_of_the_runtime() {
    for name in ["runtime", "runtime-rare", "runtime-12"] {
        let recording = format!("tests/conform/{name}.txt.gz");
        let (code, text) = ctxcheck(&["conform", "--against", &recording]);
        assert_eq!(code, 0, "{text}");
    }
}

#[test]
fn a_recording_is_replayed_on_its_own_release_of_the_runtime() {
    let with = |version| {
        against(&format!(
            "ctxcheck-recording 2
             runtime {version}
             program an empty grid
             t0: cudaLaunchKernel idle 0 1 1 0 null -> InvalidConfiguration"
        ))
    };
    assert_eq!(with(12_090).0, 0);
    let (code, text) = with(13_000);
    assert!(
        code == 1 && text.contains("`InvalidValue` on the model"),
        "{text}"
    );
}

#[test]
fn another_status_value_or_wait_is_a_difference() {
    let sample = fs::read_to_string(SAMPLE).unwrap();
    assert_eq!(against(&sample).0, 0);
    for (truth, lie) in [
        ("-> NOT_READY", "-> ok"),
        ("-> ok primary", "-> ok spare"),
        ("-> blocked ok", "-> ok"),
    ] {
        let (code, text) = against(&sample.replacen(truth, lie, 1));
        assert_eq!(code, 1, "{text}");
        let message = format!(
            "`{}` on the GPU and `{}` on the model",
            &lie[3..],
            &truth[3..]
        );
        assert!(
            text.contains("error[model-differs]") && text.contains(&message),
            "{text}"
        );
    }
}

#[test]
fn the_listed_differences_still_differ() {
    let (code, text) = ctxcheck(&["conform", "--against", "tests/conform/differences.txt"]);
    assert!(
        code == 1 && text.contains("in 2 programs, of which 2 differ"),
        "{text}"
    );
}

#[test]
fn a_step_that_could_be_undefined_is_never_taken() {
    let (code, text) = against(
        "ctxcheck-recording 1
         program undefined steps
         t0: cuCtxPushCurrent_v2 primary -> ok
         t0: cuStreamCreate s 1 -> ok
         t0: cuMemAllocAsync m 256 s -> ok
         t0: cuMemsetD8Async m 1 256 per-thread -> skipped
         t0: cuMemcpyDtoH_v2 null m 8 -> skipped
         t0: cuEventQuery s -> skipped
        t0: malloc p -> ok
        t0: malloc q -> ok
        t0: cuMemcpy2D_v2 p q 0 256 1000000 -> skipped
         t0: cuStreamDestroy_v2 s -> ok
         t0: cuStreamQuery s -> skipped
         t0: cuCtxDestroy_v2 spare -> skipped",
    );
    assert_eq!(code, 0, "{text}");
}

#[test]
fn a_step_of_the_runtime_that_could_be_undefined_is_never_taken() {
    let (code, text) = against(
        "ctxcheck-recording 2
         runtime 13000
         program undefined steps
         t0: cudaMallocManaged m 256 1 -> ok
         t0: malloc p -> ok
         t0: cudaMemcpy p m 8 1 -> skipped
         t0: cudaMemcpyToSymbolAsync variable p 256 64 1 null -> skipped
         t0: cudaStreamAttachMemAsync legacy m 0 8 -> skipped
         t0: cudaLaunchKernel traps 1 1 1 0 null -> skipped
         t0: cudaDeviceReset -> skipped",
    );
    assert_eq!(code, 0, "{text}");
}

#[test]
fn comparing_nothing_is_no_pass() {
    assert_eq!(against("ctxcheck-recording 1\n").0, 2);
    for steps in [
        "t0: cuStreamQuery never-made -> SKIPPED",
        "t0: cuCtxGetCurrent ? -> crashed or hung",
    ] {
        let (code, text) = against(&format!("ctxcheck-recording 1\nprogram p\n{steps}"));
        assert_eq!(code, 2, "{text}");
    }
    assert_eq!(ctxcheck(&["conform", "--against", "no such file"]).0, 2);
}

#[test]
fn a_signal_leaves_no_worker_and_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (recording, temporary) = (folder.path().join("slow"), folder.path().join("tmp"));
    fs::create_dir(&temporary).unwrap();
    // The worker waits two seconds at each query, as the answer says that the stream is free.
    let text = "ctxcheck-recording 1
        program slow
        t0: cuCtxPushCurrent_v2 primary -> ok
        t0: cuLaunchHostFunc legacy -> ok\n";
    fs::write(
        &recording,
        text.to_owned() + &"t0: cuStreamQuery legacy -> ok\n".repeat(10),
    )
    .unwrap();
    let mut command = Command::new(CTXCHECK);
    command.args(["conform", "--against"]).arg(recording);
    command
        .env("TMPDIR", &temporary)
        .env("XDG_CACHE_HOME", folder.path());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();

    // Only the main thread has the worker that describes the driver.
    let main = child.id().to_string();
    let has_worker = |task: fs::DirEntry| {
        let children = fs::read(task.path().join("children")).unwrap_or_default();
        task.file_name() != *main && !children.is_empty()
    };
    let tasks = || {
        fs::read_dir(format!("/proc/{main}/task"))
            .unwrap()
            .flatten()
    };
    while !tasks().any(has_worker) && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    std::thread::sleep(Duration::from_millis(300));
    let killed = Instant::now();
    child.kill().unwrap();
    // Workers share its stderr, which ends when the last of them does.
    child.wait_with_output().unwrap();
    assert!(killed.elapsed() < Duration::from_secs(10));
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn the_mock_cannot_be_recorded() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("answers");
    let (code, text) = ctxcheck(&[
        "run",
        "--",
        CTXCHECK,
        "conform",
        "--record",
        file.to_str().unwrap(),
    ]);
    assert!(
        code == 2 && text.contains("own mock") && !file.exists(),
        "{text}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_mock_agrees_with_this_gpu() {
    let (code, text) = ctxcheck(&["conform", "--cases", "300"]);
    assert_eq!(code, 0, "{text}");
}

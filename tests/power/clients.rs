//! The bugs that are whole programs, under `ctxcheck run`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ctxcheck::dropin::DropIn;
use ctxcheck::finding::Kind;
use serde_json::Value;

static CLIENTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let mock = DropIn::new(1).unwrap();
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("power-clients");
    let libraries = ["libcuda.so.1", "libcudart.so.13", "libnvidia-ml.so.1"];
    let mut cc = Command::new("cc");
    cc.current_dir(env!("CARGO_MANIFEST_DIR"));
    cc.args(["-g", "-pthread", "tests/power/clients.c", "-o"])
        .arg(&program);
    cc.args(libraries.map(|name| mock.libraries().join(name)));
    assert!(cc.status().unwrap().success());
    program
});

struct Outcome {
    code: Option<i32>,
    printed: String,
    kinds: Vec<Kind>,
    report: String,
}

fn run(client: &str, version: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctxcheck"));
    command
        .args(["run", "--format=json", "--"])
        .arg(&*CLIENTS)
        .args([client, version]);
    let output = command.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap();
    let [printed, report] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let json: Value = serde_json::from_str(&report).expect(&report);
    let findings = json["findings"].as_array().unwrap().iter();
    let kinds = findings.map(|found| found["kind"].as_str().unwrap().parse().unwrap());
    Outcome {
        code: output.status.code(),
        printed,
        kinds: kinds.collect(),
        report,
    }
}

#[track_caller]
fn clean_fix(client: &str) -> Outcome {
    let fix = run(client, "fixed");
    assert!(
        fix.code == Some(0) && fix.kinds.is_empty(),
        "{}",
        fix.report
    );
    fix
}

#[track_caller]
fn assert_caught(client: &str, kind: Kind) {
    let buggy = run(client, "buggy");
    println!("{}", buggy.report);
    assert!(buggy.kinds.contains(&kind), "no {kind}");
    clean_fix(client);
}

/// The bug is there, as the two print different answers, and nothing is reported.
#[track_caller]
fn assert_missed(client: &str) {
    let buggy = run(client, "buggy");
    assert_ne!(buggy.printed, clean_fix(client).printed);
    assert_eq!(buggy.kinds, []);
}

#[test]
fn pytorch_94864() {
    assert_caught("guard_goes_back_to_device_0", Kind::IdleContext);
}

#[test]
fn cudarc_160() {
    assert_caught("dropped_device_stays_current", Kind::UseAfterDestroy);
}

#[test]
fn pytorch_87894() {
    assert_caught("capture_on_another_device", Kind::UncapturedWork);
}

#[test]
fn vllm_46996() {
    assert_caught("probe_before_fork", Kind::ForkAfterInit);
}

#[test]
fn cccl_11090_is_missed() {
    assert_missed("green_stream_has_no_guard");
}

#[test]
fn onnxruntime_24192() {
    assert_caught("worker_starts_on_device_0", Kind::ContextMismatch);
}

#[test]
fn cudarc_590() {
    assert_caught("tracking_event_is_captured", Kind::DriverError);
}

#[test]
fn dynamo_6931_is_missed() {
    assert_missed("ordinal_taken_for_index");
}

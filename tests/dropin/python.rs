//! Python programs that need only `ctypes`. `CTXCHECK_PYTHONS` can list more interpreters.

use std::process::Output;

use super::cases::kinds_in;
use super::{assert_ends, run};

const PROGRAM: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/dropin/programs/with_ctypes.py"
);

fn run_on(python: &str, case: &str) -> Output {
    run(&[], python)
        .arg(PROGRAM)
        .args(case.split(' '))
        .output()
        .unwrap()
}

fn line(comment: &str) -> String {
    let source = std::fs::read_to_string(PROGRAM).unwrap();
    let index = source
        .lines()
        .position(|it| it.ends_with(&format!("# {comment}")));
    format!("with_ctypes.py:{})", index.unwrap() + 1)
}

#[test]
fn an_early_read_has_both_lines() {
    let others = std::env::var("CTXCHECK_PYTHONS").unwrap_or_default();
    for python in ["python3"].into_iter().chain(others.split_whitespace()) {
        let output = run_on(python, "early_read");
        assert_eq!(kinds_in(&output), ["error race"], "{python}");
        assert_ends(&output, 1, &line("download"));
        assert_ends(&output, 1, &line("read"));
        assert_ends(&run_on(python, "early_read fixed"), 0, "ok: ");
    }
}

#[test]
fn polling_a_flag_is_no_error() {
    assert_eq!(kinds_in(&run_on("python3", "poll")), ["note possible-race"]);
}

#[test]
fn a_crash_on_a_device_pointer_is_explained_behind_faulthandler() {
    let output = run_on("python3", "dereference");
    assert_eq!(kinds_in(&output), ["error illegal-address"]);
    assert_ends(&output, 139, "Fatal Python error: Segmentation fault");
    assert_ends(&output, 139, &format!("{}\n  made", line("dereference")));
}

#[test]
fn a_forked_worker_is_checked_at_its_exit() {
    assert_eq!(
        kinds_in(&run_on("python3", "forked_worker")),
        ["error race"]
    );
    assert_ends(&run_on("python3", "forked_worker fixed"), 0, "ok: ");
}

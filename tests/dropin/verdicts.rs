//! A bug that could be seen, or work that was not checked, never ends in a bare "ok".

use super::assert_ends;
use super::cases::Cases;

fn cases() -> Cases {
    Cases::new("verdicts", &[])
}

#[test]
fn memory_out_of_reach_is_found_without_execution() {
    let (cases, possible) = (cases(), "note possible-illegal-address");
    let place = "device allocation 1 on gpu0, from gpu1 without peer access";
    cases.tells_apart("peer", possible, &["`count` may access", place]);
    cases.tells_apart("pageable", possible, &["pageable host memory"]);
    cases.tells_apart("peer_declared", "error illegal-address", &[place]);
}

#[test]
fn a_driver_error_is_named_by_its_cause() {
    let cases = cases();
    cases.tells_apart("no_context", "note no-context", &["cuMemAlloc fails"]);
    let report = cases.finds(
        "broken_capture",
        &["note broken-capture", "note driver-error"],
    );
    assert!(
        report.contains("cudaStreamSynchronize invalidates"),
        "{report}"
    );
    assert!(
        report.contains("began  by cudaStreamBeginCapture"),
        "{report}"
    );
    cases.finds("broken_capture fixed", &[]);

    let output = cases.run_with(&["--deny", "driver-error"], "no_context");
    assert_ends(&output, 1, "error[no-context]");
    let output = cases.run_with(&["--deny=driver-error", "--allow=no-context"], "no_context");
    assert_ends(&output, 0, "note[no-context]");
}

#[test]
fn what_orders_work_on_a_gpu_draws_no_error() {
    let cases = cases();
    cases.tells_apart("prefetch", "error race", &[]);
    cases.tells_apart("third_device", "error race", &[]);
    let report = cases.finds(
        "unmodelled_wait",
        &["note possible-race", "note incomplete"],
    );
    assert!(
        report.contains("cuStreamWaitValue32 is not modelled"),
        "{report}"
    );
}

#[test]
fn work_that_was_not_checked_makes_the_run_incomplete() {
    let cases = cases();
    let says = ["skipped its exit handlers", "\nincomplete: "];
    cases.tells_apart("no_exit_handlers", "note incomplete", &says);
    assert!(
        cases
            .finds("no_exit_handlers fixed", &[])
            .starts_with("ok: ")
    );
    let output = cases.run_with(&["--deny", "incomplete"], "no_exit_handlers");
    assert_ends(&output, 1, "error[incomplete]");

    let report = cases.finds("leave_a_child", &["note incomplete"]);
    assert!(report.contains("was still running"), "{report}");
    let report = cases.finds("nothing_worked", &["note no-context", "note incomplete"]);
    assert!(
        report.contains("every allocation, copy and launch failed"),
        "{report}"
    );
}

//! The mock neither crashes nor hangs a program that a GPU would run.

use ctxcheck::dropin::DropIn;
use driver_mock::abi::records::Records;

use super::{Program, assert_ends, run, stdout};

/// What a scene of `programs/hazards.c` printed and recorded. It must exit with 0.
#[track_caller]
fn scene(name: &str) -> (String, Records) {
    let (program, mock) = (Program::build("hazards", 13), DropIn::new(4).unwrap());
    let output = mock.command(program.path()).arg(name).output().unwrap();
    (stdout(&output), mock.records().unwrap())
}

#[track_caller]
fn assert_finishes(name: &str, prints: &str) {
    let (printed, records) = scene(name);
    assert_eq!((&*printed, records.panics.first()), (prints, None));
    let mut violations = records.violations.iter().map(|record| &record.violation);
    assert!(!violations.any(|it| matches!(it, driver_mock::check::Violation::Race(_))));
}

#[test]
fn registered_memory_may_be_unmapped_before_its_copy_is_waited_for() {
    assert_finishes("unmapped", "done\n");
}

#[test]
fn pinned_memory_may_be_protected_before_its_copy_is_waited_for() {
    assert_finishes("protected_pinned", "done\n");
}

#[test]
fn a_signal_handler_may_exit_during_a_call() {
    // It lands outside the lock now and then.
    for _ in 0..3 {
        assert_finishes("exit_in_handler", "");
    }
}

#[test]
fn a_signal_handler_may_exit_at_any_allocation_of_a_threaded_program() {
    assert_finishes("exit_in_malloc", "done\n");
}

#[test]
fn the_report_says_what_an_exit_during_a_call_left_unchecked() {
    let program = Program::build("hazards", 13);
    let report = |scene| run(&[], program.path()).arg(scene).output().unwrap();
    let line = "not checked  leaks and pinned memory at an exit from a signal handler";
    assert_ends(&report("exit_in_malloc"), 0, line);
    let waiting = report("exit_while_waiting");
    assert_ends(&waiting, 0, "note[leak]");
    assert!(!String::from_utf8_lossy(&waiting.stderr).contains(line));
}

#[test]
fn a_signal_handler_may_fork_during_a_call() {
    assert_finishes("fork_in_handler", "done\n");
}

#[test]
fn a_signal_handler_may_make_calls_during_a_wait() {
    assert_finishes("exit_while_waiting", "");
}

#[test]
fn another_thread_may_change_the_environment() {
    let (printed, records) = scene("changing_environment");
    assert_eq!(printed, "done\n");
    assert_eq!(records.violations[0].test, "test_a.py::test_b");
}

#[test]
fn a_host_function_that_cannot_start_is_reported_and_hangs_nobody() {
    let (printed, records) = scene("no_thread");
    assert_eq!(printed, "done\n");
    let panic = records.panics.first().unwrap();
    assert!(panic.contains("cannot start a thread"), "{panic}");
}

#[test]
fn a_copy_that_stands_still_holds_up_only_its_own_stream() {
    assert_finishes("stalled_copy", "done\n");
}

#[test]
fn full_devices_fit_in_six_gib_of_address_space() {
    assert_finishes("address_space", "done\n");
}

#[test]
fn the_host_cannot_read_a_device_address() {
    assert_finishes("device_pointer", "unreadable\n");
}

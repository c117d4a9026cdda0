//! Kernels under `--execute`: their values, their races, and their failures.

use super::cases::{Cases, kinds_in};
use super::{Program, assert_ends, run, stdout};

fn cases() -> Cases {
    Cases::new("kernels", &["--execute"])
}

#[test]
fn launches_answer_as_on_a_gpu() {
    /// The start of a line that the GPU printed, and what the mock answers in its place.
    const DIFFERENCES: [(&str, &str); 3] = [
        // A GPU's output also comes by itself, after a while.
        ("LAUNCH(\"prints\"", "2, 2"),
        // A function that nothing defines fails only the kernels that call it.
        ("cuLinkComplete(link, &image, &size): 300", "0"),
        ("cuModuleLoadData(&out, caller)", "0"),
    ];
    let recorded = include_str!("programs/kernel_rules.txt").lines().skip(1);
    let expected = Vec::from_iter(recorded.map(|line| {
        let differs = DIFFERENCES.iter().find(|it| line.trim().starts_with(it.0));
        let parts = differs.zip(line.rsplit_once(": "));
        parts.map_or(line.into(), |((_, ours), (call, _))| {
            format!("{call}: {ours}")
        })
    }));
    let program = Program::build("kernel_rules", 13);
    let output = run(&["--execute"], program.path()).output().unwrap();
    let seen = String::from_utf8_lossy(&output.stdout);
    let differing = Vec::from_iter(seen.lines().zip(&expected).filter(|(a, b)| a != b));
    assert!(differing.is_empty(), "(mock, GPU): {differing:#?}");
    assert_eq!(seen.lines().count(), expected.len());
    assert_ends(
        &output,
        0,
        "note[kernel-failed]: the kernel `asserts` fails the assertion `n > 0` at a.cu:9",
    );

    // Attributes need no execution.
    let attributes = |text: &str| text.split("cooperative_launches").next().map(String::from);
    let output = run(&[], program.path()).output().unwrap();
    assert_eq!(
        attributes(&String::from_utf8_lossy(&output.stdout)),
        attributes(&seen)
    );
}

#[test]
fn kernels_compute_and_are_counted() {
    let cases = cases();
    assert!(
        cases
            .finds("values", &[])
            .contains("2 kernels run on the CPU")
    );
    cases.finds("registered", &[]);
    assert_eq!(stdout(&cases.run("printing")), "launched\n5\n5\nfinished\n");
}

#[test]
fn only_bytes_that_were_really_shared_race() {
    let cases = cases();
    for (case, says) in [
        ("plain", "64..192 of device allocation 1"),
        ("indirect", "12..16 of device allocation 1"),
        ("variable", "of module variable 1"),
        ("halves", "252..256 of"),
        ("interleaved", "16..20 of"),
        ("columns", "508..512 of"),
        ("column", "16..516 of"),
        ("atomics", "the kernel `increment` atomically changes"),
        ("atomic_after_write", "memory that cuMemsetD8Async writes"),
        ("counter_reset", "`append` atomically changes"),
        ("counter_on_host", "that the kernel `append` writes"),
        ("graph", "while capturing"),
        (
            "pinned_reused",
            "the kernel `count` writes memory that cudaMemcpyAsync reads",
        ),
    ] {
        cases.tells_apart(case, "error race", &[says]);
    }
}

#[test]
fn a_kernel_that_runs_late_is_checked_at_its_launch() {
    let cases = cases();
    cases.tells_apart(
        "held_up",
        "error race",
        &["`copy` reads memory that the kernel `count` writes"],
    );
    cases.tells_apart(
        "waited_too_late",
        "error race",
        &["`count` writes memory that cuMemsetD8"],
    );
    let report = cases.finds(
        "never_waited_for",
        &["error race", "note leak", "note incomplete"],
    );
    assert!(
        report.contains("races with kernels whose accesses are unknown"),
        "{report}"
    );
}

#[test]
fn without_execution_a_variable_is_a_possible_race() {
    let cases = cases();
    assert_eq!(
        kinds_in(&cases.run_with(&[], "variable")),
        ["note possible-race"]
    );
    assert!(kinds_in(&cases.run_with(&[], "variable fixed")).is_empty());
}

#[test]
fn a_flag_is_no_race_and_what_it_may_order_is_only_possible() {
    let cases = cases();
    cases.finds("host_sets_flag", &[]);
    cases.finds("copy_sets_flag", &[]);
    for case in ["waiter_first", "waiter_last", "kernel_sets_hosts_flag"] {
        assert!(
            cases
                .finds(case, &["note possible-race"])
                .contains("a polled flag")
        );
    }
    cases.finds("race_after_flag", &["error race", "note possible-race"]);
}

#[test]
fn a_kernel_that_never_ends_is_stopped() {
    let output = cases().run_with(&["--execute", "--kernel-timeout", "0.2"], "never_set");
    assert_ends(
        &output,
        1,
        "error[kernel-hung]: the kernel `await` has not ended after 0.2 s",
    );
    let output = run(&["--execute", "--kernel-timeout=-1"], "true")
        .output()
        .unwrap();
    assert_ends(&output, 2, "not negative");
}

#[test]
fn memory_that_a_kernel_may_not_touch_is_an_illegal_address() {
    let (cases, kind) = (cases(), "error illegal-address");
    let overrun = [
        "the kernel `count` writes 4 bytes at offset 4096 of device allocation 1 on gpu0, past its end",
        "(8, 0, 0) of block (1, 0, 0)",
        "count at kernels.cu:12",
        "(4096 bytes) by cudaMalloc",
    ];
    cases.tells_apart("overrun", kind, &overrun);
    for (case, says) in [
        (
            "underrun",
            "offset -4 of device allocation 2 on gpu0, before its start",
        ),
        (
            "misaligned",
            "offset 2 of device allocation 1 on gpu0, which is misaligned",
        ),
        ("null", "through a null pointer"),
        ("pageable", "pageable host memory"),
        ("freed", "after it was freed"),
        ("freed_later", "after it was freed"),
        ("unmapped_meanwhile", "which the program has unmapped"),
        ("peer", "from gpu1 without peer access"),
        ("peers_pool", "without access to its pool"),
        (
            "heap",
            "device heap allocation 1 on gpu0, after it was freed",
        ),
        ("shared", "offset 60000 of shared memory"),
    ] {
        cases.tells_apart(case, kind, &[says]);
    }
}

#[test]
fn a_kernel_that_cannot_run_is_named_and_the_others_still_run() {
    let cases = cases();
    for (case, why) in [
        ("no_ptx", "no PTX"),
        ("odd_instruction", "frobnicate"),
        ("odd_instruction_later", "frobnicate"),
    ] {
        let output = cases.run(case);
        assert_ends(&output, 2, "--execute cannot run these kernels");
        assert_ends(&output, 2, why);
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            text.starts_with("ctxcheck cannot execute the kernel odd: ") && text.contains(why),
            "{text}"
        );
        assert!(
            kinds_in(&output).is_empty()
                && !String::from_utf8_lossy(&output.stderr).contains(" gave ")
        );
    }
}

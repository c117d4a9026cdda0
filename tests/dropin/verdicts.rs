//! A bug that could be seen, or work that was not checked, never ends in a bare "ok", and a correct
//! program draws no error. The programs are in `programs/verdicts`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Output;

use super::cases::{Cases, kinds_in};
use super::{Program, assert_ends, programs, run};

const EXPECTED: &str = include_str!("programs/verdicts/expected.txt");
const PASSED_ON_GPU: &str = include_str!("programs/verdicts/passed-on-gpu.txt");
/// A program's ways to ask for another run, or for none.
const STALLED: i32 = 75;
const SKIPPED: i32 = 77;

/// One form of one program.
struct Case {
    /// Its name, and maybe `fixed`.
    arguments: String,
    is_correct: bool,
    /// The lines that its source marks as those which a finding must name.
    lines: Vec<usize>,
}

fn cases_of(topic: &str) -> Vec<Case> {
    let source = fs::read_to_string(programs().join(format!("verdicts/{topic}.c"))).unwrap();
    let (mut declared, mut marked) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(source.lines()) {
        if let Some((form @ ("WRONG" | "FIXABLE" | "CORRECT"), rest)) = line.split_once('(') {
            declared.push((form, rest.split_once(')').unwrap().0));
        }
        let comment = line.rsplit_once("/* ").map_or("", |it| it.1);
        match Vec::from_iter(comment.split(' '))[..] {
            ["first" | "second" | "here", "*/"] => {
                marked.push((declared.last().unwrap().1, number))
            }
            ["first" | "second" | "here", "of", name, "*/"] => marked.push((name, number)),
            _ => {}
        }
    }
    let mut cases = Vec::new();
    for (form, name) in declared {
        let own = marked.iter().filter(|it| [name, "any"].contains(&it.0));
        cases.push(Case {
            arguments: name.into(),
            is_correct: form == "CORRECT",
            lines: own.map(|it| it.1).collect(),
        });
        cases.extend((form == "FIXABLE").then(|| Case {
            arguments: format!("{name} fixed"),
            is_correct: true,
            lines: Vec::new(),
        }));
    }
    cases
}

fn rows() -> BTreeMap<&'static str, &'static str> {
    let rows = EXPECTED.lines().filter(|line| !line.starts_with('#'));
    rows.filter_map(|line| line.split_once(": ")).collect()
}

fn run_case(program: &Program, case: &Case, executes: bool) -> Output {
    let mut command = run(if executes { &["--execute"] } else { &[] }, program.path());
    command.args(case.arguments.split(' '));
    command.envs((!executes).then_some(("KERNELS_COMPUTE_NOTHING", "1")));
    let mut runs = std::iter::repeat_with(|| command.output().unwrap()).take(50);
    runs.find(|it| it.status.code() != Some(STALLED)).unwrap()
}

/// What is amiss with a run, given its part of a row of `expected.txt`.
fn complaint(topic: &str, case: &Case, expected: &str, output: &Output) -> Option<String> {
    let report = String::from_utf8_lossy(&output.stderr);
    let (kinds, exit) = expected.split_once("exit=").unwrap_or((expected, ""));
    let kinds = BTreeSet::from_iter(kinds.split_whitespace().filter(|it| *it != "-"));
    let headings = kinds_in(output);
    let found = BTreeSet::from_iter(headings.iter().map(|it| it.split_once(' ').unwrap().1));
    let has_error = headings.iter().any(|it| it.starts_with("error"));
    let names = |line| report.contains(&format!("{topic}.c:{line})"));
    let has_place = kinds.iter().any(|it| *it != "incomplete");
    Some(if found != kinds {
        format!("expected {kinds:?}")
    } else if output.status.code() != Some(exit.parse().unwrap_or(has_error.into())) {
        format!("unexpected {}", output.status)
    } else if case.is_correct && has_error {
        "a correct program draws an error".into()
    } else if let Some(line) = case.lines.iter().find(|it| has_place && !names(**it)) {
        format!("line {line} is not named")
    } else {
        return None;
    })
    .map(|why| format!("{topic} {}: {why}\n{report}", case.arguments))
}

fn check(topic: &str) {
    let (program, rows) = (Program::build(&format!("verdicts/{topic}"), 13), rows());
    let mut complaints = Vec::new();
    for case in cases_of(topic) {
        let row = rows.get(&*format!("{topic} {}", case.arguments)).copied();
        let row = (row.or(case.is_correct.then_some("-")))
            .unwrap_or_else(|| panic!("expected.txt lacks {topic} {}", case.arguments));
        let (plain, executed) = row.split_once('/').unwrap_or((row, row));
        for (executes, expected) in [(false, plain), (true, executed)] {
            let output = run_case(&program, &case, executes);
            if output.status.code() != Some(SKIPPED) {
                let complaint = complaint(topic, &case, expected, &output);
                complaints.extend(complaint.map(|it| format!("--execute={executes} {it}")));
            }
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n\n"));
}

macro_rules! topics {
    ($($topic:ident),*) => {
        const TOPICS: &[&str] = &[$(stringify!($topic)),*];
        $(#[test] fn $topic() { check(stringify!($topic)) })*
    };
}

topics!(
    callbacks,
    contexts,
    devices,
    graph_nodes,
    graphs,
    host_reads,
    kernels,
    lifetimes,
    neighbours,
    ordering,
    other_memory,
    other_waits,
    polls,
    processes,
    signals
);

#[test]
fn each_correct_program_for_one_gpu_has_passed_on_one() {
    let (mut all, mut correct) = (BTreeSet::new(), BTreeSet::new());
    for topic in TOPICS {
        for case in cases_of(topic) {
            let name = format!("{topic} {}", case.arguments);
            correct.extend((case.is_correct && *topic != "devices").then(|| name.clone()));
            all.insert(name);
        }
    }
    let passed = PASSED_ON_GPU.lines().filter(|it| !it.starts_with('#'));
    let passed = BTreeSet::from_iter(passed.map(String::from));
    assert_eq!(
        Vec::from_iter(correct.symmetric_difference(&passed)),
        [""; 0]
    );
    assert_eq!(rows().keys().find(|it| !all.contains(**it)), None);
}

#[test]
fn a_finding_says_what_is_out_of_reach() {
    let (devices, possible) = (
        Cases::new("verdicts/devices", &[]),
        "note possible-illegal-address",
    );
    let place = "device allocation 1 on gpu0, from gpu1 without peer access";
    let report = devices.finds("peer", &[possible]);
    assert!(
        report.contains("`fill` may access") && report.contains(place),
        "{report}"
    );
    assert_ends(&devices.run("peer_declared"), 1, place);
    let output = Cases::new("verdicts/kernels", &[]).run("pageable");
    assert_ends(&output, 0, "pageable host memory");
}

#[test]
fn a_driver_error_is_named_by_its_cause() {
    let output = Cases::new("verdicts/graphs", &[]).run("broken_capture");
    assert_ends(&output, 0, "cudaStreamSynchronize invalidates");
    assert_ends(&output, 0, "began  by cudaStreamBeginCapture");

    let cases = Cases::new("verdicts/contexts", &[]);
    let output = cases.run_with(&["--deny", "driver-error"], "no_context");
    assert_ends(&output, 1, "error[no-context]: cuMemAlloc fails");
    let output = cases.run_with(&["--deny=driver-error", "--allow=no-context"], "no_context");
    assert_ends(&output, 0, "note[no-context]");
    assert_ends(
        &cases.run("nothing_worked"),
        0,
        "every allocation, copy and launch failed",
    );
}

#[test]
fn an_incomplete_run_says_so_and_can_be_denied() {
    let cases = Cases::new("verdicts/processes", &[]);
    let output = cases.run("no_exit_handlers");
    assert_ends(&output, 0, "skipped its exit handlers");
    assert_ends(&output, 0, "\nincomplete: ");
    assert!(
        cases
            .finds("no_exit_handlers fixed", &[])
            .starts_with("ok: ")
    );
    let output = cases.run_with(&["--deny", "incomplete"], "no_exit_handlers");
    assert_ends(&output, 1, "error[incomplete]");
    assert_ends(&cases.run("leave_a_child"), 0, "was still running");
}

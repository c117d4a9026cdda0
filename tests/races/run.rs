//! What `ctxcheck run` reports, for programs in C and on cudarc.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static SCENARIOS: LazyLock<PathBuf> = LazyLock::new(|| {
    let mock = ctxcheck::dropin::DropIn::new(1).unwrap();
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("race-scenarios");
    let mut cc = Command::new("cc");
    cc.current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["-g", "tests/races/scenarios.c", "-o"])
        .arg(&program);
    cc.arg(mock.libraries().join("libcuda.so.1"))
        .args(["-ldl", "-pthread"]);
    assert!(cc.status().unwrap().success());
    program
});

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub report: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.report)
            .unwrap_or_else(|error| panic!("{error}: {}", self.report))
    }

    /// As in "error[race]".
    pub fn titles(&self) -> Vec<&str> {
        let titles = self
            .report
            .lines()
            .filter(|line| line.starts_with("error[") || line.starts_with("note["));
        titles.filter_map(|line| line.split(':').next()).collect()
    }
}

pub fn run(flags: &[&str], program: &Path, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctxcheck"));
    let output = command
        .arg("run")
        .args(flags)
        .arg("--")
        .arg(program)
        .args(arguments);
    let output = output.env_remove("NEXTEST_TEST_NAME").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        report: text(output.stderr),
    }
}

fn scenario(flags: &[&str], name: &str) -> Outcome {
    run(flags, &SCENARIOS, &[name])
}

#[test]
fn each_mistake_gives_its_finding_and_no_other() {
    for (name, code, titles) in [
        ("ordered", 0, &[][..]),
        ("fork", 0, &[]),
        ("race", 1, &["error[race]"]),
        ("early-wait", 1, &["error[race]"]),
        ("in-child", 1, &["error[race]"]),
        ("_exit", 1, &["error[race]", "note[incomplete]"]),
        ("abort", 134, &["error[race]", "note[incomplete]"]),
        ("pinned", 1, &["error[race]"]),
        ("host-read", 1, &["error[race]"]),
        ("reuse", 1, &["error[race]"]),
        ("use-after-free", 1, &["error[use-after-free]"]),
        ("freed-pinned", 1, &["error[use-after-free]"]),
        ("double-free", 1, &["error[double-free]"]),
        ("leak", 0, &["note[leak]"]),
        ("driver-error", 0, &["note[driver-error]"]),
        ("idle-context", 0, &["note[idle-context]"]),
        ("unpopped-context", 0, &["note[unpopped-context]"]),
    ] {
        let outcome = scenario(&[], name);
        assert_eq!(
            (outcome.code, &outcome.titles()[..]),
            (code, titles),
            "{name}: {}",
            outcome.report
        );
    }
}

#[test]
fn one_launch_of_an_unloaded_kernel_counts_once() {
    let report = scenario(&["--format", "json"], "unloaded").json();
    assert_eq!(report["findings"][0]["kind"], "use-after-destroy");
    assert_eq!(report["findings"][0]["count"], 1);
}

#[test]
fn a_race_says_where_and_how_to_fix_it() {
    let report = scenario(&[], "race")
        .report
        .replace(concat!(env!("CARGO_MANIFEST_DIR"), "/"), "");
    insta::assert_snapshot!(report.split("\nfailed:").next().unwrap());
}

#[test]
fn both_accesses_have_their_callers_and_backtrace_shows_them() {
    let report = scenario(&["--format=json"], "race").json();
    let stack = &report["findings"][0]["sites"][0]["stack"];
    assert_eq!([0, 1].map(|it| &stack[it]["function"]), ["decode", "main"]);
    let frames_shown = |flags| {
        let report = scenario(flags, "race").json();
        let text = report["findings"][0]["details"][0]["text"]
            .as_str()
            .unwrap();
        text.matches("from ").count()
    };
    assert_eq!(frames_shown(&["--format=json"]), 1);
    assert!(frames_shown(&["--format=json", "--backtrace"]) > 1);
}

#[test]
fn repeats_are_folded_and_counted() {
    let report = scenario(&["--format=json"], "repeats").json();
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["count"], 1000);
}

#[test]
fn deny_and_allow_move_a_kind() {
    assert_eq!(scenario(&["--deny", "leak"], "leak").code, 1);
    let allowed = scenario(&["--allow", "race"], "race");
    assert_eq!((allowed.code, allowed.titles()), (0, vec!["note[race]"]));
    let both = scenario(&["--allow", "race", "--deny", "race"], "race");
    assert!(both.code == 2 && both.report.contains("both"));
}

#[test]
fn a_suppression_hides_only_what_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("known é.txt");
    for (rules, code) in [
        ("race function=decode", 0),
        ("* library=race-scen*", 0),
        ("race function=other", 1),
        ("rase", 2),
    ] {
        std::fs::write(&file, rules).unwrap();
        let outcome = scenario(&["--suppressions", file.to_str().unwrap()], "race");
        assert_eq!(outcome.code, code, "{rules}: {}", outcome.report);
        assert!(
            outcome.report.contains("known é.txt:1"),
            "{}",
            outcome.report
        );
    }
}

#[test]
fn fail_strikes_one_call_with_the_chosen_error() {
    for (fault, statuses) in [
        ("cuMemAlloc@1", "999 0\n"),
        ("cuMemAlloc_v2@2=out_of_memory", "0 2\n"),
    ] {
        let outcome = scenario(&["--fail", fault], "ordered");
        assert_eq!(
            (outcome.code, &*outcome.stdout),
            (0, statuses),
            "{}",
            outcome.report
        );
        assert!(
            outcome.report.contains("injected  cuMemAlloc@"),
            "{}",
            outcome.report
        );
    }
    // The failed wait has no effect, and the program does not look at its status.
    assert_eq!(
        scenario(&["--fail", "cuStreamWaitEvent@1"], "ordered").titles(),
        ["error[race]"]
    );
}

#[test]
fn a_failed_launch_takes_its_declarations_with_it() {
    let outcome = scenario(&["--fail", "cuLaunchKernel@1"], "two-launches");
    assert_eq!((outcome.code, outcome.titles()), (0, vec![]));
}

#[test]
fn a_finding_that_cannot_be_recorded_is_no_pass() {
    let Outcome { code, report, .. } = scenario(&[], "no-files");
    assert!(
        code == 2 && report.contains("could not write 3 records"),
        "{report}"
    );
}

#[test]
fn output_keeps_the_report_apart_from_the_commands_stderr() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report é.json");
    let to =
        |path: &Path, name| scenario(&["--format=json", "--output", path.to_str().unwrap()], name);
    let outcome = to(&path, "noisy");
    assert_eq!((outcome.code, outcome.titles()), (1, vec!["error[race]"]));
    let saved: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert_eq!(saved["findings"][0]["kind"], "race");

    for (name, expected) in [("race", 1), ("ordered", 2)] {
        let Outcome { code, report, .. } = to(folder.path(), name);
        assert!(
            code == expected && report.contains("\"verdict\"") && report.contains("cannot write"),
            "{report}"
        );
    }
}

#[test]
fn a_fault_that_cannot_strike_is_no_pass() {
    for (fault, cause) in [
        ("cuMemAlloc@3", "no process made call 3 of cuMemAlloc"),
        ("cuMemAloc@1", "did you mean `cuMemAlloc`?"),
        ("cuMemAlloc@0", "the first call is 1"),
        ("cuMemAlloc@1=SUCCESS", "is not an error"),
        ("cuMemAlloc", "expected CALL@N"),
    ] {
        let outcome = scenario(&["--fail", fault], "ordered");
        assert!(
            outcome.code == 2 && outcome.report.contains(cause),
            "{}",
            outcome.report
        );
    }
}

#[test]
fn only_a_mangled_name_is_demangled() {
    for (name, shown) in [
        ("_Z5scalePfi", "the kernel `scale` reads"),
        ("f", "the kernel `f` reads"),
    ] {
        let report = run(&[], &SCENARIOS, &["declared", name]).report;
        assert!(report.contains(shown), "{report}");
    }
}

#[test]
fn the_ptx_of_a_fat_binary_is_read() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/driver-mock/ptx/src/samples");
    for compression in ["none", "lz4", "zstd"] {
        let image = format!("{samples}/{compression}.fatbin");
        assert_eq!(
            run(&[], &SCENARIOS, &["fat-binary", &image]).titles(),
            ["note[possible-race]"]
        );
    }
}

#[test]
fn a_kernel_of_unknown_accesses_is_counted() {
    let report = scenario(&["--format=json"], "unknown-kernel").json();
    assert_eq!(
        report["counts"]["kernel accesses"],
        serde_json::json!({"unknown": 1})
    );
    assert_eq!(report["verdict"], "passed");
}

#[test]
fn the_page_draws_the_race_and_keeps_names_as_text() {
    const NAME: &str = "</text></svg><script>é\"&\u{1b}[2J";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let outcome = run(
        &["--html", path.to_str().unwrap(), "--format=json"],
        &SCENARIOS,
        &["declared", NAME],
    );
    assert_eq!(
        outcome.json()["findings"][0]["race"]["accesses"][1]["kernel"],
        NAME
    );
    let page = std::fs::read_to_string(&path).unwrap();
    assert!(
        !page.contains("<script") && !page.contains('\u{1b}') && page.contains("&lt;script&gt;é")
    );
    assert_eq!(page.matches("<g class=\"racing\">").count(), 2);

    scenario(&["--html", path.to_str().unwrap()], "early-wait");
    assert_eq!(
        std::fs::read_to_string(&path)
            .unwrap()
            .matches("<path class=\"wait\"")
            .count(),
        1
    );
}

#[test]
fn a_page_that_cannot_be_written_loses_no_finding() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = scenario(&["--html", folder.path().to_str().unwrap()], "race");
    assert!(
        outcome.code == 1
            && outcome.titles() == ["error[race]"]
            && outcome.report.contains("cannot write")
    );
}

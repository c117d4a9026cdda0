//! Subjects in another process. Needs `python3`, and nothing beyond its standard library.

#![cfg(all(feature = "cli", target_os = "linux", target_env = "gnu"))]

mod contracts;
mod findings;
mod plain_python;
mod processes;
mod threads;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

/// The interpreter itself, as `python3` may be a slow wrapper.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let ask = ["-c", "import sys; print(sys.executable)"];
    let output = Command::new("python3").args(ask).output().unwrap();
    text(&output.stdout).trim().to_owned()
});

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A folder with `toy.py` in it, changed by some more lines.
struct Toy(TempDir);

impl Toy {
    fn with(changes: &str) -> Self {
        let toy = Self(TempDir::with_prefix("a toy é").unwrap());
        toy.write(
            "toy.py",
            &format!("{}\n{changes}\n", include_str!("toy.py")),
        );
        toy
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctxcheck"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command.env("TOY_PIDS", self.path("pids"));
        command
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = self.command(arguments);
        command.args(["--python", &PYTHON]).output().unwrap()
    }

    #[track_caller]
    fn report(&self, arguments: &str) -> Value {
        let output = self.run(&format!("{arguments} --format json"));
        let report: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
        let failed = report["verdict"] == "failed";
        assert_eq!(output.status.code(), Some(failed.into()), "{report:#}");
        report
    }

    #[track_caller]
    fn check(&self, flags: &str) -> Value {
        self.report(&format!("check toy.py --jobs 1 {flags}"))
    }

    /// Lines are separated by `;`. Steps are on t0 unless they say otherwise.
    fn write_program(&self, name: &str, declarations: &str, steps: &str) {
        let step = |step: &str| format!("{}{step}\n", if step.contains(':') { "" } else { "t0: " });
        let steps: String = steps.split(';').map(step).collect();
        let declarations = declarations.replace(';', "\n");
        self.write(name, &format!("ctxcheck 1\n{declarations}\n{steps}"));
    }

    /// What stderr says when the command exits 2.
    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(2), "{}", text(&output.stdout));
        text(&output.stderr)
    }
}

fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().unwrap()
}

/// Each finding's kind and operation, but for the notes of steps that were skipped.
fn signatures(report: &Value) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let signature = |it: &Value| format!("{} at {}", word(&it["kind"]), word(&it["operation"]));
    let is_about_the_subject = |it: &&Value| it["kind"] != "incomplete";
    findings(report)
        .iter()
        .filter(is_about_the_subject)
        .map(signature)
        .collect()
}

fn steps(finding: &Value) -> String {
    let lines = finding["trace"]["program"].as_str().unwrap().lines();
    Vec::from_iter(lines.filter(|line| line.contains(": "))).join("; ")
}

#[track_caller]
fn detail<'a>(of: &'a Value, label: &str) -> &'a str {
    let mut details = of["details"].as_array().unwrap().iter();
    let found = details.find(|detail| detail["label"] == label);
    found.unwrap_or_else(|| panic!("no `{label}` in {of:#}"))["text"]
        .as_str()
        .unwrap()
}

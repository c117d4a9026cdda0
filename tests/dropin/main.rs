//! The drop-in libraries and `ctxcheck run`, as C programs see them. Needs `cc`.

#![cfg(all(feature = "cli", target_os = "linux", target_env = "gnu"))]

mod cases;
mod command;
mod hazards;
mod hooks;
mod interface;
mod kernels;
mod listing;
mod probes;
mod project;
mod python;
mod verdicts;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ctxcheck::dropin::DropIn;
use tempfile::TempDir;

fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dropin/programs")
}

/// One of `programs/`, linked to libcuda and to one libcudart.
struct Program(TempDir);

impl Program {
    fn build(name: &str, release: u32) -> Self {
        let program = Self(TempDir::with_prefix("a program é").unwrap());
        let libraries = DropIn::new(1).unwrap().libraries().to_owned();
        let runtime = format!("libcudart.so.{release}");
        let mut cc = Command::new("cc");
        cc.arg(programs().join(name).with_extension("c"))
            .args(["-g", "-pthread", "-ldl"])
            .arg(format!("-DRELEASE={release}"))
            .args(["libcuda.so.1", &runtime, "libctxcheck_mock.so"].map(|it| libraries.join(it)))
            .arg("-o")
            .arg(program.path());
        stdout(&cc.output().unwrap());
        program
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    /// Runs it on four mock devices, and returns what it printed.
    fn prints(&self, arguments: &[&str]) -> String {
        let mock = DropIn::new(4).unwrap();
        let printed = stdout(&mock.command(self.path()).args(arguments).output().unwrap());
        assert_eq!(mock.records().unwrap().panics.first(), None);
        printed
    }
}

/// What a command printed, which must have succeeded.
#[track_caller]
fn stdout(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// `ctxcheck run`.
fn run(options: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctxcheck"));
    command.arg("run").args(options).arg("--").arg(program);
    command.env_remove("CUDA_VISIBLE_DEVICES");
    command
}

#[track_caller]
fn assert_ends(output: &Output, code: i32, says: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    assert!(stderr.contains(says), "{stderr}");
}

//! `ctxcheck run`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{Program, assert_ends, run, stdout};

fn shell(options: &[&str], script: &str) -> Command {
    let mut command = run(options, "sh");
    command.args(["-c", script]);
    command
}

#[test]
fn a_c_program_runs_on_each_runtime() {
    for release in [12, 13] {
        let program = Program::build("runtime", release);
        let output = run(&[], program.path()).output().unwrap();
        assert_ends(&output, 0, "on 4 mock devices; 2 kernels not executed");
    }
}

#[test]
fn the_harness_passes_through_cudarc_and_the_c_interface() {
    let mut command = run(&[], env!("CARGO_BIN_EXE_ctxcheck"));
    command.args(["check", "--backend", "cuda", "--cases", "100"]);
    let printed = stdout(&command.output().unwrap());
    assert!(printed.contains("not a GPU (4 devices): 100 programs"));
}

#[test]
fn children_see_the_devices_that_were_asked_for() {
    let program = Program::build("small", 13);
    let count = |devices, script| {
        let mut command = shell(&["--devices", devices], script);
        stdout(&command.arg(program.path()).output().unwrap())
    };
    assert_eq!(count("8", r#""$0" count; "$0" count"#), "0 8\n0 8\n");
    assert_eq!(
        count("8", r#"CUDA_VISIBLE_DEVICES=6,2 "$0" count"#),
        "0 2\n"
    );
    assert_eq!(count("8", r#"LD_LIBRARY_PATH= "$0" count"#), "0 8\n");
    assert_eq!(count("0", r#""$0" count"#), "100 0\n");
}

#[test]
fn a_command_that_never_calls_cuda_is_no_pass() {
    let program = Program::build("small", 13);
    let output = run(&[], program.path()).output().unwrap();
    assert_ends(&output, 2, "never called CUDA");
    let output = run(&["--allow-unused"], program.path()).output().unwrap();
    assert_ends(&output, 0, "0 calls");
}

#[test]
fn a_command_whose_calls_all_fail_is_no_pass_unless_that_was_asked_for() {
    let program = Program::build("small", 13);
    for (options, scene, code, says) in [
        (&[][..], "skip", 2, "no CUDA call succeeded"),
        (&[], "unmodelled", 2, "no CUDA call succeeded"),
        (&["--allow-unused"], "skip", 0, "2 calls"),
        (&["--devices", "0"], "skip", 0, "2 calls"),
        (&["--fail", "cuInit@1"], "skip", 0, "2 calls"),
    ] {
        let mut command = run(options, program.path());
        command.arg(scene).env("CUDA_VISIBLE_DEVICES", "");
        assert_ends(&command.output().unwrap(), code, says);
    }
}

#[test]
fn a_static_runtime_is_named() {
    let program = Program::build("small", 13);
    let output = run(&[], program.path()).arg("static").output().unwrap();
    assert_ends(&output, 2, "statically linked");
    assert_ends(&output, 2, &format!("  {}\n", program.path().display()));
}

#[test]
fn a_call_that_is_not_modelled_is_named_even_after_a_crash() {
    let program = Program::build("small", 13);
    let output = run(&[], program.path()).arg("crash").output().unwrap();
    assert_ends(&output, 128 + libc::SIGABRT, "cuArrayCreate 1");
}

#[test]
fn the_command_keeps_its_streams_and_its_exit_code() {
    let mut command = shell(&[], "cat; exit 7");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in\xff").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"in\xff");
    assert_ends(&output, 7, "exited with 7");
}

#[test]
fn bad_arguments_are_refused() {
    let output = run(&[], "no-such-command").output().unwrap();
    assert_ends(&output, 2, "cannot run `no-such-command`");
    let output = run(&["--devices", "65"], "true").output().unwrap();
    assert_ends(&output, 2, "0..=64");
}

#[test]
fn a_cache_that_cannot_be_preloaded_from_is_passed_over() {
    let (program, home) = (Program::build("small", 13), tempfile::tempdir().unwrap());
    let mut command = run(&[], program.path());
    command.env("XDG_CACHE_HOME", home.path().join("two words"));
    let output = command.env("HOME", home.path()).arg("count").output();
    assert_eq!(stdout(&output.unwrap()), "0 4\n");
    assert!(home.path().join(".cache/ctxcheck").is_dir());
}

/// Starts a script that prints one line when it is ready, then signals `ctxcheck` alone.
fn signalled(script: &str, signal: i32) -> (Child, BufReader<ChildStdout>) {
    let mut command = shell(&[], script);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap());
    printed.read_line(&mut String::new()).unwrap();
    // SAFETY: the child is not yet reaped, so the id is its.
    unsafe { libc::kill(child.id() as i32, signal) };
    (child, printed)
}

/// Ends by itself after a while, so that a lost signal fails a test and does not hang it.
const WAIT: &str = "echo ready; for i in $(seq 200); do sleep 0.05; done; echo outlived";

#[test]
fn signals_reach_the_command() {
    let (child, _printed) = signalled(&format!("trap 'exit 5' TERM; {WAIT}"), libc::SIGTERM);
    assert_ends(&child.wait_with_output().unwrap(), 5, "exited with 5");
}

#[test]
fn killing_the_run_kills_the_command() {
    let (mut child, mut printed) = signalled(WAIT, libc::SIGKILL);
    child.wait().unwrap();
    let mut rest = String::new();
    printed.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "");
}

#[test]
fn ctrl_c_stops_a_report_that_cannot_be_finished() {
    // Nobody reads stderr, which the command fills.
    let mut command = shell(&[], "head -c 65536 /dev/zero >&2; echo ready");
    // SAFETY: the closure makes one system call. A background job inherits an ignored SIGINT.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let status = (0..100).find_map(|_| {
        // SAFETY: the child is not yet reaped, so the id is its.
        unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
        std::thread::sleep(std::time::Duration::from_millis(100));
        child.try_wait().unwrap()
    });
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(status.and_then(|it| it.signal()), Some(libc::SIGINT));
}

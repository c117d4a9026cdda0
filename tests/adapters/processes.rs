//! Subjects that crash, hang, print, spawn, or are not there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::{PYTHON, Toy, detail, findings, signatures, steps, text};

/// Notes the ids of the adapter process, of each case's and of one that the library starts.
const SPAWNS: &str = "
import subprocess, time
note_pid(os.getpid())
note_pid(subprocess.Popen(['sleep', '600']).pid)
";

fn pids(toy: &Toy) -> Vec<String> {
    let pids = fs::read_to_string(toy.path("pids")).unwrap_or_default();
    pids.lines().map(Into::into).collect()
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "{what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn assert_all_ended(toy: &Toy) {
    let runs = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    assert!(pids(toy).len() >= 2);
    eventually("a process is left", || !pids(toy).iter().any(runs));
}

#[test]
fn a_crash_is_a_finding_that_shrinks() {
    let toy = Toy::with(
        "
def work():
    if current_stream():
        print('last words')
        ctypes.string_at(0)
    fill(None)",
    );
    let report = toy.check("--cases 40 --fail-fast");
    assert_eq!(signatures(&report), ["subject-crashed at work"]);
    let finding = &findings(&report)[0];
    assert_eq!(steps(finding), "t0: use a; t0: work");
    assert!(finding["message"].as_str().unwrap().ends_with("SIGSEGV"));
    assert!(
        detail(finding, "printed").contains("in work"),
        "{finding:#}"
    );
    assert!(toy.path(detail(finding, "script")).is_file());
}

#[test]
fn a_hang_is_a_finding_that_shrinks_and_leaves_no_process() {
    let hangs = "def init(device):\n    note_pid(os.getpid())\n    time.sleep(600)";
    let toy = Toy::with(&format!("{SPAWNS}{hangs}"));
    let report = toy.check("--cases 20 --fail-fast --timeout 3");
    assert_eq!(signatures(&report), ["subject-hung at init"]);
    assert_eq!(steps(&findings(&report)[0]), "t0: init gpu0");
    assert_all_ended(&toy);
}

#[test]
fn a_signal_leaves_no_process() {
    let hangs = "def init(device):\n    note_pid(os.getpid())\n    time.sleep(600)";
    let hangs = format!("{SPAWNS}{hangs}");
    let unforked = "FORK = False\nimport subprocess, time
def init(device):
    for pid in (os.getpid(), os.getpid(), subprocess.Popen(['sleep', '600']).pid):
        note_pid(pid)
    time.sleep(600)";
    let cases = [
        (libc::SIGINT, &*hangs),
        (libc::SIGKILL, &*hangs),
        (libc::SIGKILL, unforked),
    ];
    for (signal, changes) in cases {
        let toy = Toy::with(changes);
        let mut command =
            toy.command("check toy.py --jobs 1 --preemptions 0 --timeout 600 --python");
        command.arg(&*PYTHON).env("TMPDIR", toy.path(""));
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("no case hangs", || pids(&toy).len() == 3);
        // SAFETY: the child is not yet reaped, so the id is its.
        unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        assert_ne!(child.wait().unwrap().code(), Some(0));
        assert_all_ended(&toy);
    }
}

#[test]
fn printing_and_reading_cannot_break_the_protocol() {
    let toy = Toy::with(
        r#"
import sys
def init(device=0):
    for descriptor in (1, 2):
        os.write(descriptor, b'{"outcome": "failed"}\n\xff' * 10_000)
    assert sys.stdin.read() == ""
init()"#,
    );
    let report = toy.check("--cases 10");
    assert_eq!(report["verdict"], "passed", "{report:#}");
    assert!(report["counts"]["steps"]["init"].as_u64() > Some(0));
}

#[test]
fn each_case_has_a_fresh_process_even_if_importing_starts_the_driver() {
    for import in ["", "primary(0)"] {
        let once =
            "calls = []\ndef init(device):\n    assert not calls\n    calls.append(primary(0))";
        let toy = Toy::with(&format!("{import}\n{once}"));
        toy.write_program("1.ctx", "", "init gpu0");
        toy.write_program("2.ctx", "", "init gpu0");
        assert_eq!(toy.report("replay . --subject toy.py")["verdict"], "passed");
    }
}

#[test]
fn a_missing_library_or_python_says_what_to_try() {
    let toy = Toy::with("import no_such_library");
    let refusal = toy.refusal("check toy.py");
    assert!(refusal.contains("pip install no_such_library"), "{refusal}");
    assert!(toy.refusal("check gone.py").contains("no adapter file"));
    assert!(toy.refusal("check cupi").contains("did you mean `cupy`"));
    let output = toy.command("check cupy --python ./gone").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("--python"));
}

#[test]
fn a_call_that_the_mock_lacks_is_no_finding() {
    let toy = Toy::with(
        "def init(device):\n    primary(0)\n    ok(driver.cuGraphicsUnregisterResource(None))",
    );
    toy.write_program("1.ctx", "", "init gpu0");
    let refusal = toy.refusal("replay 1.ctx --subject toy.py");
    assert!(
        refusal.contains("does not model cuGraphicsUnregisterResource"),
        "{refusal}"
    );
}

#[test]
fn what_the_mock_lacks_is_told_by_its_records_and_not_by_the_error_text() {
    let toy = Toy::with(
        "
def init(device):
    primary(0)
    if device != 1 and driver.cuGraphicsUnregisterResource(None) and device == 2:
        raise RuntimeError('no luck')
    if device == 1:
        raise RuntimeError('801: not supported')",
    );
    toy.write_program("1.ctx", "", "init gpu0; init gpu1");
    let report = toy.report("replay 1.ctx --subject toy.py");
    assert_eq!(signatures(&report), ["unexpected-error at init"]);
    toy.write_program("2.ctx", "", "init gpu0; init gpu2");
    let refusal = toy.refusal("replay 2.ctx --subject toy.py");
    assert!(
        refusal.contains("does not model") && refusal.contains("no luck"),
        "{refusal}"
    );
}

#[test]
fn a_program_cannot_choose_the_adapter_file() {
    let toy = Toy::with("note_pid(os.getpid())");
    for name in ["toy.py", "./toy.py", "TOY.PY", "/bin/true"] {
        toy.write_program("1.ctx", &format!("subject {name}"), "use gpu0");
        assert!(toy.refusal("replay 1.ctx").contains("--subject"));
    }
    assert_eq!(pids(&toy), [""; 0]);
}

#[test]
fn any_program_can_be_an_adapter_process() {
    let toy = Toy::with("");
    toy.write(
        "adapter",
        r#"#!/bin/sh
echo '{"protocol":1,"library":"sh","mock":true,"abilities":["use device"]}' >&0
while read -r request; do
    case $request in *finish*) exit ;; esac
    echo '{"outcome":"done","driver":{"stack":[],"whole":true,"contexts":[]}}' >&0
done"#,
    );
    fs::set_permissions(toy.path("adapter"), fs::Permissions::from_mode(0o755)).unwrap();
    toy.write_program("1.ctx", "", "use gpu0");
    let report = toy.report("replay 1.ctx --subject ./adapter");
    assert_eq!(signatures(&report), ["wrong-context at use device"]);
}

#[test]
fn on_a_driver_with_one_device_larger_programs_are_skipped_and_counted() {
    let toy = Toy::with("");
    toy.write_program("1.ctx", "", "use gpu0");
    toy.write_program("2.ctx", "", "use gpu1");
    let mut command = toy.command("run --devices 1 --");
    command.args([
        env!("CARGO_BIN_EXE_ctxcheck"),
        "replay",
        ".",
        "--backend",
        "cuda",
    ]);
    let output = command
        .args(["--subject", "toy.py", "--python", &PYTHON])
        .output()
        .unwrap();
    let report = text(&output.stdout);
    assert!(output.status.success(), "{report}{}", text(&output.stderr));
    assert!(
        report.contains("1 program, for want of more devices"),
        "{report}"
    );
    assert!(report.contains("mock"), "{report}");
}

#[test]
fn the_view_for_real_gpus_has_the_top_at_once_and_the_rest_at_exit() {
    let toy = Toy::with(
        "
from ctxcheck_host import witness
witness.ON_MOCK = False
def init(device):
    ok(driver.cuCtxPushCurrent_v2(primary(device)))",
    );
    toy.write_program(
        "1.ctx",
        "stream a on gpu0; foreign context f on gpu0",
        "foreign set f; with a; work; end",
    );
    toy.write_program("2.ctx", "", "use gpu1; init gpu0");
    toy.write_program("3.ctx", "", "use gpu0; init gpu0");
    let mut command = toy.command("run --allow-unused --");
    command.args([
        env!("CARGO_BIN_EXE_ctxcheck"),
        "replay",
        ".",
        "--backend",
        "cuda",
    ]);
    command.args([
        "--format",
        "json",
        "--subject",
        "toy.py",
        "--python",
        &PYTHON,
    ]);
    let report = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    assert_eq!(
        signatures(&report),
        ["context-changed at init", "context-changed at exit"]
    );
}

#[test]
fn a_thread_whose_foreign_push_was_lost_can_still_exit() {
    let empties = "
def init(device):
    while top():
        ok(driver.cuCtxPopCurrent_v2(None))
    use_device(device)";
    let toy = Toy::with(empties);
    let steps = "with gpu0; foreign push gpu0; foreign push gpu0; init gpu0; exit";
    toy.write_program("1.ctx", "", steps);
    assert_eq!(
        toy.report("replay 1.ctx --subject toy.py")["counts"]["steps"]["init"],
        1
    );
}

#[test]
fn a_search_that_is_killed_has_saved_its_failure() {
    for file in ["wrong-context-unshrunk.ctx", "wrong-context.ctx"] {
        // The search stands still as soon as the file is there.
        let toy = Toy::with(&format!(
            "import os, time\n\
             def use_device(device):\n    \
                 while os.path.exists('ctxcheck-failures/{file}') and not os.path.exists('go'):\n        \
                     time.sleep(0.01)"
        ));
        let mut search = toy.command("check toy.py --jobs 1 --cases 100000 --timeout 600");
        let mut search = search.args(["--python", &PYTHON]).spawn().unwrap();
        let saved = toy.path("ctxcheck-failures").join(file);
        while !saved.exists() {
            assert_eq!(search.try_wait().unwrap(), None, "{file} was never saved");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        search.kill().and_then(|()| search.wait()).unwrap();
        toy.write("go", "");
        let report = toy.report("replay ctxcheck-failures --subject toy.py");
        assert_eq!(report["verdict"], "failed");
    }
}

#[test]
fn a_scope_that_takes_a_green_context_for_its_primary_one_is_found() {
    let toy = Toy::with(
        "
leave = Scope.__exit__
def __exit__(self, *why):
    leave(self, *why)
    owner, green = ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuStreamGetCtx_v2(None, ctypes.byref(owner), ctypes.byref(green))
    if green:
        ok(driver.cuCtxSetCurrent(owner))
Scope.__exit__ = __exit__",
    );
    let report = toy.report("check toy.py --no-faults --fail-fast");
    let finding = &report["findings"][0];
    assert_eq!(finding["kind"], "context-not-restored");
    assert!(finding.to_string().contains(" green"), "{finding}");
}

//! A project's settings, and the suppressions that they name.

use std::fs;
use std::process::Output;

use tempfile::TempDir;

use super::{assert_ends, run};

/// It leaks an allocation.
const LEAKS: &str = "
import ctypes
cuda = ctypes.CDLL('libcuda.so.1')
cuda.cuInit(0)
context = ctypes.c_void_p()
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8))";

/// Runs in a folder below the files.
fn with_files(files: &[(&str, &str)], flags: &[&str]) -> Output {
    let project = TempDir::new().unwrap();
    fs::create_dir_all(project.path().join("tests/unit")).unwrap();
    for (name, text) in files {
        fs::write(project.path().join(name), text).unwrap();
    }
    let mut command = run(flags, "python3");
    command
        .args(["-c", LEAKS])
        .current_dir(project.path().join("tests/unit"));
    command.output().unwrap()
}

#[test]
fn settings_hold_from_either_file_and_flags_win() {
    let keys = "devices = 2\nexecute = true\ndeny = ['leak']\n";
    let pyproject = format!("[project]\nname = 'x'\n[tool.ctxcheck]\n{keys}");
    let windows = format!("\u{feff}{}", keys.replace('\n', "\r\n"));
    let moved = format!("[tool.ctxcheck]\n{keys}");
    for file in [
        ("pyproject.toml", &*pyproject),
        ("ctxcheck.toml", &windows),
        ("ctxcheck.toml", &moved),
    ] {
        assert_ends(
            &with_files(&[file], &[]),
            1,
            "2 mock devices; 0 kernels run on the CPU",
        );
    }
    let flags = ["--devices=3", "--no-execute", "--allow=leak"];
    let output = with_files(&[("ctxcheck.toml", keys)], &flags);
    assert_ends(&output, 0, "3 mock devices; 0 kernels not executed");
    assert_ends(&output, 0, "ctxcheck.toml");
}

#[test]
fn the_nearest_settings_count_within_a_repository() {
    let outer = ("ctxcheck.toml", "devices = 2");
    let unrelated = ("tests/pyproject.toml", "not even = [toml");
    assert_ends(&with_files(&[outer, unrelated], &[]), 0, "2 mock devices");
    assert_ends(
        &with_files(&[outer, ("tests/ctxcheck.toml", "")], &[]),
        0,
        "4 mock devices",
    );
    assert_ends(
        &with_files(&[outer, ("tests/.git", "")], &[]),
        0,
        "4 mock devices",
    );
}

#[test]
fn a_wrong_setting_is_refused_with_its_cause() {
    for (text, cause) in [
        (
            "devcies = 2",
            "`devcies` is not a setting; did you mean `devices`?",
        ),
        ("deny = 'laek'", "did you mean `leak`?"),
        ("devices = 65", "at most 64"),
        ("execute = 'yes'", "`execute`: invalid type"),
        ("kernel_timeout = -1", "not negative"),
        ("allow = 'leak'\ndeny = 'leak'", "in both"),
        ("devices =", "line 1"),
        ("suppressions = 'gone.txt'", "cannot read"),
    ] {
        assert_ends(&with_files(&[("ctxcheck.toml", text)], &[]), 2, cause);
    }
    let both = [("ctxcheck.toml", ""), ("pyproject.toml", "[tool.ctxcheck]")];
    assert_ends(&with_files(&both, &[]), 2, "keep one");
    let under = |heading| with_files(&[("pyproject.toml", &format!("[{heading}]"))], &[]);
    for heading in [
        "tool.ctxchek",
        "tool.ctx-check",
        "tools.ctxcheck",
        "ctxcheck",
    ] {
        assert_ends(&under(heading), 2, "did you mean `[tool.ctxcheck]`?");
    }
    assert_ends(&under("tool.cppcheck"), 0, "4 mock devices");
}

#[test]
fn a_flag_also_wins_over_a_setting_for_a_narrower_kind() {
    let project = TempDir::new().unwrap();
    let program =
        "import ctypes; c = ctypes.CDLL('libcuda.so.1'); c.cuInit(0); c.cuCtxSynchronize()";
    for (key, flag, code) in [("allow", "--deny", 1), ("deny", "--allow", 0)] {
        let settings = format!("{key} = 'no-context'");
        fs::write(project.path().join("ctxcheck.toml"), settings).unwrap();
        let mut command = run(&[flag, "driver-error"], "python3");
        command.args(["-c", program]).current_dir(&project);
        assert_ends(&command.output().unwrap(), code, "[no-context]");
    }
}

#[test]
fn a_suppression_works_as_people_type_it_or_says_why_not() {
    let with_rule = |rule| {
        let settings = (
            "ctxcheck.toml",
            "deny = 'leak'\nsuppressions = 'tests/known.txt'",
        );
        with_files(&[settings, ("tests/known.txt", rule)], &[])
    };
    for rule in [
        "leak call=cuMemAlloc_v2",
        "leak, call=cuMemAlloc, subject=python*",
        "leak call=cuMemAlloc,subject=python*",
        "leak call='cuMemAlloc'; subject=python*;",
    ] {
        assert_ends(&with_rule(rule), 0, "1 by ");
    }
    let warning = "can never match: no call is named `cumemaloc`; did you mean `cumemalloc`?";
    assert_ends(&with_rule("leak call=cuMemAloc"), 1, warning);
}

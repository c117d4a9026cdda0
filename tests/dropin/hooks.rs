//! How the hook gets into Python, and stays out. Needs `python3`; its `torch` is a fake.

use std::fs;
use std::process::Output;

use tempfile::TempDir;

use super::{assert_ends, run, stdout};

const TOO_OLD: &str = "the operators of PyTorch 1.9.1: ctxcheck needs 2.9 or later";

/// A folder for `PYTHONPATH`.
fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn fake_torch(version: &str, cuda: &str) -> TempDir {
    let text = format!("_C, __version__ = None, '{version}'\nclass version: cuda = {cuda}");
    folder(&[("torch.py", &text)])
}

fn python(options: &[&str], path: Option<&TempDir>, script: &str) -> Output {
    let mut command = run(&[options, &["--allow-unused"]].concat(), "python3");
    command.args(["-B", "-c", script]).env_remove("PYTHONPATH");
    command.envs(path.map(|it| ("PYTHONPATH", it.path())));
    command.output().unwrap()
}

#[track_caller]
fn assert_unhooked(output: &Output) {
    assert_ends(output, 0, "ok: ");
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(!report.contains("not checked"), "{report}");
}

#[test]
fn the_users_own_sitecustomize_runs_once_beside_the_hook() {
    let path = fake_torch("1.9.1", "'11.1'");
    let own = path.path().join("sitecustomize.py");
    fs::write(own, "print('started'); OWNER = 'user'").unwrap();
    let script = "import sitecustomize, torch; print(sitecustomize.OWNER)";
    let output = python(&[], Some(&path), script);
    assert_eq!(stdout(&output), "started\nuser\n");
    assert_ends(&output, 0, TOO_OLD);
}

#[test]
fn a_program_without_pytorch_and_its_children_see_no_difference() {
    let script = r#"
look = "import os, sys; print(sys.path, sorted(sys.modules), os.getenv('PYTHONPATH'), flush=True)"
exec(look)
import subprocess
for own in ({}, {"PYTHONPATH": "/one:/other"}):
    subprocess.run([sys.executable, "-c", look], env={**os.environ, **own}, check=True)"#;
    for path in [None, Some(&folder(&[]))] {
        let [hooked, plain] = [&[][..], &["--no-hooks"]].map(|it| python(it, path, script));
        assert_eq!(stdout(&hooked), stdout(&plain));
        assert!(stdout(&hooked).ends_with("] /one:/other\n"));
        assert_eq!(hooked.stderr, plain.stderr);
    }
}

#[test]
fn a_child_with_a_pythonpath_of_its_own_is_hooked() {
    let torch = fake_torch("1.9.1", "'11.1'");
    let script = format!(
        "import os, subprocess, sys
os.environ['PYTHONPATH'] = {:?}
subprocess.run([sys.executable, '-B', '-c', 'import torch'], check=True)",
        torch.path()
    );
    assert_ends(&python(&[], None, &script), 0, TOO_OLD);
}

#[test]
fn a_pytorch_that_cannot_be_served_is_imported_and_named() {
    for (version, cuda, cause) in [
        ("1.9.1", "'11.1'", "ctxcheck needs 2.9 or later"),
        ("2.8.0+cu128", "'12.8'", "ctxcheck needs 2.9 or later"),
        ("2.11.0+cpu", "None", "it was built without CUDA"),
        ("2.10.0a0", "'13.0'", "the hook failed with ModuleNotFound"),
    ] {
        let output = python(&[], Some(&fake_torch(version, cuda)), "import torch");
        let line = format!("not checked  the operators of PyTorch {version}: {cause}");
        assert_ends(&output, 0, &line);
    }
}

#[test]
fn no_hooks_leaves_pytorch_alone() {
    let torch = fake_torch("1.9.1", "'11.1'");
    assert_unhooked(&python(&["--no-hooks"], Some(&torch), "import torch"));
}

#[test]
fn a_child_that_has_left_the_mock_can_import_pytorch() {
    let torch = fake_torch("1.9.1", "'11.1'");
    // The shell has the hook on its PYTHONPATH by then.
    let mut command = run(&["--allow-unused"], "sh");
    command.args([
        "-c",
        "LD_PRELOAD= LD_LIBRARY_PATH= python3 -Bc 'import torch'",
    ]);
    let output = command.env("PYTHONPATH", torch.path()).output().unwrap();
    assert_ends(&output, 0, "python3` was started without the variables");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("PyTorch"));
}

#[test]
fn jax_on_the_cpu_is_incomplete_if_it_wanted_cuda() {
    let path = folder(&[]);
    for (name, text) in [
        ("jax/__init__.py", "class config: jax_platforms = None"),
        (
            "jax/_src/xla_bridge.py",
            "def backends(): return {'cpu': None}",
        ),
        ("jax_plugins/xla_cuda13.py", ""),
    ] {
        let file = path.path().join(name);
        fs::create_dir_all(file.parent().unwrap())
            .and_then(|()| fs::write(file, text))
            .unwrap();
    }
    let after = |first: &str| {
        let script = format!("import jax._src.xla_bridge as b, jax\n{first}\nb.backends()");
        python(&[], Some(&path), &script)
    };
    assert_ends(
        &after("import jax_plugins.xla_cuda13"),
        0,
        "note[incomplete]: JAX ran on the CPU",
    );
    assert_unhooked(&after(
        "import jax_plugins.xla_cuda13; jax.config.jax_platforms = 'cpu'",
    ));
    assert_unhooked(&after(""));
}

"""`pytest --ctxcheck`, which only an installed wheel has."""

import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable], cwd=folder, check=True)
    install = ["uv", "pip", "install", "--quiet", "pytest", os.environ["CTXCHECK_WHEEL"]]
    subprocess.run([*install, "--python", folder / ".venv"], check=True)
    (folder / "package").mkdir()
    (folder / "package" / "test_cpu.py").write_text("def test_it(): pass")
    settings = "[tool.pytest.ini_options]\n[tool.ctxcheck]\ndevices = 2"
    (folder / "package" / "pyproject.toml").write_text(settings)

    def run(*arguments):
        command = [folder / ".venv/bin/pytest", "--ctxcheck", "package", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        return done.returncode, done.stderr

    return run


def test_settings_come_from_pytests_rootdir(run):
    code, report = run()
    assert code == 2 and "2 mock devices" in report and "never called CUDA" in report


def test_flags_are_passed_on(run):
    code, report = run("--ctxcheck-flags=--allow-unused --devices 3")
    assert code == 0 and "3 mock devices" in report


def test_collecting_need_not_call_cuda(run):
    assert run("--collect-only")[0] == 0

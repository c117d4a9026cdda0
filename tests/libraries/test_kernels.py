"""Runs this environment's program in kernels/ under `ctxcheck run`, and reads its reports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LIBRARY = {"light": "numba", "cupy": "cupy", "torch": "triton"}[
    os.environ["CTXCHECK_PINS"].partition("-")[0]
]
PROGRAM = Path(__file__).parent / "kernels" / f"with_{LIBRARY}.py"
CACHES = ["CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]
# The libraries do these on purpose.
IGNORED = ["driver-error", "leak", "unpopped-context"]


@pytest.fixture
def run(tmp_path):
    def run(case, flags=("--execute",), exit_code=0):
        report = tmp_path / "report.json"
        command = [os.environ["CTXCHECK"], "run", "--format=json", "--output", report, *flags]
        wheels = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib")
        environment = {
            **os.environ,
            **dict.fromkeys(CACHES, str(tmp_path / "users")),
            "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
            "LD_LIBRARY_PATH": ":".join(map(str, wheels)),
        }
        done = subprocess.run(
            [*command, "--", sys.executable, PROGRAM, case],
            env=environment,
            capture_output=True,
            text=True,
            check=False,
            timeout=600,
        )
        assert done.returncode == exit_code, done.stdout + done.stderr
        assert not (tmp_path / "users").exists()
        findings = json.loads(report.read_text())["findings"]
        return [it for it in findings if it["kind"] not in IGNORED]

    return run


def kinds(findings):
    return {it["kind"] for it in findings}


def test_values_are_right_and_disjoint_work_draws_nothing(run):
    assert run("values") == []


def test_a_missing_wait_is_a_race_also_from_the_cache(run):
    assert kinds(run("race", exit_code=1)) == {"race"}
    assert kinds(run("race", flags=[])) == {"possible-race"}


def test_memory_of_another_device_is_an_illegal_address(run):
    (finding,) = run("wrong_device", exit_code=1)
    assert finding["kind"] == "illegal-address"
    assert "from gpu1 without peer access" in finding["message"]
    assert LIBRARY != "triton" or "with_triton.py:" in finding["details"][1]["text"]

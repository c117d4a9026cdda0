"""Builds kernels/with_thrust.cu with the nvcc of NVIDIA's wheels, and executes it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "kernels" / "with_thrust.cu"


@pytest.fixture(scope="module", params=[[], ["-arch=sm_90"]], ids=["default", "sm_90"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvcc")
    (toolkit,) = Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13")
    (folder / "libcudart.so").symlink_to(toolkit / "lib" / "libcudart.so.13")
    flags = ["-g", "-lineinfo", "-cudart", "shared", "-L", folder, "-L", toolkit / "lib"]
    flags += request.param
    subprocess.run([toolkit / "bin" / "nvcc", *flags, SOURCE, "-o", folder / "thrust"], check=True)

    def run(case, exit_code):
        command = [os.environ["CTXCHECK"], "run", "--execute", "--format=json", "--"]
        done = subprocess.run([*command, folder / "thrust", case], capture_output=True, check=False)
        assert done.returncode == exit_code, done.stderr
        return [it for it in json.loads(done.stderr)["findings"] if it["kind"] != "leak"]

    return run


def line(comment):
    lines = SOURCE.read_text().splitlines()
    (number,) = (index + 1 for index, it in enumerate(lines) if it.endswith(f"// {comment}"))
    return f"with_thrust.cu:{number}"


def test_sort_scan_and_copy_if(run):
    assert run("values", 0) == []


def test_fills_on_two_streams_race(run):
    (finding,) = run("race", 1)
    said = {it["label"]: it["text"] for it in finding["details"]}
    assert finding["kind"] == "race"
    assert said["first"].endswith(line("fill") + ")")
    assert said["second"].endswith(line("fill") + ")")
    assert "<...>" in finding["message"]
    assert len(finding["message"]) < 250


def test_an_overrun_has_its_thread_and_lines(run):
    (finding,) = run("overrun", 1)
    assert "writes 4 bytes at offset 128 of device allocation 1" in finding["message"]
    said = json.dumps(finding["details"])
    assert all(it in said for it in ("31, 0, 0", line("overrun"), line("launch")))

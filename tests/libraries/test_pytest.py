"""The pytest plugin. Each test runs a small suite under `ctxcheck run`, which needs only ctypes."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

PRELUDE = """
import ctypes
import pytest

cuda = ctypes.CDLL("libcuda.so.1")

def made(call, *arguments):
    handle = ctypes.c_void_p()
    assert call(ctypes.byref(handle), *arguments) == 0
    return handle

@pytest.fixture(autouse=True)
def context():
    cuda.cuInit(0)
    cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0))

def fill_twice(waits=False):
    memory = made(cuda.cuMemAlloc_v2, ctypes.c_size_t(8))
    for _ in range(2):
        assert cuda.cuMemsetD8Async(memory, 1, ctypes.c_size_t(8), made(cuda.cuStreamCreate, 1)) == 0
        if waits:
            assert cuda.cuCtxSynchronize() == 0

def launch(body, name="k"):
    ptx = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.entry %s() { %s; ret; }" % (name, body)
    kernel = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, ptx.encode()), name.encode())
    launched = cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    return launched or cuda.cuCtxSynchronize()
"""


@pytest.fixture
def run(tmp_path):
    def run(suite, flags=(), arguments=()):
        """Gives the exit code, each test's outcome and message, and ctxcheck's report."""
        (tmp_path / "test_it.py").write_text(PRELUDE + suite)
        ours = [os.environ["CTXCHECK"], "run", "--format=json", "--output=report.json", *flags]
        theirs = [sys.executable, "-m", "pytest", "--junitxml=junit.xml", "--strict-markers"]
        command = [*ours, "--", *theirs, "-Werror", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        print(done.stdout, done.stderr)
        tests = {}
        for case in ET.parse(tmp_path / "junit.xml").iter("testcase"):
            outcomes = [(it.tag, it.text) for it in case]
            tests[case.get("name")] = outcomes[0] if outcomes else ("passed", "")
        return done.returncode, tests, json.loads((tmp_path / "report.json").read_text())

    return run


def outcomes(tests):
    return {name.removeprefix("test_"): outcome for name, (outcome, _) in tests.items()}


RACES = """
def test_before(): fill_twice(waits=True)
@pytest.mark.parametrize("word", ["é (call)", "-x"])
def test_races(word): fill_twice()
def test_after(): fill_twice(waits=True)
@pytest.fixture
def races_at_the_end():
    yield
    fill_twice()
def test_teardown(races_at_the_end): pass
"""


@pytest.mark.parametrize("arguments", [[], ["-n2"]])
def test_a_finding_fails_the_test_that_caused_it(run, arguments):
    code, tests, _ = run(RACES, arguments=arguments)
    assert sorted(outcomes(tests).values()) == ["error", "failure", "failure", "passed", "passed"]
    assert tests["test_before"][0] == tests["test_after"][0] == "passed"
    message = tests["test_races[-x]"][1]
    assert code == 1 and message.startswith("error[race]") and "from fill_twice" in message


def test_flags_and_suppressions_hold(run, tmp_path):
    assert run(RACES, ["--allow=race"])[0] == 0
    (tmp_path / "known.txt").write_text("race test=test_races")
    code, tests, _ = run(RACES, ["--suppressions=known.txt"])
    assert code == 1 and sorted(outcomes(tests).values()) == ["error", *["passed"] * 4]


MARKED = """
pytestmark = pytest.mark.ctxcheck(deny="driver-error")
@pytest.mark.ctxcheck(allow="race")
def test_allowed(): fill_twice()
@pytest.mark.ctxcheck(suppress="race function=fill_twice")
def test_suppressed(): fill_twice()
@pytest.mark.ctxcheck(allow=["driver-error"])
def test_nearest_wins(): cuda.cuMemFree_v2(1)
"""


def test_a_marker_holds_for_its_test_alone(run):
    assert run(MARKED)[0] == 0
    more = """
def test_unmarked(): fill_twice()
def test_denied(): cuda.cuMemFree_v2(1)
@pytest.mark.ctxcheck(allow="rcae")
def test_misspelt(): pass
@pytest.mark.ctxcheck(deny="leak")
def test_of_the_run(): pass
@pytest.mark.ctxcheck(allow="race", deny="race")
def test_both(): pass
@pytest.mark.ctxcheck(suppress="race call=cuMemsett")
def test_never_matches(): pass
@pytest.mark.ctxcheck(suppress="race")
class TestSuppressed:
    @pytest.mark.ctxcheck(deny="race")
    def test_nearer(self): fill_twice()
"""
    _, tests, report = run(MARKED + more)
    failed = {name for name, outcome in outcomes(tests).items() if outcome != "passed"}
    wrong = {"misspelt", "of_the_run", "both", "never_matches"}
    assert failed == {"unmarked", "denied", "nearer", *wrong}
    assert all("the ctxcheck marker is wrong" in tests[f"test_{it}"][1] for it in wrong)
    assert "1 by the marker of test_it.py::test_suppressed" in str(report["details"])
    assert "did you mean `race`?" in tests["test_misspelt"][1]
    errors = [it["tests"] for it in report["findings"] if it["severity"] == "error"]
    assert errors == [
        ["test_it.py::TestSuppressed::test_nearer", "test_it.py::test_unmarked"],
        ["test_it.py::test_denied"],
    ]


def test_a_test_may_mock_what_the_plugin_uses(run):
    suite = """
import os
from unittest import mock
@pytest.fixture
def mocked():
    with mock.patch("subprocess.run"), mock.patch("subprocess.Popen"), mock.patch("builtins.open"):
        yield
def test_mocks(mocked): fill_twice()
@mock.patch.dict(os.environ, clear=True)
def test_clears(): fill_twice()
"""
    _, tests, _ = run(suite)
    assert [message[:11] for _, message in tests.values()] == ["error[race]"] * 2


def test_a_race_fails_its_test_each_time(run):
    _, tests, _ = run("def test_races(): fill_twice()", arguments=["--reruns=1"])
    assert outcomes(tests) == {"races": "failure"}


def test_a_suite_whose_gpu_tests_all_skip_is_incomplete(run):
    suite = """
cuda.cuInit(0)
@pytest.mark.skip
def test_needs_eight(): pass
"""
    _, _, report = run(suite)
    assert [it["message"] for it in report["findings"]] == ["no test used a GPU"]


LACKING = """
def test_texture(): made(cuda.cuTexObjectCreate, None, None, None)
TEXTURE = ".reg .b32 r; .reg .b64 t; txq.width.b32 r, [t]"
def test_kernel(): assert launch(TEXTURE) == 0
def test_fine(): fill_twice(waits=True)
"""


def test_a_test_that_needs_what_the_mock_lacks_can_be_skipped(run):
    code, tests, _ = run(LACKING, ["--execute"])
    assert code == 1 and outcomes(tests) == {
        "texture": "failure",
        "kernel": "failure",
        "fine": "passed",
    }

    code, tests, report = run(LACKING, ["--execute", "--skip-unsupported"], ["-n2"])
    assert code == 0 and outcomes(tests) == {
        "texture": "skipped",
        "kernel": "skipped",
        "fine": "passed",
    }
    assert "does not model cuTexObjectCreate" in tests["test_texture"][1]
    assert report["counts"]["tests"] == {"skipped": 2}
    assert "incomplete" in {it["kind"] for it in report["findings"]}


def test_only_a_failure_that_the_mock_caused_is_skipped(run):
    suite = """
def texture(): return cuda.cuTexObjectCreate(ctypes.byref(ctypes.c_void_p()), None, None, None)
def test_wrong(): assert False
def test_falls_back(): texture(); assert 1 + 1 == 3
def test_static(): assert cuda.cuGetExportTable(ctypes.byref(ctypes.c_void_p()), bytes(16)) == 0
def test_static_again(): raise RuntimeError("CUDA error: operation not supported")
def test_own_error(): raise ValueError("int4 is not supported")
@pytest.fixture(scope="module")
def shared():
    if texture(): raise RuntimeError("no texture")
def test_first(shared): pass
def test_second(shared): pass
"""
    _, tests, _ = run(suite, ["--skip-unsupported"])
    failed = {name for name, outcome in outcomes(tests).items() if outcome != "skipped"}
    assert failed == {"wrong", "falls_back", "own_error"}


def test_a_skip_excuses_no_other_kernel(run):
    suite = LACKING + 'def test_ignores(): launch(TEXTURE, "kernel")'
    code, _, report = run(suite, ["--execute", "--skip-unsupported"])
    assert code == 2 and report["unchecked"].splitlines()[1].startswith("kernel: ")


def test_a_sticky_error_ends_with_its_test(run):
    suite = """
def test_traps(): assert launch("trap") == cuda.cuCtxSynchronize() == 719
def test_next(): fill_twice(waits=True); assert launch("bar.sync 0") == 0
"""
    code, _, report = run(suite, ["--execute"])
    (line,) = (it["text"] for it in report["details"] if it["label"] == "sticky error")
    assert code == 0 and line.startswith("test_it.py::test_traps: ")

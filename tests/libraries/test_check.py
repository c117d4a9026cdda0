"""`ctxcheck check` and `replay` on the pinned release that this Python has. Not run on the mock."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CTXCHECK = os.environ["CTXCHECK"]
PINS = os.environ["CTXCHECK_PINS"]
BUGS = Path(__file__).parents[2] / "docs" / "faults"

# For each file of pins and each subject: the programs in docs/faults that fail. The others pass.
FAILING = {
    ("light", "numba"): (
        "failed-select-binds first-use-on-two-threads first-use-pops foreign-set-in-scope "
        "private-context-lost select-in-scope"
    ),
    ("light", "taichi"): (
        "init-replaces reset-on-another-thread sync-on-another-thread sync-replaces"
    ),
    ("light", "cudarc"): (
        "dead-context-current dropped-stream-race failed-start-binds failed-wait-ignored "
        "free-in-wrong-context free-without-context two-readers"
    ),
    ("numba-0.30.0", "numba"): (
        "failed-select-binds first-scope-leaks first-use-on-two-threads first-use-pops "
        "foreign-set-in-scope private-context-lost select-in-scope"
    ),
    ("numba-0.20.1", "numba"): "first-use-on-two-threads foreign-set-in-scope select-in-scope",
    ("cuda-core-1.2.0", "cuda-core"): (
        "event-outlives-context stream-on-current-device stream-without-context"
    ),
    ("light", "cuda-core"): "event-outlives-context",
    ("taichi-1.1.2", "taichi"): (
        "init-leaves-private-context init-replaces reset-on-another-thread "
        "sync-on-another-thread sync-replaces"
    ),
    ("cupy-12.3.0", "cupy"): (
        "drop-starts-gpu0 failed-scope-stays pool-across-contexts scope-ends-on-other-device "
        "scope-starts-gpu0 use-lost used-stream-destroyed"
    ),
    ("cupy-14.3.0", "cupy"): (
        "drop-starts-gpu0 failed-scope-stays pool-across-contexts scope-starts-gpu0"
    ),
    ("torch-2.11.0", "torch"): (
        "default-stream-starts-gpu0 event-in-private-context failed-call-aborts "
        "failed-scope-keeps-device failed-start-crashes noted-device private-context-lost "
        "re-entered-device re-entered-stream reused-device-scope stream-scope-starts-gpu0"
    ),
}

# The programs in which a release makes too few calls for the fault to strike.
INCOMPLETE = {("numba-0.20.1", "numba"): "failed-select-binds"}

# What a search must find, with no program to start from.
FOUND = {
    ("light", "taichi"): ("context-changed", "init", ["foreign set", "init"]),
    ("taichi-1.1.2", "taichi"): ("context-changed", "init", ["init"]),
    ("numba-0.30.0", "numba"): ("context-not-restored", "end device-scope", ["with", "end"]),
    ("cupy-12.3.0", "cupy"): ("stream-not-restored", "end stream-scope", ["use", "with", "end"]),
    ("torch-2.11.0", "torch"): (
        "stream-not-restored",
        "end re-entered-stream-scope",
        ["with", "with", "end", "end"],
    ),
}


def subjects(table):
    return [subject for pins, subject in table if pins == PINS]


def findings(*arguments):
    command = [CTXCHECK, *map(str, arguments), "--python", sys.executable, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return json.loads(done.stdout)["findings"]


def detail(finding, label):
    return next((it["text"] for it in finding["details"] if it["label"] == label), None)


@pytest.mark.parametrize("subject", subjects(FAILING))
def test_the_listed_programs_fail_and_no_others(subject):
    failing, incomplete = set(), set()
    for finding in findings("replay", BUGS / subject):
        programs = incomplete if finding["kind"] == "incomplete" else failing
        programs.add(Path(detail(finding, "program")).stem)
    assert failing == set(FAILING[PINS, subject].split())
    assert incomplete == set(INCOMPLETE.get((PINS, subject), "").split())


@pytest.mark.parametrize("subject", subjects(FOUND))
def test_a_search_finds_the_known_bug_and_its_script_fails(subject, tmp_path):
    kind, operation, verbs = FOUND[PINS, subject]
    # Shrinking what faults and overlaps find would take minutes, and `replay` covers those.
    found = findings("check", subject, "--no-faults", "--preemptions=0", "--save", tmp_path)
    [finding] = [it for it in found if (it["kind"], it["operation"]) == (kind, operation)]
    lines = finding["trace"]["program"].splitlines()
    steps = [line.split(": ")[1] for line in lines if ": " in line]
    assert len(steps) == len(verbs) and all(map(str.startswith, steps, verbs)), steps

    script = [CTXCHECK, "run", "--", sys.executable, detail(finding, "script")]
    wheels = ":".join(map(str, Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib")))
    env = {**os.environ, "LD_LIBRARY_PATH": wheels}
    done = subprocess.run(script, capture_output=True, text=True, check=False, env=env)
    assert "AssertionError: expected" in done.stderr, done.stderr


@pytest.mark.skipif(PINS != "light", reason="cuda.core and cudarc are pinned there")
def test_cuda_core_passes_and_strict_cudarc_does_not(tmp_path):
    assert findings("check", "cuda-core", "--cases", 50, "--save", tmp_path) == []
    found = findings("check", "cudarc", "--strict", "--save", tmp_path)
    assert ("context-changed", "drop stream") in {(it["kind"], it["operation"]) for it in found}

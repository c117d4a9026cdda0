"""Runs the programs in pytorch/ under `ctxcheck run`, and reads its reports."""

import concurrent.futures
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "pytorch"
PYTEST = ["-m", "pytest", "--quiet", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
# The whole tables take several minutes.
STEP = 1 if "CTXCHECK_ALL_SAMPLES" in os.environ else 10
both_ways = pytest.mark.parametrize("flags", [[], ["--execute"]], ids=["checking", "executing"])
as_on_the_gpu = pytest.mark.skipif(
    os.environ["CTXCHECK_PINS"] != "torch-2.11.0", reason="the GPU's answers are for 2.11"
)


def run(flags, *arguments, exit_code=0):
    with tempfile.NamedTemporaryFile() as report:
        command = [os.environ["CTXCHECK"], "run", "--format=json", "--output", report.name, *flags]
        done = subprocess.run(
            [*command, "--", sys.executable, *arguments],
            cwd=PROGRAMS,
            env={**os.environ, "OMP_NUM_THREADS": "2", "USE_HUB_KERNELS": "NO"},
            capture_output=True,
            text=True,
            check=False,
            timeout=900,
        )
        assert done.returncode == exit_code, done.stdout + done.stderr
        return json.load(report)


def details(finding):
    return {it["label"]: it["text"] for it in finding["details"]}


def line(file, comment):
    lines = (PROGRAMS / file).read_text().splitlines()
    (number,) = (index + 1 for index, it in enumerate(lines) if it.endswith(f"# {comment}"))
    return f"{file}:{number})"


@both_ways
def test_correct_programs_draw_nothing(flags):
    files = ["test_devices.py", "test_streams.py", *(["test_values.py"] if flags else [])]
    report = run(flags, *PYTEST, *files, "-k", "not buggy")
    assert report["findings"] == []
    assert "not checked" not in details(report)
    assert ("values" in details(report)) == (not flags)


# The second access of each twin, and a word of the advice.
RACES = {
    "wait_stream": ("aten::add", "wait_stream"),
    "matmul": ("aten::mm", "wait_stream"),
    "convolution": ("aten::convolution", "wait_stream"),
    "attention": ("aten::_scaled_dot_product_efficient_attention", "wait_stream"),
    "foreach": ("aten::_foreach_neg", "wait_stream"),
    "embedding": ("aten::index_select", "wait_stream"),
    "download": ("aten::copy_", "wait_stream"),
    "item": ("aten::item", "wait_stream"),
    "other_thread": ("aten::neg", "wait_stream"),
    "backward": ("aten::mul", "wait_stream"),
    "running_statistics": ("aten::add", "wait_stream"),
    "overlapping_columns": ("aten::fill_", "wait_stream"),
    "replay": ("aten::add", "wait_stream"),
    "record_stream": ("aten::fill_", "record_stream"),
    "early_operator": ("aten::remainder", "synchronize()"),
    "early_item": ("aten::item", "synchronize()"),
    "early_scalar": ("aten::mul", "synchronize()"),
    "early_numpy": (None, "synchronize()"),
    "allocator_polls": ("aten::copy_", "wait_stream"),
    "early_tolist": ("Tensor.tolist", "synchronize()"),
    "early_on_other_thread": ("aten::copy_", "synchronize()"),
    "pinned_reused": ("aten::fill_", "synchronize()"),
    "pinned_reused_by_numpy": (None, "synchronize()"),
}


@both_ways
def test_each_missing_wait_is_one_race(flags):
    findings = run(flags, *PYTEST, "test_streams.py", "-k", "buggy", exit_code=1)["findings"]
    by_name = {it["tests"][0].partition("[")[2][:-1]: it for it in findings}
    assert (list(by_name), len(findings)) == (list(RACES), len(RACES))
    for name, (operator, advice) in RACES.items():
        finding = by_name[name]
        assert (finding["kind"], finding["race"]["accesses"][1].get("operator")) == (
            "race",
            operator,
        )
        assert advice in details(finding)["mend"]
        assert ("record_stream" in details(finding)["mend"]) == (name == "record_stream")

    said = details(by_name["wait_stream"])
    assert said["first"].startswith("aten::mul_ writes float32[256, 8] on stream ")
    assert said["first"].endswith(line("test_streams.py", "first"))
    assert said["second"].startswith("aten::add reads float32[256, 8] on the legacy stream of gpu0")
    assert said["second"].endswith(line("test_streams.py", "second"))
    in_backward = details(by_name["backward"])["second"]
    assert in_backward.startswith("aten::mul in MulBackward0 reads")
    assert in_backward.endswith(line("test_streams.py", "backward"))


@both_ways
def test_collectives_ddp_and_fsdp(flags):
    report = run(flags, "ranks.py")
    assert report["findings"] == []
    assert details(report)["stood in"].startswith("gloo for NCCL")


def test_a_collective_that_is_not_waited_for():
    (finding,) = run([], "ranks.py", "no-wait", exit_code=1)["findings"]
    said = details(finding)
    assert (finding["kind"], finding["count"]) == ("race", 3)
    assert said["first"].startswith("c10d::allreduce_ writes float32[8]")
    assert said["first"].endswith(line("ranks.py", "first"))
    assert "wait()" in said["mend"]


def test_unknown_indices_give_only_a_note():
    program = """import torch
table, rows = torch.zeros(4, device="cuda"), torch.tensor([[0], [1]]).cuda()
torch.cuda.synchronize()
for own in rows:
    with torch.cuda.stream(torch.cuda.Stream()):
        table.index_fill_(0, own, 1)"""
    assert [it["kind"] for it in run([], "-c", program)["findings"]] == ["possible-race"]


def test_what_cannot_be_executed_raises():
    program = """import pytest, torch
image = torch.ones(1, 1, 2, 2).cuda()
with pytest.raises(NotImplementedError, match="ctxcheck cannot execute aten::cudnn_convolution_r"):
    torch.cudnn_convolution_relu(image, image, None, [1, 1], [0, 0], [1, 1], 1)
with pytest.raises(RuntimeError, match="ctxcheck cannot execute the kernel same"):
    torch.cuda.jiterator._create_jit_fn("template <typename T> T same(T a) { return a; }")(image)"""
    report = run(["--execute"], "-c", program, exit_code=2)
    assert "same" in report["unchecked"]
    notes = [it["message"] for it in report["findings"] if it["kind"] == "incomplete"]
    assert any("aten::cudnn_convolution_relu" in it for it in notes)


def test_a_copy_between_two_of_four_devices_draws_nothing():
    assert run([], "-c", "import torch; torch.ones(2).cuda(0).cuda(1)")["findings"] == []


def test_the_hook_can_be_turned_off():
    program = "import torch; assert torch.arange(3).cuda().neg().sum().item() == 0"
    report = run(["--no-hooks"], "-c", program)
    assert "accesses are unknown" in details(report)["not checked"]


def answers(flags, program, *arguments):
    with tempfile.NamedTemporaryFile() as file:
        assert run(flags, program, file.name, *arguments)["findings"] == []
        return json.load(file)


def recorded(name):
    return json.loads((PROGRAMS / name).read_text())


@as_on_the_gpu
def test_pytorchs_samples_agree_and_wait_as_on_a_gpu():
    programs = [("samples.py", f"--shard=0/{STEP}"), ("waits.py", f"0/{STEP}")]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        values, waits = pool.map(lambda it: answers(["--execute"], *it), programs)
    on_gpu = recorded("gpu-samples.json")
    # These start from random numbers, and only nearly converge.
    agreeing = [it for it in values if on_gpu[it] == "agrees" and "lowrank" not in it]
    assert len(agreeing) > 700 / STEP
    assert {it: values[it] for it in agreeing if values[it] != "agrees"} == {}

    # Too few waits would be false alarms, and too many would hide races.
    on_gpu = {name: it for name, it in recorded("gpu-waits.json").items() if name in waits}
    # A part of the tables may lack the inputs for which an operator waits.
    expected = {name: it != "never" for name, it in on_gpu.items() if STEP == 1 or it != "at times"}
    assert len(expected) > 500 / STEP
    assert {name: waits[name] != "never" for name in expected} == expected


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="it is not pinned")
def test_distilgpt2_generates_the_cpus_tokens():
    assert run(["--execute"], "generate.py", "cuda:1")["findings"] == []


@both_ways
def test_processes_share_a_tensor(flags):
    assert run(flags, "sharing.py")["findings"] == []


def test_expandable_segments():
    assert run(["--execute"], "expandable.py")["findings"] == []
    (finding,) = run(["--execute"], "expandable.py", "no-wait", exit_code=1)["findings"]
    assert finding["kind"] == "race"


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="it is not pinned")
def test_the_readmes_race_in_transformers():
    script = Path(__file__).parents[2] / "docs/faults/projects/transformers_beam_search.py"
    race, _ = run(["--execute"], script, exit_code=1)["findings"]
    said = {it["label"]: it["text"] for it in race["details"]}
    assert "transformers/cache_utils.py:81" in said["first"]
    assert "from reorder_cache" in said["second"] and script.name in said["second"]

"""Multi-stream PyTorch code, each case in a process of its own under `ctxcheck run`."""

import json
import os
import subprocess
import sys

import pytest
import torch


def hand_over(wait=True):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    sent = torch.arange(1000).pin_memory()
    with torch.cuda.stream(first):
        tensor = sent.to("cuda", non_blocking=True)
    if wait:
        second.wait_stream(first)
    with torch.cuda.stream(second):
        tensor.to("cpu", non_blocking=True)
    torch.cuda.synchronize()


def reuse(record_stream=True):
    """The caching allocator gives a freed block straight back to the stream that made it."""
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    sent = torch.arange(1000).pin_memory()
    results = [torch.empty_like(sent).pin_memory() for _ in range(20)]
    for result in results:
        with torch.cuda.stream(first):
            tensor = sent.to("cuda", non_blocking=True)
        second.wait_stream(first)
        with torch.cuda.stream(second):
            result.copy_(tensor, non_blocking=True)
        if record_stream:
            tensor.record_stream(second)
        del tensor
    torch.cuda.synchronize()


def refill(wait=True):
    stream, staging = torch.cuda.Stream(), torch.zeros(1000).pin_memory()
    for value in range(3):
        staging.fill_(value)
        with torch.cuda.stream(stream):
            staging.to("cuda", non_blocking=True)
        if wait:
            stream.synchronize()
    torch.cuda.synchronize()


def prefetch():
    """A data loader's loop: fresh pinned batches, kernels, two devices, and one wait at the end."""
    loader = torch.cuda.Stream()
    for value in range(50):
        with torch.cuda.stream(loader):
            batch = torch.full((256,), value).pin_memory().to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(loader)
        batch.record_stream(torch.cuda.current_stream())
        far = (batch + 1).clone().to("cuda:1", non_blocking=True)
    far.cpu()


def errors_of(statement):
    command = [
        os.environ["CTXCHECK"],
        "run",
        "--format=json",
        "--",
        sys.executable,
        __file__,
        statement,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(done.stderr[done.stderr.index("{") :])
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert done.returncode == bool(errors), done.stderr
    return errors


def test_correct_code_passes():
    assert errors_of("hand_over(); reuse(); refill(); prefetch()") == []


@pytest.mark.parametrize("function", ["hand_over", "reuse", "refill"])
def test_a_missing_wait_is_a_race(function):
    errors = errors_of(f"{function}(False)")
    assert {finding["kind"] for finding in errors} == {"race"}
    assert errors[0]["tests"][0].endswith(f"test_a_missing_wait_is_a_race[{function}]")
    assert errors[0]["sites"][1]["stack"][0]["address"] is None, "Python's frames come first"


if __name__ == "__main__":
    exec(sys.argv[1])  # noqa: S102

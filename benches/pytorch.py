"""What PyTorch costs on the mock, beside the same work on the CPU with no ctxcheck.

    python benches/pytorch.py target/release/ctxcheck

It needs torch and transformers, and downloads distilgpt2. It measures processor time, with one
thread for each of the CPU's kernels, so that a busy machine does not count.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

MODEL = "distilbert/distilgpt2"
ROUNDS = 3


def seconds(work: Callable[[], Any], calls: int, parts: int) -> float:
    def part() -> float:
        start = time.process_time()
        for _ in range(calls):
            work()
        return (time.process_time() - start) / calls

    part()
    return statistics.median(part() for _ in range(parts))


def operators(device: str) -> dict[str, float]:
    import torch

    a, b = (torch.ones(8, 8, device=device) for _ in range(2))
    rows = torch.tensor([1, 2], device=device)
    each: dict[str, Callable[[], Any]] = {
        "a + b": lambda: a + b,
        "a.mul_(1)": lambda: a.mul_(1),
        "a @ b": lambda: a @ b,
        "a.sum()": a.sum,
        "layer_norm": lambda: torch.layer_norm(a, (8,)),
        "a[rows]": lambda: a[rows],
    }
    times = {name: seconds(work, 500, 15) * 1e6 for name, work in each.items()}
    # From here on the CPU's operators are watched too.
    a.to("cpu", non_blocking=True)
    a.sum().item()
    times["a + b, after a non_blocking copy"] = seconds(each["a + b"], 500, 15) * 1e6
    on_cpu = a.cpu()
    times["a + b on the CPU, after that copy"] = seconds(lambda: on_cpu + on_cpu, 500, 15) * 1e6
    return times


def training(device: str) -> dict[str, float]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens = torch.randint(50_000, (4, 128)).to(device)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        loss.item()

    return {"distilgpt2, AdamW, 4 x 128 tokens": seconds(step, 1, 3) * 1e3}


def memory(device: str) -> dict[str, float]:
    """The host never waits, so the checker can never forget an access for that reason."""
    import torch

    table, peaks = torch.zeros(64, 64, device=device), {}
    for index in range(500_000):
        table[:, index % 64].add_(table[index % 61] * 0.5)
        if index + 1 in (50_000, 500_000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peaks[f"after {2 * (index + 1):,} operators"] = peak / 1024
    return peaks


def measure(ctxcheck: str, flags: list[str] | None, name: str) -> dict[str, float]:
    command = [sys.executable, __file__, name, "cpu" if flags is None else "cuda"]
    if flags is not None:
        command = [ctxcheck, "run", *flags, "--", *command]
    # transformers would download CUDA kernels to take the place of some operators.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "USE_HUB_KERNELS": "NO"}
    done = subprocess.run(command, env=environment, check=True, capture_output=True)
    return dict(json.loads(done.stdout))


def main(ctxcheck: str) -> None:
    ways = {"CPU": None, "--execute": ["--execute"], "no flag": []}
    for name, unit, rounds in (
        ("operators", "µs", ROUNDS),
        ("training", "ms", ROUNDS),
        ("memory", "MiB", 1),
    ):
        # The ways take turns, as a shared machine's speed drifts.
        runs = [[measure(ctxcheck, flags, name) for flags in ways.values()] for _ in range(rounds)]
        print(f"{name + ', ' + unit:40}", *(f"{way:>10}" for way in ways))
        for row in runs[0][0]:
            best = (min(run[way][row] for run in runs) for way in range(len(ways)))
            print(f"  {row:38}", *(f"{it:10.1f}" for it in best), flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(os.path.abspath(sys.argv[1]))
    else:
        print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))

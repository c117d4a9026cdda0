"""Asks a GPU in which operators the host waits for the current stream.

    waits.py ANSWERS.json [I/N]

Each operator of PyTorch's samples starts behind a kernel that sleeps. It has waited if that is over
when it returns. The answers are "always", "at times" and "never". On the mock, where nothing
sleeps, PyTorch's own error for a wait tells.
"""

import collections
import json
import os
import sys
import warnings

import samples
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# For each operator, in each entry of the tables.
CALLS = 8
CYCLES = 2_000_000


class Probe(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = collections.defaultdict(list)
        self.in_this_entry = collections.Counter()

    def waits(self, operator, args, kwargs, cycles):
        if operator._schema.is_mutable:
            # Repeating it on the real tensors could put an index out of bounds.
            args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        if "CTXCHECK_MOCK_DEVICES" in os.environ:
            torch.cuda.set_sync_debug_mode("error")
            try:
                operator(*args, **kwargs)
            except RuntimeError as error:
                return "called a synchronizing" in str(error)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            return False
        torch.cuda._sleep(cycles)
        (awake := torch.cuda.Event()).record()
        operator(*args, **kwargs)
        return awake.query()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        given = samples.tensors((args, kwargs))
        name = operator.name().removeprefix("aten::").partition(".")[0]
        self.in_this_entry[name] += 1
        if (
            self.in_this_entry[name] <= CALLS
            and any(it.is_cuda for it in given)
            and all(it.layout == torch.strided for it in given)
            and not (operator.is_view or torch.Tag.inplace_view in operator.tags)
        ):
            # The first call has loaded its kernels. A slow host must not pass for one that waits.
            call = operator, args, kwargs or {}
            self.seen[name].append(self.waits(*call, CYCLES) and self.waits(*call, 30 * CYCLES))
        return result


def main(path, shard="0/1"):
    warnings.simplefilter("ignore")
    first, step = map(int, shard.split("/"))
    probe = Probe()
    for _, runs, info in list(samples.entries())[first::step]:
        probe.in_this_entry.clear()
        for run in runs(info, torch.float):
            try:
                run("cpu")
                with probe:
                    run("cuda")
            except Exception:  # noqa: BLE001, S112
                continue
    words = {(True,): "always", (False, True): "at times", (False,): "never"}
    answers = {name: words[tuple(sorted(set(it)))] for name, it in probe.seen.items() if it}
    with open(path, "w") as file:
        json.dump(answers, file, indent=0, sort_keys=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

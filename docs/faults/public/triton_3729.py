"""triton#3729: launch a kernel that is already cached from a new thread."""

import threading

import torch
import triton
import triton.language as tl


@triton.jit
def fill(out: torch.Tensor, size: tl.constexpr) -> None:
    tl.store(out + tl.arange(0, size), 1.0)


x = torch.empty(16, device="cuda")


def launch() -> None:
    fill[(1,)](x, 16)


launch()
thread = threading.Thread(target=launch)
thread.start()
thread.join()

"""Kernels of Triton, between PyTorch's operators. The argument names a function."""

import sys

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def double(target, source, STEP: tl.constexpr):
    offsets = tl.arange(0, 128) * STEP
    tl.store(target + offsets, tl.load(source + offsets) * 2)


def values():
    x = torch.arange(256.0, device="cuda")
    y, side = torch.zeros_like(x), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    double[(1,)](y, x, 2)
    with torch.cuda.stream(side):
        y[1::2] = x[1::2] * 2
    torch.cuda.current_stream().wait_stream(side)
    assert torch.equal(y, x * 2)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        double[(1,)](y, x, 2)
        total = y[::2].sum()
    for _ in range(2):
        graph.replay()
        assert total.item() == 2 * x[::2].sum().item()


def race():
    x, y = torch.ones(128, device="cuda"), torch.empty(128, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        double[(1,)](y, x, 1)


def wrong_device():
    x = torch.ones(128, device="cuda:0")
    with torch.cuda.device(1), pytest.raises(torch.AcceleratorError, match="illegal address"):
        double[(1,)](x, x, 1)
        torch.cuda.synchronize()


globals()[sys.argv[1]]()

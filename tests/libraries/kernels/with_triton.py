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


@triton.jit
def clear(address):
    tl.store(address.to(tl.pointer_type(tl.float32)), 0)


@triton.jit
def product(c, a, b, K: tl.constexpr):
    rows, inner = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros([64, 64], tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + rows[:, None] * K + k + inner[None, :])
        total = tl.dot(left, tl.load(b + (k + inner[:, None]) * 64 + rows[None, :]), total)
    tl.store(c + rows[:, None] * 64 + rows[None, :], total)


def block(x, weight):
    return torch.layer_norm(torch.nn.functional.gelu(x @ weight), (64,)).softmax(-1)


def autotuned():
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 4)]
    x, y = torch.ones(128, device="cuda"), torch.empty(128, device="cuda")
    triton.autotune(configs, key=[])(double)[(1,)](y, x, 1)
    assert y.sum().item() == 256


def values():
    autotuned()
    a, b = torch.randint(-3, 4, (64, 128)).float(), torch.randint(-3, 4, (128, 64)).float()
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        c = torch.empty(64, 64, device="cuda")
        product[(1,)](c, a.to("cuda", dtype), b.to("cuda", dtype), 128)
        assert torch.equal(c.cpu(), a @ b)
    torch.testing.assert_close(torch.compile(block)(a.cuda(), b.cuda()).cpu(), block(a, b))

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
    with torch.cuda.device(1), pytest.raises(ValueError, match="cannot be accessed from Triton"):
        double[(1,)](x, x, 1)
    with torch.cuda.device(1), pytest.raises(torch.AcceleratorError, match="illegal address"):
        clear[(1,)](x.data_ptr())
        torch.cuda.synchronize()


globals()[sys.argv[1]]()

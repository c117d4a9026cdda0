"""torchtune's OffloadActivations, with a backward step that returns a view of what it saved.

The next upload reuses that memory too early in torchtune 0.3.1, and not in 0.4.0. With `hold`, the
compute stream is held up before it reads the view.
"""

import contextlib
import sys

import torch
from torchtune.training import OffloadActivations

HOLD = "hold" in sys.argv[1:]


class GradientInForward(torch.autograd.Function):
    """Works out its gradient in the forward pass, as fused losses do."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(2 * x)
        return x.square().sum()

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, _: torch.Tensor) -> torch.Tensor:
        return ctx.saved_tensors[0].view(64, 256)


def chain(x: torch.Tensor) -> torch.Tensor:
    for _ in range(8):
        x = x.sin()
    return x


def gradient(seed: int, manager: contextlib.AbstractContextManager) -> torch.Tensor:
    torch.manual_seed(seed)
    x, y = (torch.randn(64, 256).cuda().requires_grad_() for _ in range(2))
    with manager:
        # The backward pass takes these from last to first, so the view waits for a whole chain.
        doubled = chain(x) * 2
        if HOLD:
            doubled.register_hook(lambda _: torch.cuda._sleep(500_000_000))
        loss = chain(y).sum() + GradientInForward.apply(doubled) + chain(y).sum()
    loss.backward()
    return torch.stack([x.grad, y.grad]).cpu()


offload = OffloadActivations(use_streams=True)
plain = contextlib.nullcontext()
same = [torch.allclose(gradient(seed, plain), gradient(seed, offload)) for seed in range(3)]
print("right" if all(same) else "WRONG")

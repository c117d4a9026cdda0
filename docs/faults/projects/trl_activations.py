"""trl's OffloadActivations lets the backward pass read what its own stream has yet to write.

By default, the saved tensors are views with an offset, and the backward pass runs inside the
manager, as in SFTTrainer. With `side`, the model runs on a stream other than the default one.
Both race in trl 1.13.0, and not in 1.14.0. With `hold`, the manager's stream is held up.
"""

import sys

import torch
from trl.models.activation_offloading import OffloadActivations

HOLD = "hold" in sys.argv[1:]
SIDE = "side" in sys.argv[1:]


def hold(manager: OffloadActivations | None) -> None:
    if HOLD and manager:
        with torch.cuda.stream(manager.s1):
            torch.cuda._sleep(1_000_000_000)


def forward(x: torch.Tensor, scales: list, manager: OffloadActivations | None) -> torch.Tensor:
    for scale in scales[:-1]:
        x = x * scale[1:]
    hold(manager)
    return (x * scales[-1][1:]).sum()


def gradient(seed: int, manager: OffloadActivations | None) -> torch.Tensor:
    torch.manual_seed(seed)
    x = torch.randn(64, 256).cuda().requires_grad_()
    scales = [(1 + torch.rand(65, 256)).cuda() for _ in range(12)]
    if manager is None:
        forward(x, scales, None).backward()
    elif SIDE:
        with manager:
            loss = forward(x, scales, None)
        hold(manager)
        loss.backward()
    else:
        with manager:
            forward(x, scales, manager).backward()
    return x.grad.cpu()


offload = OffloadActivations()
with torch.cuda.stream(torch.cuda.Stream() if SIDE else None):
    # The first round fills PyTorch's pools, since a new allocation may wait for the device.
    same = [torch.allclose(gradient(seed, None), gradient(seed, offload)) for seed in range(3)]
print("right" if all(same) else "WRONG")

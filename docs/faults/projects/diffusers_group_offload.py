"""diffusers' group offloading reuses the memory of weights that the compute stream has yet to read.

`record` (record_stream=True) races in diffusers 0.35.2, and not in 0.36.0.
`disk` (offload_to_disk_path) races in 0.40.0, and not in 0.41.0.
With `hold`, the compute stream is held up in each block.

`bare` is another race, from 0.36.0 on: in a model that has nothing but blocks, no block waits for
its upload. diffusers synchronizes with its stream just before each upload, so there `hold` holds
that stream up after each synchronization.
"""

import sys
import tempfile

import torch
from diffusers.hooks import apply_group_offloading

HOLD = "hold" in sys.argv[1:]
BARE = "bare" in sys.argv[1:]
WIDTH = 256


def synchronize_and_hold(stream: torch.cuda.Stream) -> None:
    synchronize(stream)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


if HOLD and BARE:
    synchronize, torch.cuda.Stream.synchronize = torch.cuda.Stream.synchronize, synchronize_and_hold


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(WIDTH, WIDTH) / WIDTH**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if HOLD and not BARE:
            torch.cuda._sleep(200_000_000)
        return torch.tanh(x @ self.weight)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.blocks = torch.nn.ModuleList(Block() for _ in range(6))
        self.head = None if BARE else torch.nn.Linear(WIDTH, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = block(x)
        return x if BARE else self.head(x)


with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
    batch = torch.randn(8, WIDTH).cuda()
    expected = Model().cuda()(batch).cpu()
    model = Model()
    apply_group_offloading(
        model,
        onload_device=torch.device("cuda"),
        offload_type="block_level",
        num_blocks_per_group=1,
        use_stream=True,
        record_stream="record" in sys.argv[1:],
        offload_to_disk_path=folder if "disk" in sys.argv[1:] else None,
    )
    # The first pass finds the order of the blocks, and later ones prefetch.
    results = [model(batch).cpu() for _ in range(3)]
print("right" if all(torch.allclose(r, expected, atol=1e-4) for r in results) else "WRONG")

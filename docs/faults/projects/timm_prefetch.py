"""timm's PrefetchLoader uploads a batch into memory that the consumer has yet to read.

Races in timm 1.0.29, and not in 1.0.30. With `hold`, the consumer's stream is held up.
"""

import sys

import torch
from timm.data.loader import PrefetchLoader

HOLD = "hold" in sys.argv[1:]
BATCHES = [
    (
        torch.full((8, 3, 64, 64), n, dtype=torch.uint8).pin_memory(),
        torch.full((8,), n).pin_memory(),
    )
    for n in range(12)
]


def consume(batches: PrefetchLoader | list, hold: bool) -> torch.Tensor:
    sums = []
    for images, labels in batches:
        if hold:
            torch.cuda._sleep(200_000_000)
        sums.append(images.mean() + labels.sum())
    return torch.stack(sums).cpu()


loader = PrefetchLoader(BATCHES, mean=(0, 0, 0), std=(1, 1, 1), img_dtype=torch.float32)
# This also loads the kernels, which could otherwise wait for the stream that is held up.
zero, scale = torch.zeros(1, 3, 1, 1).cuda(), torch.full((1, 3, 1, 1), 255.0).cuda()
plain = [(x.cuda().float().sub_(zero).div_(scale), y.cuda()) for x, y in BATCHES]
expected = consume(plain, HOLD)
print("right" if torch.allclose(consume(loader, HOLD), expected) else "WRONG")

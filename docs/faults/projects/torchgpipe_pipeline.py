"""torchgpipe's GPipe on two GPUs, with checkpointing."""

import copy

import torch
from torchgpipe import GPipe

layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
plain = copy.deepcopy(layers).cuda()
model = GPipe(layers, balance=[2, 2], devices=[0, 1], chunks=4)
for batch in torch.randn(3, 16, 64).cuda():
    plain(batch).square().sum().backward()
    model(batch).square().sum().backward()
pairs = zip(plain.parameters(), model.parameters(), strict=True)
print("right" if all(a.grad.cpu().allclose(b.grad.cpu(), atol=1e-3) for a, b in pairs) else "WRONG")

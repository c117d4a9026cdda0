"""torchao's CPUOffloadOptimizer lets the next forward pass read weights that are still uploading.

Races in torchao 0.8.0, and not in 0.9.0. With `hold`, the optimizer's stream is held up.
"""

import sys

import torch

try:
    from torchao.optim import CPUOffloadOptimizer
except ImportError:
    from torchao.prototype.low_bit_optim import CPUOffloadOptimizer

HOLD = "hold" in sys.argv[1:]


def train(offload: bool) -> torch.Tensor:
    torch.manual_seed(0)
    model = torch.nn.Linear(256, 256, bias=False).cuda()
    batch = torch.randn(8, 256).cuda()
    if offload:
        optimizer = CPUOffloadOptimizer(model.parameters(), torch.optim.SGD, lr=10.0)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=10.0)
    losses = []
    for _ in range(4):
        loss = model(batch).square().mean()
        loss.backward()
        if offload and HOLD:
            # Behind the download of the gradient, and ahead of the upload of the weight.
            with torch.cuda.stream(optimizer.stream):
                torch.cuda._sleep(500_000_000)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


expected = train(offload=False)
print("right" if torch.allclose(train(offload=True), expected, rtol=1e-3) else "WRONG")

"""pytorch#94864: use only device 1, through a device guard. Needs two GPUs."""

import torch

with torch.cuda.device(1):
    x = torch.ones(4, device="cuda")
print([torch._C._cuda_hasPrimaryContext(device) for device in range(2)])

"""pytorch#95073: count devices, shrink the visible set, and count again. Needs two GPUs."""

import os

import torch

print(torch.cuda.device_count())
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
print(torch.cuda.device_count())
torch.ones(4, device="cuda")

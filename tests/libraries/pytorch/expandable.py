"""The allocator maps and unmaps parts of one range. It passes on a GPU too."""

import os
import sys

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch

tensors = [torch.full((12 << 20,), float(value), device="cuda") for value in range(3)]
assert all(it["is_expandable"] for it in torch.cuda.memory_snapshot())
reserved = torch.cuda.memory_reserved()
del tensors[1]
torch.cuda.empty_cache()
assert torch.cuda.memory_reserved() < reserved
tensors.append(torch.full((16 << 20,), 3.0, device="cuda"))
side = torch.cuda.Stream()
if sys.argv[1:] != ["no-wait"]:
    side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    last = [it[-1].item() for it in reversed(tensors)]
assert last == [3, 2, 0]

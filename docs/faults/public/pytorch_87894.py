"""pytorch#87894: capture on one GPU while the data is on another. Needs two GPUs."""

import torch

x = torch.ones(4, device="cuda:0")
graph = torch.cuda.CUDAGraph()
with torch.cuda.device(1), torch.cuda.graph(graph):
    y = x * 2
x.fill_(5)
graph.replay()
print(y.cpu())

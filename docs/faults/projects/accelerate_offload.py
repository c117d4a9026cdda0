"""accelerate's cpu_offload, dispatch_model and non_blocking data loader."""

import copy

import torch
from accelerate import Accelerator, DataLoaderConfiguration, cpu_offload, dispatch_model

layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
data = torch.randn(32, 64)
accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(non_blocking=True))
loader = accelerator.prepare(torch.utils.data.DataLoader(data, batch_size=8, pin_memory=True))
models = [
    cpu_offload(copy.deepcopy(layers), torch.device("cuda", 0)),
    dispatch_model(copy.deepcopy(layers), {"0": 0, "1": 1, "2": "cpu", "3": 0}),
]
with torch.no_grad():
    results = [torch.cat([model(batch) for batch in loader]).cpu() for model in models]
    print("right" if all(r.allclose(layers(data), atol=1e-4) for r in results) else "WRONG")

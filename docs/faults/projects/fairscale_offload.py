"""fairscale's OffloadModel moves weights on two side streams, and never waits for either.

With `hold`, the streams that upload are held up. They have no public name.
"""

import copy
import sys

import torch
from fairscale.experimental.nn.offload import OffloadModel

HOLD = "hold" in sys.argv[1:]

torch.manual_seed(0)
layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(6)))
batch = torch.randn(8, 256).cuda()
with torch.no_grad():
    expected = copy.deepcopy(layers).cuda()(batch).cpu()
    model = OffloadModel(layers, torch.device("cuda"), torch.device("cpu"), num_slices=3)
    results = []
    for _ in range(3):
        if HOLD:
            for shard in model.model_slices:
                with torch.cuda.stream(shard._cpu_to_gpu_stream):
                    torch.cuda._sleep(1_000_000_000)
        results.append(model(batch).cpu())
print("right" if all(torch.allclose(r, expected, atol=1e-4) for r in results) else "WRONG")

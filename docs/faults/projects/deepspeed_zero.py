"""DeepSpeed's ZeRO with overlap_comm, on one GPU. The arguments are a stage and `offload`."""

import os
import sys
import tempfile

import deepspeed
import torch

STAGE = next((int(word) for word in sys.argv[1:] if word.isdigit()), 2)


def train(overlap: bool) -> torch.Tensor:
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, bias=False) for _ in range(8)))
    zero = {"stage": STAGE, "overlap_comm": overlap, "reduce_bucket_size": 20_000}
    if STAGE == 3:
        zero |= {"stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 20_000}
    if "offload" in sys.argv[1:]:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
        if STAGE == 3:
            zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    config = {
        "train_batch_size": 8,
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    losses = []
    for batch in torch.randn(3, 8, 128).cuda() * 100:
        loss = engine(batch).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


os.environ["LOCAL_RANK"] = "0"
with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
    print("right" if torch.allclose(train(False), train(True), rtol=1e-4) else "WRONG")
    torch.distributed.destroy_process_group()

"""torchrec's TrainPipelineBase, which uploads the next batch on a stream of its own."""

import dataclasses

import torch
from torchrec.distributed.train_pipeline import TrainPipelineBase
from torchrec.streamable import Pipelineable


@dataclasses.dataclass
class Batch(Pipelineable):
    values: torch.Tensor

    def to(self, device: torch.device, non_blocking: bool) -> "Batch":
        return Batch(self.values.to(device, non_blocking=non_blocking))

    def record_stream(self, stream: torch.Stream) -> None:
        self.values.record_stream(stream)


class Model(torch.nn.Linear):
    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        loss = super().forward(batch.values).square().mean()
        return loss, loss.detach()


model = Model(64, 64).cuda()
pipeline = TrainPipelineBase(model, torch.optim.SGD(model.parameters(), 0.1), torch.device("cuda"))
batches = iter([Batch(torch.randn(128, 64).pin_memory()) for _ in range(8)])
print(torch.stack([pipeline.progress(batches) for _ in range(6)]).cpu())

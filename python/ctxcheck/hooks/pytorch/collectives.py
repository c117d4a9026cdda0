"""What NCCL's collectives compute, on CPU tensors.

All are made of gloo's sends and receives of bytes, as its own lack some types and reductions.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Reduce = Callable[[Sequence[Tensor]], Tensor]

# NCCL ignores the program's tags, so two are enough.
_COLLECTIVE, _POINT_TO_POINT = 0, 1


def reduction(name: str, factor: float | Tensor = 1) -> Reduce:
    """For the name of a `ReduceOp`."""
    pairwise = {"PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}
    if name not in (*pairwise, "SUM", "AVG", "PREMUL_SUM"):
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")

    def reduce(parts: Sequence[Tensor]) -> Tensor:
        if name == "PREMUL_SUM":
            parts = [it * factor for it in parts]
        total = functools.reduce(pairwise.get(name, torch.add), parts)
        return total / len(parts) if name == "AVG" else total

    return reduce


def _bytes(tensor: Tensor) -> Tensor:
    """Like NCCL, this takes a dense tensor in the order of its memory."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).view(-1).view(torch.uint8)


class Peers:
    def __init__(self, gloo: Any) -> None:
        self.gloo, self.rank, self.size = gloo, gloo.rank(), gloo.size()

    def exchange(
        self, sends: dict[int, Tensor], receives: dict[int, Tensor], tag: int = _COLLECTIVE
    ) -> None:
        # The output may be the input, or hold it.
        copies = {peer: _bytes(it.clone()) for peer, it in sends.items() if it.numel()}
        works = [
            self.gloo.send([it], peer, tag) for peer, it in copies.items() if peer != self.rank
        ]
        for peer, tensor in receives.items():
            if tensor.numel() and peer == self.rank:
                _bytes(tensor).copy_(copies[peer])
            elif tensor.numel():
                works.append(self.gloo.recv([_bytes(tensor)], peer, tag))
        for work in works:
            work.wait()

    def send(self, tensor: Tensor, peer: int) -> None:
        self.exchange({peer: tensor}, {}, _POINT_TO_POINT)

    def receive(self, tensor: Tensor, peer: int) -> None:
        self.exchange({}, {peer: tensor}, _POINT_TO_POINT)

    def parts(self, tensor: Tensor, sizes: Sequence[int] = ()) -> Sequence[Tensor]:
        if sizes:
            return tensor.split(list(sizes))  # type: ignore[no-any-return]
        return tensor.view(self.size, tensor.numel() // self.size).unbind()  # type: ignore[no-any-return]

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self.exchange(dict(enumerate(inputs)), dict(enumerate(outputs)))

    def all_gather(self, outputs: Sequence[Tensor], input: Tensor) -> None:
        self.all_to_all(outputs, [input] * self.size)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], reduce: Reduce) -> None:
        parts = [torch.empty_like(output) for _ in range(self.size)]
        self.all_to_all(parts, inputs)
        output.copy_(reduce(parts))

    def all_reduce(self, tensor: Tensor, reduce: Reduce) -> None:
        self.reduce_scatter(tensor, [tensor] * self.size, reduce)

    def gather(self, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
        self.exchange({root: input}, dict(enumerate(outputs)))

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        self.exchange(dict(enumerate(inputs)), {root: output})

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self.scatter(tensor, [tensor] * self.size if self.rank == root else [], root)

    def reduce(self, tensor: Tensor, reduce: Reduce, root: int) -> None:
        parts = [torch.empty_like(tensor) for _ in range(self.size if self.rank == root else 0)]
        self.gather(parts, tensor, root)
        if parts:
            tensor.copy_(reduce(parts))

"""The elements that an operator picks by index. Two streams may well use different ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import memory
from .dispatcher import Keywords

# Past this many indices, only "some of the tensor" is declared.
_MOST_INDICES = 4096

# The index tensor of each dimension that has one.
Indices = dict[int, Tensor]


def _values(tensor: Tensor) -> Tensor:
    return memory.view(tensor) if tensor.is_cuda else tensor


def _along_dim(tensor: Tensor, named: Keywords) -> Indices:
    return {named["dim"] % tensor.dim(): _values(named["index"])}


def _rows(tensor: Tensor, named: Keywords) -> Indices:
    return {0: _values(named["indices"])}


def _gathered(tensor: Tensor, named: Keywords) -> Indices:
    index = torch.atleast_1d(_values(named["index"]))
    ranges = [torch.arange(size, device="cpu") for size in index.shape]
    grid = dict(enumerate(torch.meshgrid(ranges, indexing="ij")))
    return {**grid, named["dim"] % tensor.dim(): index}


def _flat(tensor: Tensor, named: Keywords) -> Indices:
    flat = _values(named["index"]) % tensor.numel()
    return dict(enumerate(torch.unravel_index(flat, tensor.shape)))


def _advanced(tensor: Tensor, named: Keywords) -> Indices:
    each: list[Tensor | None] = []
    for index in named["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            each += _values(index).nonzero().unbind(1)
        else:
            each.append(None if index is None else _values(index))
    return {dim: index for dim, index in enumerate(each) if index is not None}


def _masked(tensor: Tensor, named: Keywords) -> Indices:
    mask = _values(named["mask"])
    if torch.broadcast_shapes(mask.shape, tensor.shape) != tensor.shape:
        return {}
    return dict(enumerate(mask.expand(tensor.shape).nonzero().unbind(1)))


@dataclass(frozen=True)
class Selector:
    argument: str
    by: str
    indices: Callable[[Tensor, Keywords], Indices]

    def select(self, tensor: Tensor, named: Keywords, has_values: bool) -> Any:
        """A selection, as the mock's JSON has it."""
        by = named[self.by] if isinstance(named[self.by], list) else [named[self.by]]
        sizes = [it.numel() for it in by if it is not None]
        if 0 in sizes:
            return {"slices": {"dimensions": [], "offsets": []}}
        if tensor.dim() == 0 or tensor.numel() == 0:
            return None
        indices = has_values and max(sizes) <= _MOST_INDICES and self.indices(tensor, named)
        if not indices or torch.broadcast_tensors(*indices.values())[0].numel() > _MOST_INDICES:
            return "unknown"
        offsets: Tensor = sum(
            index.long() % tensor.size(dim) * tensor.stride(dim) for dim, index in indices.items()
        )
        dimensions = [dim for dim in range(tensor.dim()) if dim not in indices]
        return {"slices": {"dimensions": dimensions, "offsets": offsets.flatten().tolist()}}


SELECTORS = {
    packet: selector
    for selector, packets in {
        Selector("self", "index", _along_dim): (
            "index_add_ index_copy_ index_fill_ index_reduce_ index_select"
        ),
        Selector("self", "index", _gathered): "gather scatter_ scatter_add_ scatter_reduce_",
        Selector("self", "index", _flat): "put_ take",
        Selector("self", "indices", _advanced): "_index_put_impl_ index",
        Selector("self", "indices", _rows): "embedding_renorm_",
        Selector("weight", "indices", _rows): "_embedding_bag _embedding_bag_forward_only",
        Selector("self", "mask", _masked): "masked_select",
    }.items()
    for packet in packets.split()
}

"""The elements that an operator picks by index. Two streams may well use different ones."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from . import memory
from .dispatcher import Keywords

# Past this many indices, only "some of the tensor" is declared.
_MOST_INDICES = 4096

# The index tensor of each dimension that has one.
Indices = dict[int, Tensor]


def _values(tensor: Tensor) -> Tensor:
    return memory.place(tensor).shared_view() if tensor.is_cuda else tensor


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

    def select(self, tensor: Tensor, named: Keywords, has_values: bool) -> str | None:
        """A selection, as the mock's JSON."""
        by = named[self.by] if isinstance(named[self.by], list) else [named[self.by]]
        sizes = [it.numel() for it in by if it is not None]
        if 0 in sizes:
            return _slices([], [])
        if tensor.dim() == 0 or tensor.numel() == 0:
            return None
        indices = self.indices(tensor, named) if has_values and max(sizes) <= _MOST_INDICES else {}
        columns = list(indices.values())
        if len(columns) > 1:
            columns = torch.broadcast_tensors(*columns)
        if not columns or columns[0].numel() > _MOST_INDICES:
            return '"unknown"'
        shape, strides, offsets = tensor.shape, tensor.stride(), [0] * columns[0].numel()
        for dim, column in zip(indices, columns):
            size, stride = shape[dim], strides[dim]
            offsets = [a + b % size * stride for a, b in zip(offsets, column.flatten().tolist())]
        return _slices([dim for dim in range(len(shape)) if dim not in indices], offsets)


def _slices(dimensions: list[int], offsets: list[int]) -> str:
    return f'{{"slices":{{"dimensions":{dimensions},"offsets":{offsets}}}}}'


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

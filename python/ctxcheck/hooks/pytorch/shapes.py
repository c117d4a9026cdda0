"""The shapes of an operator's results, found without computing them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .dispatcher import Keywords

# A kernel's results, and the arguments that it wrote, which it may have resized.
Outcome = tuple[Any, list[Tensor]]

_MOST_REMEMBERED = 4096
# Many meta kernels are written in Python, and take far longer than all else that we do.
_remembered: dict[Any, Outcome] = {}


def meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def zeros(tensor: Tensor) -> Tensor:
    empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    empty.untyped_storage().fill_(0)
    return empty


def _key(values: Iterable[Any], by_float: bool) -> tuple[Any, ...]:
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int or value is None:
            key.append(value)
        elif isinstance(value, Tensor):
            key.append((value.shape, value.stride(), value.dtype, value.is_cuda))
        elif isinstance(value, (list, tuple)):
            key.append(_key(value, by_float))
        elif (kind is float and not by_float) or issubclass(kind, torch._C.Generator):
            key.append(kind)
        else:
            key.append((kind, value))
    return tuple(key)


def on_meta(
    name: str,
    named: Keywords,
    tensors: list[tuple[str, Tensor]],
    dry_run: Callable[[Callable[[Tensor], Tensor]], Outcome],
) -> Outcome | None:
    """None if the shapes depend on values, or the call is wrong: the CPU's kernel tells which."""
    if not tensors:
        return None
    # An optimizer's floats change at each step. They decide a shape only for such as `arange`.
    key = name, _key(named.values(), by_float=tensors[0][0] == "out")
    outcome = _remembered.get(key)
    if outcome is None:
        try:
            outcome = dry_run(meta)
        except Exception:
            return None
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = outcome
    return outcome

"""Tells the mock what operators access, on PyTorch's current stream."""

import functools
import itertools
import threading
from typing import Any

import torch
from torch import Tensor
from torch._C import _data_address

from .. import mock
from ..mock import Readiness, functions
from . import callers, memory

# "read", "write" or "clear", a tensor, and which of its elements as JSON, if not all.
Access = tuple[str, Tensor, str | None]

# A stream runs one kernel at a time, whichever threads feed it, and the CPU's kernels would not.
computing = threading.RLock()

_storage_numbers = itertools.count(1)


@functools.lru_cache(maxsize=4096)
def _fields(
    usage: str, base: int, offset: int, dtype: torch.dtype, *geometry: tuple[int, ...]
) -> str:
    """A tensor's JSON, up to the number of its storage."""
    name, size = str(dtype).removeprefix("torch."), dtype.itemsize
    shape, strides = map(list, geometry)
    return (
        f'{{"usage":"{usage}","address":{base + offset * size},"dtype":"{name}",'
        f'"element_size":{size},"shape":{shape},"strides":{strides},"storage":'
    )


def describe(name: str, accesses: list[Access]) -> bytes:
    tensors = []
    for usage, tensor, selection in accesses:
        attributes = tensor.untyped_storage().__dict__
        number = attributes.get("_ctxcheck_number")
        if number is None:
            number = attributes["_ctxcheck_number"] = str(next(_storage_numbers))
        # `data_ptr` would count as a write to a copy-on-write storage, and copy it.
        base, offset = _data_address(tensor), tensor.storage_offset()
        fields = _fields(usage, base, offset, tensor.dtype, tensor.shape, tensor.stride())
        end = "}" if selection is None else f',"selection":{selection}}}'
        tensors.append(fields + number + end)
    text = f'{{"operator":{callers.describe(name)},"tensors":[{",".join(tensors)}]}}'
    return text.encode("utf-8", "replace")


def checked(result: int) -> int:
    if result < 0:
        raise torch.AcceleratorError(f"CUDA error: {mock.error_text(result)}")
    return result


class CurrentStream:
    """The current stream of a device, which is the current device inside a `with`."""

    __slots__ = ("device", "handle", "previous", "readiness")

    def __init__(self, device: int) -> None:
        self.device = device

    def __enter__(self) -> "CurrentStream":  # noqa: PYI034
        self.previous = torch._C._cuda_exchangeDevice(self.device)
        try:
            self.handle = torch._C._cuda_getCurrentRawStream(self.device)
            self.look()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        torch._C._cuda_maybeExchangeDevice(self.previous)

    def look(self) -> None:
        answer = checked(functions.prepare(self.handle))
        self.readiness = answer & 3
        memory.note_releases(answer >> 2)

    def launch(self, name: str, accesses: list[Access], callback: Any = None, key: int = 0) -> None:
        checked(functions.launch(describe(name, accesses), self.handle, callback, key))

    def finish(self) -> None:
        """Waits for its work, but unlike `synchronize` tells the checker nothing."""
        while self.readiness == Readiness.LATER:
            checked(functions.finish(self.handle))
            self.look()

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

"""Tells the mock what operators access, on PyTorch's current stream."""

import functools
import itertools
import json
import threading
from typing import Any

import torch
from torch import Tensor

from .. import mock
from ..mock import Readiness, functions
from . import callers, memory

# "read", "write" or "clear", a tensor, and which of its elements, if not all.
Access = tuple[str, Tensor, Any]

# A stream runs one kernel at a time, whichever threads feed it, and the CPU's kernels would not.
computing = threading.RLock()

_storage_numbers = itertools.count(1)


@functools.lru_cache(maxsize=4096)
def _geometry(dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> str:
    name = str(dtype).removeprefix("torch.")
    fields = {"dtype": name, "element_size": dtype.itemsize, "shape": shape, "strides": strides}
    return json.dumps(fields)[1:-1]


def _tensor(usage: str, tensor: Tensor, selection: Any) -> str:
    storage = tensor.untyped_storage()
    number = storage.__dict__.get("_ctxcheck_number")
    if number is None:
        number = storage._ctxcheck_number = next(_storage_numbers)
    rest = _geometry(tensor.dtype, tensor.shape, tensor.stride())
    if selection is not None:
        rest += ',"selection":' + json.dumps(selection)
    # `data_ptr` would count as a write to a copy-on-write storage, and copy it.
    address = torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()
    return f'{{"usage":"{usage}","address":{address},"storage":{number},{rest}}}'


def describe(name: str, accesses: list[Access]) -> bytes:
    tensors = ",".join([_tensor(*access) for access in accesses])
    return f'{{"operator":{callers.describe(name)},"tensors":[{tensors}]}}'.encode(errors="replace")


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
        releases, self.readiness = divmod(checked(functions.prepare(self.handle)), 4)
        memory.note_releases(releases)

    def launch(self, name: str, accesses: list[Access], callback: Any = None, key: int = 0) -> None:
        checked(functions.launch(describe(name, accesses), self.handle, callback, key))

    def finish(self) -> None:
        """Waits for its work, but unlike `synchronize` tells the checker nothing."""
        while self.readiness == Readiness.LATER:
            checked(functions.finish(self.handle))
            self.look()

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

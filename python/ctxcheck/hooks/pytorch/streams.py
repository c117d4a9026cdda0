"""Tells the mock what operators access, on PyTorch's current stream."""

import itertools
import threading
from typing import Any

import torch
from torch import Tensor

from .. import mock
from ..mock import Readiness, functions
from . import callers, memory, sharing

# "read", "write" or "clear", a tensor, and which of its elements as JSON, if not all.
Access = tuple[str, Tensor, str | None]
# Those that the caller has looked up already, by the `id` of their tensors.
Places = dict[int, memory.Place]

# A stream runs one kernel at a time, whichever threads feed it, and the CPU's kernels would not.
computing = threading.RLock()

_storage_numbers = itertools.count(1)


def describe(name: str, accesses: list[Access], places: Places | None = None) -> bytes:
    tensors = []
    for usage, tensor, selection in accesses:
        attributes = tensor.untyped_storage().__dict__
        number = attributes.get("_ctxcheck_number")
        if number is None:
            number = attributes["_ctxcheck_number"] = str(next(_storage_numbers))
        place = (places and places.get(id(tensor))) or memory.place(tensor)
        end = "}" if selection is None else f',"selection":{selection}}}'
        tensors.append(f'{{"usage":"{usage}","storage":{number},{place.json_fields}{end}')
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
        sharing.operator_starts()
        try:
            self.handle = torch._C._cuda_getCurrentRawStream(self.device)
            self.look()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        sharing.operator_ends()
        torch._C._cuda_maybeExchangeDevice(self.previous)

    def look(self) -> None:
        answer = checked(functions.prepare(self.handle))
        self.readiness = answer & 3
        memory.note_releases(answer >> 2)

    def launch(
        self,
        name: str,
        accesses: list[Access],
        places: Places | None = None,
        callback: Any = None,
        key: int = 0,
    ) -> None:
        checked(functions.launch(describe(name, accesses, places), self.handle, callback, key))

    def finish(self) -> None:
        """Waits for its work, but unlike `synchronize` tells the checker nothing."""
        while self.readiness == Readiness.LATER:
            checked(functions.finish(self.handle))
            self.look()

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

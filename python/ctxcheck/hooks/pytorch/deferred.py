"""Operators that compute later: at each replay of a graph, or once their stream is free.

The mock calls them back in stream order, between any copies and kernels of other libraries.
"""

import atexit
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import mock
from ..mock import Readiness, functions
from .dispatcher import Patch, as_backend, replace
from .memory import Place, writable_place
from .streams import Access, CurrentStream

_computations: dict[int, Callable[[], None]] = {}
_keys = itertools.count(1)
_failures: list[BaseException] = []
_capturing_devices: set[int] = set()
_busy_streams: set[tuple[int, int]] = set()


def _compute(key: int) -> None:
    try:
        _computations[key]()
    except mock.UnsupportedError as error:
        _failures.append(error.reported())
    except BaseException as error:
        _failures.append(error)


_callback = mock.Callback(_compute)


def raise_any_failure() -> None:
    """Like a kernel's error, that of a deferred operator comes from a later call."""
    if _failures:
        error = _failures[0]
        _failures.clear()
        raise error


def _place(tensor: Tensor) -> Place | Tensor:
    # As on a GPU, a launch takes the value of pageable memory with it.
    if tensor.is_cuda or functions.is_shared(tensor.data_ptr()):
        return writable_place(tensor)
    return tensor.clone()


def launch(
    stream: CurrentStream,
    name: str,
    accesses: list[Access],
    compute: Callable[..., None],
    *operands: Any,
) -> None:
    """Queues a call of `compute` with `operands`, in which each tensor has become the CPU's."""
    while dropped := functions.dropped():
        _computations.pop(dropped, None)
    places = replace(operands, _place)
    key = next(_keys)
    view = Place.view_if_still_there
    _computations[key] = as_backend(lambda *_: compute(*replace(places, view, Place)))
    if stream.readiness == Readiness.CAPTURED:
        _capturing_devices.add(stream.device)
    else:
        _busy_streams.add((stream.device, stream.handle))
    stream.launch(name, accesses, callback=_callback, key=key)


@atexit.register
def _finish_before_python_does() -> None:
    for device, handle in _busy_streams:
        with torch.cuda.device(device):
            functions.finish(handle)
    for error in _failures:
        mock.remark("not checked", f"an operator whose result was never asked for failed: {error}")


def patches() -> list[Patch]:
    replay = torch.cuda.CUDAGraph.replay

    @functools.wraps(replay)
    def replay_to_the_end(graph: Any) -> None:
        """Later operators can then compute at once, and random numbers come in the same order."""
        replay(graph)
        for device in list(_capturing_devices):
            with CurrentStream(device) as stream:
                stream.finish()
        raise_any_failure()

    return [(torch.cuda.CUDAGraph, "replay", replay_to_the_end)]

"""Copies. PyTorch still makes those that need only cudaMemcpyAsync, under the driver's rules."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..mock import Readiness, functions
from . import deferred, dispatcher, host
from .dispatcher import Arguments, Keywords
from .operators import Call, Operator
from .streams import CurrentStream, computing, describe

_CONVERSION = Operator("copy_")


def _memcpy(name: str, target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """Between host and device, PyTorch first converts on one side, through the dispatcher."""
    with CurrentStream((source if source.is_cuda else target).get_device()) as stream:
        # A copy that waits for a deferred operator must leave it free to compute.
        lock = computing if stream.readiness == Readiness.NOW else contextlib.nullcontext()
    functions.name_copies(describe(name, [("read", source, None), ("write", target, None)]))
    try:
        with lock:
            dispatcher.generic("copy_", target, source, non_blocking)
    finally:
        functions.name_copies(b"null")
    deferred.raise_any_failure()
    return target


def _moves_plain_bytes(target: Tensor, source: Tensor) -> bool:
    def form(tensor: Tensor) -> tuple[Any, ...]:
        strides = [stride for size, stride in zip(tensor.shape, tensor.stride()) if size != 1]
        return tensor.dtype, tensor.shape, strides, tensor.is_conj(), tensor.is_neg()

    dense = 1
    for stride, size in sorted(zip(target.stride(), target.shape)):
        if size != 1 and stride != dense:
            return False
        dense *= size
    return form(target) == form(source)


def _convert(target: Tensor, source: Tensor) -> Tensor:
    """Of two devices, PyTorch runs the kernel on the source's, and has each wait for the other."""
    call = Call(_CONVERSION, (target, source), {})
    own, other = (torch.cuda.current_stream(it.device) for it in (source, target))
    if own != other:
        own.wait_stream(other)
    with CurrentStream(source.get_device()) as stream:
        call.run(stream)
    if own != other:
        other.wait_stream(own)
    return target


def _copy(args: Arguments, kwargs: Keywords) -> Tensor:
    target, source, *non_blocking = dispatcher.with_wrapped_numbers(args, [1])
    if target.is_cuda and source.is_cuda and not _moves_plain_bytes(target, source):
        return _convert(target, source)
    if any(non_blocking) and not (target.is_cuda and source.is_cuda):
        host.watch()
    return _memcpy("aten::copy_", target, source, *non_blocking)


def _item(args: Arguments, kwargs: Keywords) -> Any:
    first = args[0].as_strided((), ())
    return _memcpy("aten::item", torch.empty_like(first, device="cpu"), first).item()


KERNELS = {"copy_": _copy, "_local_scalar_dense": _item}

"""Finds each operator a kernel that takes CPU tensors and does what CUDA's does."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..mock import UnsupportedError
from . import attention, cuda_only, dispatcher, normalization, rnn
from .dispatcher import replace, tensors_in

_OWN: dict[str, Callable[..., Any]] = {
    **attention.KERNELS,
    **cuda_only.KERNELS,
    **normalization.KERNELS,
    **rnn.CELLS,
}
# They take a `generator`, which their schemas do not have.
RANDOM = {"native_dropout", *attention.FORWARD}

_WIDER = {torch.half: torch.float, torch.bfloat16: torch.float, torch.chalf: torch.cfloat}
_NO_SUCH_TYPE = re.compile("not implemented for|Unsupported dtype|does not support|not supported")


def _find(name: str) -> Callable[..., Any] | None:
    if name in _OWN:
        return _OWN[name]
    operator = dispatcher.overload(name)
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"):
        return operator._op  # type: ignore[no-any-return]
    return torch._decomp.decomposition_table.get(operator)  # type: ignore[no-any-return]


def _in_single_precision(kernel: Callable[..., Any], narrow: list[Tensor], *call: Any) -> Any:
    """CUDA's kernels take half precision in more places than the CPU's."""
    wide = {id(it): it.to(_WIDER[it.dtype]) for it in narrow}
    args, kwargs = replace(call, lambda it: wide.get(id(it), it))
    results = kernel(*args, **kwargs)
    originals = {id(wide[id(it)]): it for it in narrow}
    real = narrow[0].dtype.to_real()
    narrower = {
        torch.float: real,
        torch.cfloat: torch.chalf if real == torch.half else torch.cfloat,
    }

    def narrowed(result: Tensor) -> Tensor:
        if (original := originals.get(id(result))) is not None:
            return original.resize_(result.shape).copy_(result)
        return result.to(narrower.get(result.dtype, result.dtype))

    return replace(results, narrowed)


@functools.cache
def for_cpu(name: str) -> Callable[..., Any]:
    kernel = _find(name)
    cannot = f"ctxcheck cannot execute aten::{name}"

    def call(*args: Any, **kwargs: Any) -> Any:
        if kernel is None:
            # Without --execute, its meta kernel may be all that is wanted.
            if any(it.is_meta for it in tensors_in(args)):
                return dispatcher.overload(name)(*args, **kwargs)
            raise UnsupportedError(f"{cannot}, which has no kernel for the CPU")
        try:
            return kernel(*args, **kwargs)
        except RuntimeError as error:
            is_missing = isinstance(error, NotImplementedError)
            if not (is_missing or _NO_SUCH_TYPE.search(str(error))):
                raise
            narrow = [it for it in tensors_in((*args, *kwargs.values())) if it.dtype in _WIDER]
            if not narrow:
                if is_missing:
                    raise UnsupportedError(f"{cannot}: {error}") from None
                raise
        return _in_single_precision(call, narrow, args, kwargs)

    return call

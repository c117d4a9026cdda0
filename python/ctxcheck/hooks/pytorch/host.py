"""The CPU's operators, as accesses by the host to pinned memory.

Passing through Python slows them all, so this starts at the first copy that could race with one.
"""

import atexit
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from ..mock import functions
from . import accesses, dispatcher, memory
from .dispatcher import Keywords, tensors_in, thread
from .streams import describe

# These look at no element.
_UNREAD = {"is_set_to", "resize_", "set_"}
_NAMES = {"_local_scalar_dense": "item"}
_tolist = Tensor.tolist


def is_shared(tensor: Tensor) -> bool:
    if not (tensor.is_cpu and memory.is_plain(tensor)):
        return False
    return bool(functions.is_shared(torch._C._data_address(tensor)))


@functools.cache
def _usage(name: str) -> accesses.Usage:
    return accesses.Usage(name.partition(".")[0], dispatcher.schema(name).arguments)


def _declare(name: str, args: dispatcher.Arguments, kwargs: Keywords) -> None:
    usage = _usage(name)
    named = usage.by_name(args, kwargs)
    tensors = [it for it in usage.tensors(named) if is_shared(it[1])]
    found = usage.accesses(named, tensors, has_values=True)
    functions.run_on_host(describe("aten::" + _NAMES.get(usage.packet, usage.packet), found))


@functools.cache
def _below_backend_select(bits: int) -> tuple[Any, bool]:
    """The keys that are left, and whether the CPU's is next."""
    keys = torch._C.DispatchKeySet.from_raw_repr(bits).remove(DispatchKey.BackendSelect)
    return keys, keys.highestPriorityTypeId() == DispatchKey.CPU


def _kernel(name: str) -> Callable[..., Any]:
    operator = functools.cache(lambda: dispatcher.overload(name))
    positions = functools.cache(lambda: dispatcher.tensor_positions(name))

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys, is_cpu = _below_backend_select(keys.raw_repr())
        was_in_kernel, thread.is_in_kernel = thread.is_in_kernel, True
        try:
            with torch._C.DisableTorchFunction():
                args = dispatcher.with_wrapped_numbers(args, positions())
                # A write must be known before it is made, or it would pass for one by NumPy.
                if (
                    is_cpu
                    and not was_in_kernel
                    and any(map(is_shared, tensors_in((*args, *kwargs.values()))))
                ):
                    _declare(name, args, kwargs)
                return operator().redispatch(keys, *args, **kwargs)
        finally:
            thread.is_in_kernel = was_in_kernel

    return dispatcher.never_compiled(call)


@dispatcher.never_compiled
@functools.wraps(_tolist)
def _declared_tolist(self: Tensor) -> Any:
    if not thread.is_in_kernel and type(self) in (Tensor, torch.nn.Parameter):
        with torch._C.DisableTorchFunction():
            if torch._C._has_storage(self) and is_shared(self):
                functions.run_on_host(describe("Tensor.tolist", [("read", self, None)]))
    return _tolist(self)


@functools.cache
def watch() -> None:
    # Every call passes this key just before its backend. Replacing the CPU's kernels instead would
    # mean calling them with Python's lock held, for which their own threads would then wait.
    key, taken = "BackendSelect", set(dispatcher.operators_with("BackendSelect"))
    names = [it for it in dispatcher.operators_with("CPU") if it.partition(".")[0] not in _UNREAD]
    names = [it for it in names if not (it in taken or dispatcher.is_view(it))] + ["copy_"]
    kernels = {name: _kernel(name) for name in names}
    library = dispatcher.register_functions(key, kernels, with_keyset=True)
    Tensor.tolist = _declared_tolist
    # Threads of C++ may outlive Python, and a forked child, such as a DataLoader's, has no CUDA.
    atexit.register(library.reset)
    os.register_at_fork(after_in_child=library.reset)

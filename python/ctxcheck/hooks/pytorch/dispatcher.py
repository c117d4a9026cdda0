"""Puts Python functions into PyTorch's dispatcher, which calls them on every thread."""

import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard
from torch._C._dynamo.eval_frame import set_eval_frame

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Kernel = Callable[[Arguments, Keywords], Any]
# An attribute of a module or a class, and its new value.
Patch = tuple[Any, str, Any]

# All that has had its turn by the time a backend's kernel runs.
_ABOVE_BACKENDS = (
    DispatchKeySet(DispatchKey.AutogradFunctionality)
    .add(DispatchKey.AutogradOther)
    .add(DispatchKey.AutogradNestedTensor)
    .add(DispatchKey.ADInplaceOrView)
    .add(DispatchKey.AutocastCPU)
    .add(DispatchKey.AutocastCUDA)
    .add(DispatchKey.Python)
    .add(DispatchKey.PythonTLSSnapshot)
)

# Kernels stay registered for as long as their library lives.
_libraries: list[Any] = []


class _Thread(threading.local):
    # Whether it is inside one of our kernels, whose own use of the CPU is not the program's.
    is_in_kernel = False


thread = _Thread()


def as_backend(kernel: Kernel) -> Callable[..., Any]:
    """Hides what `kernel` does from autograd, autocast, modes and torch.compile."""

    def call(*args: Any, **kwargs: Any) -> Any:
        frame_hook = set_eval_frame(None)
        was_in_kernel, thread.is_in_kernel = thread.is_in_kernel, True
        try:
            with _ExcludeDispatchKeyGuard(_ABOVE_BACKENDS), DisableTorchFunction():
                return kernel(args, kwargs)
        finally:
            thread.is_in_kernel = was_in_kernel
            set_eval_frame(frame_hook)

    return never_compiled(call)


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile from tracing a kernel that the dispatcher calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def register(key: str, kernels: Mapping[str, Kernel], namespace: str = "aten") -> None:
    functions = {name: as_backend(kernel) for name, kernel in kernels.items()}
    register_functions(key, functions, namespace)


def register_functions(
    key: str,
    functions: Mapping[str, Callable[..., Any]],
    namespace: str = "aten",
    with_keyset: bool = False,
) -> Any:
    # `torch.library` would refuse the program's own kernels for the same operators.
    library = torch._C._dispatch_library("IMPL", namespace, "")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, function in functions.items():
            library.impl(name, getattr(DispatchKey, key), function, with_keyset)
    return library


def operators_with(key: str, namespace: str = "aten") -> list[str]:
    """Those that have a kernel of their own for `key`, named as in `add.Tensor`."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return [it.partition("::")[2] for it in names if it.startswith(namespace + "::")]


def overload(name: str, namespace: str = "aten") -> Any:
    packet, _, which = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), which or "default")


def schema(name: str, namespace: str = "aten") -> Any:
    packet, _, which = name.partition(".")
    return torch._C._get_schema(f"{namespace}::{packet}", which)


def is_view(name: str) -> bool:
    return any(it.alias_info and not it.alias_info.is_write for it in schema(name).returns)


def generic(name: str, *args: Any, **kwargs: Any) -> Any:
    """Calls the kernel that serves all devices, which the CPU has not replaced with its own."""
    return overload(name).redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)


def _wrapped(number: complex) -> Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        return (torch.ones((), requires_grad=True, device="cpu") * number).grad_fn._saved_other


# Autograd's saved operand is the only wrapped number that Python can get hold of.
_WRAPPED = {type(it): _wrapped(it) for it in (True, 1, 1.0, 1j)}
NUMBERS = frozenset(_WRAPPED)


def wrap_number(number: complex) -> Tensor:
    """The tensor that PyTorch made of the 2 in `x * 2`, and that reached Python as a number again.

    An ordinary tensor would take part in type promotion.
    """
    return _wrap(number, repr(number))


@functools.lru_cache(maxsize=1024)
def _wrap(number: complex, _text: str) -> Tensor:
    """The text tells apart numbers that are equal, such as 0, 0.0 and -0.0."""
    wrapped = _WRAPPED[type(number)].data
    dtype = torch.uint64 if type(number) is int and number >= 1 << 63 else wrapped.dtype
    value = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    return wrapped.set_(value.untyped_storage(), 0, (), ())


def tensor_positions(name: str) -> list[int]:
    arguments = schema(name).arguments
    return [index for index, it in enumerate(arguments) if str(it.type) == "Tensor"]


def with_wrapped_numbers(args: Arguments, positions: list[int]) -> Arguments:
    for index in positions:
        if index < len(args) and type(args[index]) in NUMBERS:
            args = (*args[:index], wrap_number(args[index]), *args[index + 1 :])
    return args


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (list, tuple)) and value and type(value[0]) is not int:
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def replace(value: Any, by: Callable[[Any], Any], kind: type = Tensor) -> Any:
    """A copy of arguments or results, with `by` applied to each object of that kind."""
    if isinstance(value, kind):
        return by(value)
    if isinstance(value, (list, tuple)):
        items = [by(it) if type(it) is kind else replace(it, by, kind) for it in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {name: replace(item, by, kind) for name, item in value.items()}
    return value

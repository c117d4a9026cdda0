"""Recurrent layers. cuDNN cannot start, so they run step by step, as when it is turned off."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from . import dispatcher

_LAYERS = [
    f"{layer}.{form}"
    for layer in ("gru", "lstm", "rnn_relu", "rnn_tanh")
    for form in ("data", "input")
]

# The switch is the whole process's.
_switching = threading.RLock()


@contextlib.contextmanager
def _without_cudnn() -> Iterator[None]:
    with _switching:
        was_enabled = torch._C._get_cudnn_enabled()
        torch._C._set_cudnn_enabled(False)
        try:
            yield
        finally:
            torch._C._set_cudnn_enabled(was_enabled)


def _layer(name: str) -> Callable[..., Any]:
    layer = dispatcher.overload(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        with _without_cudnn():
            return layer._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    return dispatcher.never_compiled(call)


def register() -> None:
    # They are made of other operators, which autograd must see.
    layers = {name: _layer(name) for name in _LAYERS}
    dispatcher.register_functions("AutogradCUDA", layers)
    dispatcher.register_functions("CUDA", layers)


def _with_bias(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _with_bias(from_input, input_bias) + _with_bias(from_hidden, hidden_bias)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def _lstm_backward(
    by_hidden: Tensor | None,
    by_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if by_hidden is None and by_cell is None:
        return None, None, None
    i, f, g, o = gates.chunk(4, 1)
    squashed = cell.tanh()
    by_hidden = torch.zeros_like(cell) if by_hidden is None else by_hidden
    by_cell = _with_bias(by_hidden * o * (1 - squashed**2), by_cell)
    each = [
        by_cell * g * i * (1 - i),
        by_cell * old_cell * f * (1 - f),
        by_cell * i * (1 - g**2),
        by_hidden * squashed * o * (1 - o),
    ]
    by_gates = torch.cat(each, 1)
    return by_gates, by_cell * f, by_gates.sum(0) if has_bias else None


def _gru(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_r, input_z, input_n = _with_bias(from_input, input_bias).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = _with_bias(from_hidden, hidden_bias).chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return n + z * (hidden - n), torch.cat([r, z, n, hidden, hidden_n], 1)


def _gru_backward(grad: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    r, z, n, hidden, hidden_n = saved.chunk(5, 1)
    by_n = grad * (1 - z) * (1 - n**2)
    by_r, by_z = by_n * hidden_n * r * (1 - r), grad * (hidden - n) * z * (1 - z)
    by_gates = torch.cat([by_r, by_z, by_n], 1), torch.cat([by_r, by_z, by_n * r], 1)
    return *by_gates, grad * z, *(it.sum(0) if has_bias else None for it in by_gates)


CELLS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}

# What prepares for cuDNN, or asks whether it may be used.
KERNELS: dict[str, dispatcher.Kernel] = {
    "_cudnn_rnn_flatten_weight": lambda args, _: args[0][0].new_empty(0),
    "_use_cudnn_ctc_loss": lambda *_: False,
    "_use_cudnn_ctc_loss.Tensor": lambda *_: False,
}

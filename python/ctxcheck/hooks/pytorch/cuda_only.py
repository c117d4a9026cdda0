"""Small operators that have no CPU kernel, or one that does less than CUDA's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

aten = torch.ops.aten


def _dropout(
    input: Tensor, p: float, train: bool | None, *, generator: Generator
) -> tuple[Tensor, Tensor]:
    if train is False:
        return input.clone(), torch.ones_like(input, dtype=torch.bool)
    return _fused_dropout(input, 1 - p, generator=generator)


def _fused_dropout(input: Tensor, keep: float, *, generator: Generator) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(input, dtype=torch.bool).bernoulli_(keep, generator=generator)
    return input * mask * (1 / keep if keep else 0.0), mask


def _softmax(softmax: Any) -> Callable[..., Tensor]:
    return lambda input, dim, to_float: softmax(input.float() if to_float else input, dim, False)


def _softmax_backward(backward: Any) -> Callable[..., Tensor]:
    return lambda grad, output, dim, dtype: backward(grad, output, dim, grad.dtype).to(dtype)


def _with_out_dtype(product: Any) -> Callable[..., Tensor]:
    def kernel(*args: Any, **kwargs: Any) -> Tensor:
        *tensors, dtype = args
        return product(*(it.to(dtype) for it in tensors), **kwargs)

    return kernel


# cuDNN's sampler is bilinear, pads with zeros and aligns corners.
_CUDNN_SAMPLING = (0, 0, True)

KERNELS: dict[str, Callable[..., Any]] = {
    "native_dropout": _dropout,
    "_fused_dropout": lambda *args, generator: (
        (it := _fused_dropout(*args, generator=generator))[0],
        it[1].byte(),
    ),
    "_masked_scale": lambda input, mask, scale: input * mask * scale,
    "_softmax": _softmax(aten._softmax),
    "_log_softmax": _softmax(aten._log_softmax),
    "_softmax_backward_data": _softmax_backward(aten._softmax_backward_data),
    "_log_softmax_backward_data": _softmax_backward(aten._log_softmax_backward_data),
    "mm.dtype": _with_out_dtype(aten.mm),
    "bmm.dtype": _with_out_dtype(aten.bmm),
    "addmm.dtype": _with_out_dtype(aten.addmm),
    "baddbmm.dtype": _with_out_dtype(aten.baddbmm),
    "cudnn_grid_sampler": lambda *args: aten.grid_sampler_2d(*args, *_CUDNN_SAMPLING),
    "cudnn_grid_sampler_backward": lambda input, grid, grad: aten.grid_sampler_2d_backward(
        grad, input, grid, *_CUDNN_SAMPLING, [True, True]
    ),
}

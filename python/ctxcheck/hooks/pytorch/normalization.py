"""cuDNN's batch norm, and the steps of SyncBatchNorm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _cudnn_forward(input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return *aten.native_batch_norm(input, *rest), input.new_empty(0, dtype=torch.uint8)


def _cudnn_backward(input: Tensor, grad: Tensor, *rest: Any) -> Any:
    *statistics, epsilon, _reserve = rest
    return aten.native_batch_norm_backward(grad, input, *statistics, True, epsilon, [True] * 3)


def _wide(input: Tensor) -> Tensor:
    return input.to(torch.promote_types(input.dtype, torch.float))


def _other_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.dim())]


def _by_channel(input: Tensor, values: Tensor | None, default: float = 0) -> Tensor | float:
    return default if values is None else values.view(-1, *[1] * (input.dim() - 2))


def _statistics(input: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(input), _other_dims(input), correction=0)
    return mean, (variance + epsilon).rsqrt()


def _gather_statistics(
    input: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Merges the statistics of several processes, which have a row each."""
    weights = (torch.ones_like(means[:, 0]) * counts).unsqueeze(1)
    total = weights.sum()
    mean = (means * weights).sum(0) / total
    squares = (inverse_deviations**-2 - epsilon + (means - mean) ** 2) * weights
    squares = squares.where(weights > 0, 0).sum(0)
    for running, value in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (squares / total + epsilon).rsqrt()


def _normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    _: float,
) -> Tensor:
    normal = (input - _by_channel(input, mean)) * _by_channel(input, invstd)
    return (normal * _by_channel(input, weight, 1) + _by_channel(input, bias)).to(input.dtype)


def _backward_sums(
    grad: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    dims, dtype = _other_dims(input), (mean if weight is None else weight).dtype
    total = _wide(grad).sum(dims)
    centred = (_wide(grad) * (input - _by_channel(input, mean))).sum(dims)
    sums = total, centred, (centred * invstd).to(dtype), total.to(dtype, copy=True)
    return tuple(it if is_wanted else None for it, is_wanted in zip(sums, (wanted[0], *wanted)))


def _backward_input(grad: Tensor, input: Tensor, *rest: Any) -> Tensor:
    mean, invstd, weight, total, centred = (_by_channel(input, it, 1) for it in rest[:5])
    count = rest[5].sum()
    projected = total / count + (input - mean) * invstd**2 * centred / count
    return ((grad - projected) * invstd * weight).to(input.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "cudnn_batch_norm": _cudnn_forward,
    "cudnn_batch_norm_backward": _cudnn_backward,
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats": _gather_statistics,
    "batch_norm_gather_stats_with_counts": _gather_statistics,
    "batch_norm_elemt": _normalize,
    "batch_norm_backward_reduce": _backward_sums,
    "batch_norm_backward_elemt": _backward_input,
}

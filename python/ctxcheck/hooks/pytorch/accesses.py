"""What an operator does with each of its tensors. Its schema says most, and this says the rest."""

from typing import Any

import torch
from torch import Tensor

from . import indexing
from .dispatcher import Arguments, Keywords, tensors_in
from .streams import Access

_RUNNING = frozenset({"running_mean", "running_var"})
# They update these in training, though their schemas do not say so.
_BATCH_NORMS = {
    "_native_batch_norm_legit",
    "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
    "batch_norm_update_stats",
    "cudnn_batch_norm",
    "native_batch_norm",
}
# They write their gradients only to unscale them.
_FUSED_OPTIMIZERS = {"_fused_adagrad_", "_fused_adam_", "_fused_adamw_", "_fused_sgd_"}

# These take the shape of `self` or `input`, and none of its values.
_SHAPE_ONLY = (
    "_adaptive_avg_pool",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "fractional_max_pool",
    "max_pool",
    "nll_loss",
    "reflection_pad",
    "replication_pad",
)
# These replace all of `self`, so without values it is best left as zeros.
_OVERWRITING = {"bernoulli_", "fill_", "normal_", "random_", "uniform_", "zero_"}

# On a GPU these add to `self` atomically, unless asked to be deterministic.
_ATOMIC = {"index_add_", "scatter_add_"}
# With a `beta` of 0, these leave `self` unread.
_SCALED_BY_BETA = {"addbmm", "addmm", "addmv", "addr", "baddbmm"}

# A single number is passed by value, but not as one of these.
_NEVER_BY_VALUE = {"index", "target"}
# Besides single numbers, these may be on the CPU.
_ON_CPU = {"input_lengths", "lr", "scalars", "target_lengths"}
_INDEXED_FROM_CPU = {"_index_put_impl_", "index"}


class Usage:
    def __init__(self, packet: str, arguments: list[Any]) -> None:
        self.packet = packet
        self.parameters = [it.name for it in arguments]
        self.defaults = {it.name: it.default_value for it in arguments}
        self.tensor_parameters = [it.name for it in arguments if "Tensor" in str(it.type)]
        self.mutable = frozenset(it.name for it in arguments if it.is_write)
        self.overwritten = {it.name for it in arguments if it.is_out}
        if packet in _OVERWRITING:
            self.overwritten.add("self")
        is_shape_only = packet.startswith(_SHAPE_ONLY) and "backward" in packet
        self.unread = {"self"} if is_shape_only else set()
        self.is_scaled = packet in _SCALED_BY_BETA
        self.is_atomic = packet in _ATOMIC
        self.selector = indexing.SELECTORS.get(packet)

    def by_name(self, args: Arguments, kwargs: Keywords) -> Keywords:
        named = {**self.defaults, **kwargs}
        named.update(zip(self.parameters, args))
        return named

    def tensors(self, named: Keywords) -> list[tuple[str, Tensor]]:
        found = []
        for name in self.tensor_parameters:
            value = named[name]
            if type(value) is Tensor:
                found.append((name, value))
            elif value is not None:
                found += [(name, it) for it in tensors_in(value)]
        return found

    def written(self, named: Keywords) -> frozenset[str]:
        if self.packet in _BATCH_NORMS:
            is_training = named.get("training", True)
            return self.mutable | _RUNNING if is_training else self.mutable - _RUNNING
        if self.packet in _FUSED_OPTIMIZERS and named["grad_scale"] is None:
            return self.mutable - {"grads"}
        return self.mutable

    def takes_cpu(self, name: str, tensor: Tensor) -> bool:
        if name == "indices":
            return self.packet in _INDEXED_FROM_CPU
        if name == "targets":
            return "ctc_loss" in self.packet
        return name in _ON_CPU or (tensor.dim() == 0 and name not in _NEVER_BY_VALUE)

    def accesses(
        self,
        named: Keywords,
        tensors: list[tuple[str, Tensor]],
        has_values: bool,
        clears: bool = False,
    ) -> list[Access]:
        # By identity, as `x * x` is one access.
        found: dict[tuple[str, int, bool], Access] = {}
        written_names = self.written(named)
        for name, tensor in tensors:
            if name in self.unread or (name == "self" and self.is_scaled and named["beta"] == 0):
                continue
            usage, selection = "write" if name in written_names else "read", None
            if clears and name in self.overwritten:
                usage = "clear"
            elif self.is_atomic and usage == "write" and tensor.is_cuda:
                is_ordered = torch.are_deterministic_algorithms_enabled()
                usage = "write" if is_ordered else "accumulate"
            if self.selector is not None and name == self.selector.argument:
                selection = self.selector.select(tensor, named, has_values)
            found[usage, id(tensor), selection is None] = usage, tensor, selection
        return list(found.values())


def device_mismatch(
    packet: str, named: Keywords, first: torch.device, second: torch.device
) -> RuntimeError:
    """Programs match on the start of PyTorch's messages."""
    if packet in _INDEXED_FROM_CPU and named["self"].is_cpu:
        return RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    return RuntimeError(
        "Expected all tensors to be on the same device, "
        f"but found at least two devices, {first} and {second}!"
    )

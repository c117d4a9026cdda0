"""Decides which of PyTorch's kernels are replaced, and by what."""

import functools

import torch
import torch.cuda.nccl

from . import callers, copies, deferred, dispatcher, nccl, other_layouts, rnn, sharing
from .operators import Operator

# These launch nothing.
NATIVE = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_nested_compute_contiguous_strides_offsets",
    "_use_miopen_ctc_loss",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
}

# These are registered for all devices at once, and reach CUDA's kernels behind the dispatcher.
BYPASSING = ["_convolution", "convolution"]


def register_all() -> None:
    own = {**copies.KERNELS, **rnn.KERNELS}
    names = [it for it in dispatcher.operators_with("CUDA") if it.partition(".")[0] not in NATIVE]
    names = [it for it in names if not dispatcher.is_view(it)] + BYPASSING
    kernels = {name: lazily(name) for name in names} | own
    # What can fail in a release that we do not know comes first, and leaves PyTorch as it was.
    patches = callers.patches() + deferred.patches() + nccl.patches() + sharing.patches()
    patches.append((torch._C, "_cuda_sleep", sleep))
    collectives = nccl.kernels()
    dispatcher.register("CUDA", kernels)
    dispatcher.register("CUDA", collectives, "c10d")
    other_layouts.register()
    rnn.register()
    # TorchScript would compile kernels of its own in place of the operators.
    torch._C._jit_override_can_fuse_on_gpu(False)
    for owner, name, replacement in patches:
        setattr(owner, name, replacement)


def lazily(name: str) -> dispatcher.Kernel:
    """A program uses few of the operators, and reading each one's schema would slow its start."""
    operator = functools.cache(lambda: Operator(name))
    return lambda args, kwargs: operator().run(args, kwargs)


def sleep(cycles: int) -> None:
    """Tests hold a stream up with this. The checker needs no delay to see what they look for."""
    torch.cuda.init()

"""The operators in which the host waits for the current stream. Correct programs may rely on that.

tests/libraries/pytorch/gpu-answers.json has what a GPU did.
"""

import torch

from .dispatcher import Keywords

NEVER = 0
# It waits to check its result, or for a library of NVIDIA's, at least for some inputs.
AT_TIMES = 1
# What it returns to Python, or the shape of that, depends on values.
NEEDS_VALUES = 2

_NEED_VALUES = {
    "_nested_tensor_from_mask",
    "_nested_tensor_from_mask_left_aligned",
    "_to_sparse",
    "_to_sparse_bsc",
    "_to_sparse_bsr",
    "_to_sparse_csc",
    "_to_sparse_csr",
    "_unique",
    "_unique2",
    "bincount",
    "equal",
    "masked_select",
    "nonzero",
    "unique_consecutive",
    "unique_dim",
    "unique_dim_consecutive",
}

_AT_TIMES: set[str] = set()


def of(packet: str, named: Keywords) -> int:
    if packet in _NEED_VALUES:
        return NEEDS_VALUES
    if packet == "repeat_interleave":
        return NEEDS_VALUES if named["output_size"] is None else NEVER
    if packet in ("index", "_index_put_impl_"):
        indices = [it for it in named["indices"] if it is not None]
        if any(it.dtype in (torch.bool, torch.uint8) for it in indices):
            return NEEDS_VALUES if packet == "index" else AT_TIMES
        # They are uploaded first, by a blocking copy.
        return AT_TIMES if any(it.is_cpu for it in indices) else NEVER
    return AT_TIMES if packet in _AT_TIMES else NEVER

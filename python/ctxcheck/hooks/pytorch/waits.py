"""The operators in which the host waits for the current stream. Correct programs may rely on that.

tests/libraries/pytorch/gpu-waits.json has what a GPU did.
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

_AT_TIMES = {
    "_ctc_loss",
    "_ctc_loss_backward",
    "_linalg_eigh",
    "_linalg_svd",
    "cholesky",
    "histc",
    "isin",
    "linalg_eig",
    "linalg_ldl_factor_ex",
    "linalg_ldl_solve",
    "linalg_lstsq",
    "linalg_lu",
    "linalg_lu_factor_ex",
    "linalg_matrix_exp",
    "mode",
    "segment_reduce",
}
# They look at this argument on the host, if it is a tensor of the device.
_INSPECTED = {"index_fill_": "value", "masked_fill_": "value", "normal": "std"}


def of(packet: str, named: Keywords) -> int:
    if packet in _NEED_VALUES:
        return NEEDS_VALUES
    if packet == "repeat_interleave":
        return NEEDS_VALUES if named["output_size"] is None else NEVER
    if packet in ("index", "_index_put_impl_"):
        indices = [it for it in named["indices"] if it is not None]
        if any(it.dtype in (torch.bool, torch.uint8) for it in indices):
            if packet == "index":
                return NEEDS_VALUES
            # PyTorch makes a masked fill of `x[mask] = 0`.
            values = named["values"]
            is_fill = len(indices) == 1 and values.numel() == 1 and not named["accumulate"]
            return NEVER if is_fill and values.is_cpu and indices[0].is_cuda else AT_TIMES
        # They are uploaded first, by a blocking copy.
        return AT_TIMES if any(it.is_cpu for it in indices) else NEVER
    if packet in _INSPECTED:
        return AT_TIMES if getattr(named[_INSPECTED[packet]], "is_cuda", False) else NEVER
    return AT_TIMES if packet in _AT_TIMES else NEVER

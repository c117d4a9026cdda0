"""Sparse, nested and quantized tensors. These of their operators launch kernels of their own."""

from typing import Any

from torch import Tensor

from . import dispatcher, memory
from .dispatcher import Arguments, Keywords, replace, tensors_in

_SPARSE = """
    _coalesce _sparse_csr_prod _sparse_csr_sum _sparse_log_softmax
    _sparse_log_softmax_backward_data _sparse_mask_projection _sparse_softmax
    _sparse_softmax_backward_data _sparse_sparse_matmul _sparse_sum_backward _to_dense _to_sparse
    _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr add add_ addmm addmm_ addmv baddbmm
    bmm hspmm index_select mm mul mul_ mv sparse_mask sparse_sampled_addmm sub sub_ sum
    triangular_solve
"""
_NESTED = """
    _native_multi_head_attention _nested_tensor_softmax_with_shape _transform_bias_rescale_qkv
    _transformer_encoder_layer_fwd add add_ bmm matmul mul mul_ native_layer_norm
    native_layer_norm_backward to_padded_tensor
"""
_PACKETS = {
    "SparseCUDA": _SPARSE,
    "SparseCsrCUDA": _SPARSE,
    "NestedTensorCUDA": _NESTED,
    "QuantizedCUDA": "dequantize int_repr",
}


def _through_the_host(name: str, args: Arguments, kwargs: Keywords) -> Any:
    """The copies to the host and back are what the checker sees."""
    args = dispatcher.with_wrapped_numbers(args, dispatcher.tensor_positions(name))
    on_device = [it for it in tensors_in((*args, *kwargs.values())) if it.is_cuda]
    copies = {id(it): it.cpu() for it in on_device}
    cpu_args, cpu_kwargs = replace((args, kwargs), lambda it: copies.get(id(it), it))
    results = dispatcher.overload(name)(*cpu_args, **cpu_kwargs)
    originals = {id(copies[id(it)]): it for it in on_device}

    def back(result: Tensor) -> Tensor:
        uploaded = result.to(on_device[0].device)
        original = originals.get(id(result))
        if original is None:
            return uploaded
        if memory.is_plain(original):
            original.resize_(result.shape)
        elif not (original.is_sparse or original.is_nested):
            original.resize_as_sparse_(uploaded)
        return original.copy_(uploaded)

    return replace(results, back)


def _kernel(name: str) -> dispatcher.Kernel:
    return lambda args, kwargs: _through_the_host(name, args, kwargs)


def register() -> None:
    for key, packets in _PACKETS.items():
        wanted = packets.split()
        names = [it for it in dispatcher.operators_with(key) if it.partition(".")[0] in wanted]
        dispatcher.register(key, {name: _kernel(name) for name in names})

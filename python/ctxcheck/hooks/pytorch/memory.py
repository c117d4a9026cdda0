"""CPU tensors over the mock's device memory."""

import functools

import torch
from torch import Tensor
from torch._C import _data_address

from .. import mock

CPU = torch.device("cpu")
_MOST_REMEMBERED = 4096
_releases = 0


def note_releases(releases: int) -> None:
    """Forgets all addresses if the mock has unmapped any."""
    global _releases
    if releases != _releases:
        _whole.cache_clear()
        _place.cache_clear()
        _releases = releases


@functools.lru_cache(_MOST_REMEMBERED)
def _whole(address: int, size: int, dtype: torch.dtype) -> Tensor:
    if size == 0:
        return torch.empty(0, dtype=dtype, device=CPU)
    on_host = mock.functions.map(address, size)
    if on_host < 0:
        cause = mock.error_text(on_host)
        raise RuntimeError(f"ctxcheck cannot reach the {size} bytes at {address:#x}: {cause}")
    storage = torch._C._construct_storage_from_data_pointer(on_host, CPU, size)
    return torch.empty(0, dtype=dtype, device=CPU).set_(storage)


def _with_lazy_bits(view: Tensor, is_conj: bool, is_neg: bool) -> Tensor:
    if is_conj or is_neg:
        torch._C._set_conj(view, is_conj)
        torch._C._set_neg(view, is_neg)
    return view


class Place:
    """Where a tensor lies. Like a kernel's argument, it does not keep that memory alive."""

    def __init__(
        self,
        base: int,
        size: int,
        dtype: torch.dtype,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
        *lazy_bits: bool,
    ) -> None:
        self._storage, self._geometry = (base, size, dtype), (shape, strides, offset)
        self._lazy_bits = lazy_bits
        self._shared_view: Tensor | None = None
        self.json_fields = (
            f'"address":{base + offset * dtype.itemsize},"dtype":"{str(dtype).partition(".")[2]}",'
            f'"element_size":{dtype.itemsize},"shape":{list(shape)},"strides":{list(strides)}'
        )

    def view(self) -> Tensor:
        """The same bytes, for the CPU. Views share a storage, so overlaps are still refused."""
        return self._in(_whole(*self._storage))

    def view_if_still_there(self) -> Tensor:
        """For deferred work, before which the memory may have been given back."""
        return self._in(_whole.__wrapped__(*self._storage))

    def _in(self, whole: Tensor) -> Tensor:
        return _with_lazy_bits(whole.as_strided(*self._geometry), *self._lazy_bits)

    def shared_view(self) -> Tensor:
        """For a caller that will not resize it. A new one costs as much as a small kernel."""
        if self._shared_view is None:
            self._shared_view = self.view()
        return self._shared_view


# The caching allocator hands out the same few places again and again.
_place = functools.lru_cache(_MOST_REMEMBERED)(Place)


def place(tensor: Tensor) -> Place:
    return _place(
        _data_address(tensor),
        tensor.untyped_storage().nbytes(),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset(),
        tensor.is_conj(),
        tensor.is_neg(),
    )


def writable_place(tensor: Tensor) -> Place:
    # This gives a copy-on-write storage bytes of its own.
    tensor.untyped_storage().data_ptr()
    return place(tensor)


def view(tensor: Tensor) -> Tensor:
    return writable_place(tensor).view()


def is_plain(tensor: Tensor) -> bool:
    """Whether its strides say all about where its elements are."""
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)

"""CPU tensors over the mock's device memory."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import mock

CPU = torch.device("cpu")
_MOST_REMEMBERED = 4096

# By address, size and type. The caching allocator hands out the same few again and again.
_storages: dict[tuple[int, int, torch.dtype], Tensor] = {}
# The views that are only read, or copied into. Making one costs as much as a small kernel does.
_views: dict[tuple[Any, ...], Tensor] = {}
_releases = 0


def note_releases(releases: int) -> None:
    """Forgets all addresses if the mock has unmapped any."""
    global _releases
    if releases != _releases:
        _forget()
        _releases = releases


def _forget() -> None:
    _storages.clear()
    _views.clear()


def _map(address: int, size: int, dtype: torch.dtype) -> Tensor:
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


def view(tensor: Tensor) -> Tensor:
    """The same bytes, for the CPU. Views keep sharing a storage, so overlaps are still refused."""
    storage = tensor.untyped_storage()
    key = (storage.data_ptr(), storage.nbytes(), tensor.dtype)
    whole = _storages.get(key)
    if whole is None:
        if len(_storages) >= _MOST_REMEMBERED:
            _forget()
        whole = _storages[key] = _map(*key)
    strided = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return _with_lazy_bits(strided, tensor.is_conj(), tensor.is_neg())


def shared_view(tensor: Tensor) -> Tensor:
    """Like `view`, for a caller that will not resize it."""
    storage = tensor.untyped_storage()
    key = (
        storage.data_ptr(),
        storage.nbytes(),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset(),
        tensor.is_conj(),
        tensor.is_neg(),
    )
    found = _views.get(key)
    if found is None:
        if len(_views) >= _MOST_REMEMBERED:
            _views.clear()
        found = _views[key] = view(tensor)
    return found


@dataclass(frozen=True)
class Place:
    """Where a tensor lies. Like a kernel's argument, it does not keep that memory alive."""

    storage: tuple[int, int, torch.dtype]
    geometry: tuple[tuple[int, ...], tuple[int, ...], int]
    lazy_bits: tuple[bool, bool]

    @staticmethod
    def of(tensor: Tensor) -> "Place":
        storage = tensor.untyped_storage()
        return Place(
            (storage.data_ptr(), storage.nbytes(), tensor.dtype),
            (tensor.shape, tensor.stride(), tensor.storage_offset()),
            (tensor.is_conj(), tensor.is_neg()),
        )

    def view(self) -> Tensor:
        return _with_lazy_bits(_map(*self.storage).as_strided(*self.geometry), *self.lazy_bits)


def is_plain(tensor: Tensor) -> bool:
    """Whether its strides say all about where its elements are."""
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)

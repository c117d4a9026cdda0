"""A small library on the driver API, with one common bug for adapter.py to find."""

import ctypes
import functools

VERSION = "0.1"
# NOT_INITIALIZED and INVALID_CONTEXT
NO_CONTEXT = 3, 201

libcuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if status := getattr(libcuda, name)(*arguments):
        raise RuntimeError(f"{name} gave error {status}")


@functools.cache
def primary(device: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def get_device() -> int | None:
    device = ctypes.c_int()
    status = libcuda.cuCtxGetDevice(ctypes.byref(device))
    if status not in (0, *NO_CONTEXT):
        raise RuntimeError(f"cuCtxGetDevice gave error {status}")
    return None if status else device.value


def set_device(device: int) -> None:
    call("cuCtxSetCurrent", primary(device))


class OnDevice:
    def __init__(self, device: int) -> None:
        self.device = device

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", primary(self.device))

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", None)


class Buffer:
    def __init__(self, size: int) -> None:
        address = ctypes.c_uint64()
        self.size, self.device = size, get_device() or 0
        with OnDevice(self.device):
            call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        self.address = address.value

    def clear(self) -> None:
        # The bug: this should be `with OnDevice(self.device)`.
        set_device(self.device)
        call("cuMemsetD8_v2", ctypes.c_uint64(self.address), 0, ctypes.c_size_t(self.size))

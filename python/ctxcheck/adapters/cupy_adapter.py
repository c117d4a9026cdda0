"""CuPy."""

from typing import Any

import cupy
import numpy

LIBRARY = f"cupy {cupy.__version__}"
CONTRACT = [
    # It is built on the runtime API, and knows devices rather than contexts.
    "default-device",
    "by-device",
    # `Device` and `Stream` are separate scopes, and a stream refuses any device but its own.
    "separate-scopes",
    "streams-need-their-device",
]


def use_device(device: int) -> None:
    cupy.cuda.Device(device).use()


def device_scope(device: int) -> Any:
    return cupy.cuda.Device(device)


def current_device() -> Any:
    return cupy.cuda.Device().id


def device_count() -> Any:
    return cupy.cuda.runtime.getDeviceCount()


def make_stream() -> Any:
    return cupy.cuda.Stream()


def adopt_stream(handle: int, device: int) -> Any:
    return cupy.cuda.ExternalStream(handle, device)


def default_stream() -> Any:
    return cupy.cuda.Stream.null


def per_thread_stream() -> Any:
    return cupy.cuda.Stream.ptds


def stream_handle(stream: Any) -> Any:
    return stream.ptr


def use_stream(stream: Any) -> None:
    stream.use()


def stream_scope(stream: Any) -> Any:
    return stream


def current_stream() -> Any:
    return cupy.cuda.get_current_stream()


def work() -> None:
    cupy.zeros(4)


def allocate() -> Any:
    array = cupy.empty(4)
    cupy.cuda.get_current_stream().synchronize()
    return array


def upload() -> Any:
    array = cupy.asarray(numpy.ones(4))
    cupy.cuda.get_current_stream().synchronize()
    return array


def download(array: Any) -> None:
    array.get()


def duplicate(array: Any) -> Any:
    copy = cupy.empty_like(array)
    copy.data.copy_from_device_async(array.data, array.nbytes)
    cupy.cuda.get_current_stream().synchronize()
    return copy


def record() -> Any:
    return cupy.cuda.get_current_stream().record()


def wait(event: Any) -> None:
    cupy.cuda.get_current_stream().wait_event(event)


def free_pool() -> None:
    cupy.get_default_memory_pool().free_all_blocks()


def locate(array: Any) -> tuple[int, int]:
    return array.device.id, array.data.ptr


OPERATIONS = {
    allocate: {"makes": "array", "memory": locate, "needs_context": True},
    upload: {"makes": "array", "memory": locate, "on_current_stream": True},
    download: {"takes": ["array"], "needs_context": True},
    duplicate: {"takes": ["array"], "makes": "array", "memory": locate, "on_current_stream": True},
    record: {"makes": "event", "on_current_stream": True},
    wait: {"takes": ["event"], "on_current_stream": True},
    free_pool: {"needs_context": True},
}

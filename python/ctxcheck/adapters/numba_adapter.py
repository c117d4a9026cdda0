"""numba-cuda. It has no current stream."""

from importlib.metadata import version
from typing import Any

import numpy
from numba import cuda

LIBRARY = f"numba-cuda {version('numba-cuda')}"
CONTRACT = [
    # `select_device` pushes its context, and `close` pops all that it has pushed.
    "use-pushes",
    # Its manual says that it works in primary contexts only, and it raises an error in others.
    "refuses-private-contexts",
]


def init(device: int) -> Any:
    return cuda.gpus[device].compute_capability


def use_device(device: int) -> None:
    cuda.select_device(device)


def device_scope(device: int) -> Any:
    return cuda.gpus[device]


def current_device() -> Any:
    return getattr(cuda.gpus.current, "id", None)


def make_stream() -> Any:
    return cuda.stream()


def stream_handle(stream: Any) -> int:
    return int(getattr(stream.handle, "value", stream.handle))


def allocate() -> Any:
    return cuda.device_array(4)


def upload() -> Any:
    array = cuda.to_device(numpy.ones(4))
    cuda.synchronize()
    return array


def download(array: Any) -> None:
    array.copy_to_host()


def pin() -> Any:
    return cuda.pinned_array(4)


def record() -> Any:
    event = cuda.event()
    event.record()
    return event


def wait(event: Any) -> None:
    event.wait()


def synchronize() -> None:
    cuda.synchronize()


def locate(array: Any) -> tuple[int, int]:
    return array.gpu_data.context.device.id, array.__cuda_array_interface__["data"][0]


OPERATIONS = {
    allocate: {"makes": "array", "memory": locate, "needs_context": True},
    upload: {"makes": "array", "memory": locate, "on_current_stream": True},
    download: {"takes": ["array"], "needs_context": True},
    pin: {"makes": "pinned", "needs_context": True},
    record: {"makes": "event", "on_current_stream": True},
    wait: {"takes": ["event"], "on_current_stream": True},
    synchronize: {"needs_context": True},
}

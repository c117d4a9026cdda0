"""cuda.core. It has no scopes and no current stream, and keeps to the default contract."""

import threading
from importlib.metadata import version
from typing import Any

from cuda.core import Device, Stream

LIBRARY = f"cuda-core {version('cuda-core')}"

chosen = threading.local()


def ready(device: int | None = None) -> Any:
    """Its manual asks that a thread calls `set_current` on a device before making things there."""
    found = Device(device)
    if str(found.device_id) not in vars(chosen):
        raise NotImplementedError
    return found


def init(device: int) -> None:
    Device(device)


def use_device(device: int) -> None:
    Device(device).set_current()
    setattr(chosen, str(device), True)


def make_stream(device: int) -> Any:
    return ready(device).create_stream()


def adopt_stream(handle: int, device: int) -> Any:
    return Stream.from_handle(handle)


def stream_handle(stream: Any) -> int:
    return int(stream.handle)


def work_on(stream: Any) -> None:
    stream.device.memory_resource.allocate(16, stream=stream).close(stream)


def allocate() -> Any:
    device = ready()
    buffer = device.allocate(16, stream=device.default_stream)
    device.default_stream.sync()
    return buffer


def fill(buffer: Any) -> None:
    device = ready()
    if device.device_id != buffer.device_id:
        raise NotImplementedError
    buffer.fill(0, stream=device.default_stream)
    device.default_stream.sync()


def record() -> Any:
    return ready().default_stream.record()


def wait(event: Any) -> None:
    ready().default_stream.wait(event)


def query(event: Any) -> None:
    event.sync()


def synchronize() -> None:
    ready().sync()


def locate(buffer: Any) -> tuple[int, int]:
    return buffer.device_id, int(buffer.handle)


OPERATIONS = {
    allocate: {"makes": "buffer", "memory": locate, "on_current_stream": True},
    fill: {"takes": ["buffer"], "on_current_stream": True},
    record: {"makes": "event", "needs_context": True},
    wait: {"takes": ["event"], "on_current_stream": True},
    query: {"takes": ["event"]},
    synchronize: {"needs_context": True},
}

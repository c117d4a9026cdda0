"""The adapter from docs/adapters.md. Try `ctxcheck check examples/adapter.py`."""

import tinygpu

LIBRARY = f"tinygpu {tinygpu.VERSION}"


def use_device(device: int) -> None:
    tinygpu.set_device(device)


def device_scope(device: int) -> tinygpu.OnDevice:
    return tinygpu.OnDevice(device)


def current_device() -> int | None:
    return tinygpu.get_device()


def allocate() -> tinygpu.Buffer:
    return tinygpu.Buffer(16)


def clear(buffer: tinygpu.Buffer) -> None:
    buffer.clear()


def locate(buffer: tinygpu.Buffer) -> tuple[int, int]:
    return buffer.device, buffer.address


OPERATIONS = {
    allocate: {"makes": "buffer", "memory": locate, "needs_context": True},
    clear: {"takes": ["buffer"]},
}

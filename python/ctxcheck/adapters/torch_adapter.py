"""PyTorch."""

from typing import Any

import torch

LIBRARY = f"torch {torch.__version__}"
# Its large process is slow to fork.
CASES = 120
CONTRACT = [
    # It is built on the runtime API, and knows devices rather than contexts.
    "default-device",
    "by-device",
    # `torch.cuda.device` changes the device alone, and `torch.cuda.stream` two devices' streams.
    "separate-scopes",
    # It does not go back to a device that has no context yet, as that would make one.
    "lazy-return",
]


def use_device(device: int) -> None:
    torch.cuda.set_device(device)


def device_scope(device: int) -> Any:
    return torch.cuda.device(device)


def current_device() -> Any:
    return torch.cuda.current_device()


def device_count() -> Any:
    return torch.cuda.device_count()


def make_stream(device: int) -> Any:
    return torch.cuda.Stream(device)


def adopt_stream(handle: int, device: int) -> Any:
    return torch.cuda.ExternalStream(handle, device)


def default_stream(device: int) -> Any:
    return torch.cuda.default_stream(device)


def stream_handle(stream: Any) -> Any:
    return stream.cuda_stream


def use_stream(stream: Any) -> None:
    torch.cuda.set_stream(stream)


def stream_scope(stream: Any) -> Any:
    return torch.cuda.stream(stream)


def current_stream() -> Any:
    return torch.cuda.current_stream()


def work() -> None:
    torch.zeros(4, device="cuda")


def allocate() -> Any:
    tensor = torch.empty(4, device="cuda")
    torch.cuda.current_stream().synchronize()
    return tensor


def upload() -> Any:
    return torch.ones(4).cuda()


def download(tensor: Any) -> None:
    tensor.cpu()


def record() -> Any:
    return torch.cuda.current_stream().record_event()


def wait(event: Any) -> None:
    event.wait()


def query(event: Any) -> None:
    event.query()


def synchronize() -> None:
    torch.cuda.synchronize()


def empty_cache() -> None:
    torch.cuda.empty_cache()


def locate(tensor: Any) -> tuple[int, int]:
    return tensor.device.index, tensor.data_ptr()


OPERATIONS = {
    allocate: {"makes": "tensor", "memory": locate, "needs_context": True},
    upload: {"makes": "tensor", "memory": locate, "on_current_stream": True},
    download: {"takes": ["tensor"]},
    record: {"makes": "event", "on_current_stream": True},
    wait: {"takes": ["event"], "on_current_stream": True},
    query: {"takes": ["event"]},
    synchronize: {"needs_context": True},
    empty_cache: {},
}

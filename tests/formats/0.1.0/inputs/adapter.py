"""A correct library, and its adapter, with every function and setting that release 0.1.0 read."""

import ctypes
import threading
from typing import Any

LIBRARY = "sample 1.0"
CASES = 20
CONTRACT = ["lazy-return"]
FORK = True

driver = ctypes.CDLL("libcuda.so.1")
local = threading.local()
primaries: dict[int, ctypes.c_void_p] = {}

# A device, and a handle.
Stream = tuple[int, int]


def _call(name: str, *arguments: object) -> None:
    if status := getattr(driver, name)(*arguments):
        raise RuntimeError(f"{name} gave error {status}")


def _primary(device: int) -> ctypes.c_void_p:
    if device not in primaries:
        _call("cuInit", 0)
        context = primaries[device] = ctypes.c_void_p()
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return primaries[device]


def _top() -> int | None:
    context = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context.value


def _chosen() -> Any:
    return vars(local).setdefault("chosen", {})


def _saved() -> Any:
    return vars(local).setdefault("saved", [])


def init(device: int) -> None:
    _primary(device)


def use_device(device: int) -> None:
    _call("cuCtxSetCurrent", _primary(device))


def use_stream(stream: Stream) -> None:
    context = ctypes.c_void_p()
    if stream[1] > 2:
        _call("cuStreamGetCtx", ctypes.c_void_p(stream[1]), ctypes.byref(context))
    _call("cuCtxSetCurrent", context or _primary(stream[0]))
    _chosen()[_top()] = stream


def _enter(opener: str, device: int, stream: Stream | None) -> None:
    _call("cuCtxPushCurrent_v2", _primary(device))
    _saved().append((opener, dict(_chosen())))
    if stream:
        use_stream(stream)


def _leave() -> object:
    opener, local.chosen = _saved().pop()
    _call("cuCtxPopCurrent_v2", None)
    return opener


def push_device(device: int) -> None:
    _enter("push", device, None)


def push_stream(stream: Stream) -> None:
    _enter("push", stream[0], stream)


def pop() -> None:
    if not _saved() or _saved()[-1][0] != "push":
        raise RuntimeError("nothing to pop")
    _leave()


class Scope:
    def __init__(self, device: int, stream: Stream | None = None) -> None:
        self.device, self.stream = device, stream

    def __enter__(self) -> None:
        _enter("with", self.device, self.stream)

    def __exit__(self, *_: object) -> None:
        while _leave() != "with":
            pass


def device_scope(device: int) -> Scope:
    return Scope(device)


def stream_scope(stream: Stream) -> Scope:
    return Scope(stream[0], stream)


def make_stream(device: int) -> Stream:
    handle = ctypes.c_void_p()
    with Scope(device):
        _call("cuStreamCreate", ctypes.byref(handle), 1)
    return device, handle.value or 0


def adopt_stream(handle: int, device: int) -> Stream:
    return device, handle


def default_stream(device: int) -> Stream:
    return device, 0


def per_thread_stream(device: int) -> Stream:
    return device, 2


def stream_handle(stream: Stream) -> int:
    return stream[1]


def current_device() -> int | None:
    device = ctypes.c_int()
    return None if driver.cuCtxGetDevice(ctypes.byref(device)) else device.value


def current_stream() -> Any:
    return _chosen().get(_top(), (current_device(), 0)) if _top() else None


def allocate() -> tuple[int | None, int]:
    address = ctypes.c_uint64()
    _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4))
    return current_device(), address.value


def _fill(address: int, handle: int) -> None:
    _call(
        "cuMemsetD8Async", ctypes.c_uint64(address), 0, ctypes.c_size_t(4), ctypes.c_void_p(handle)
    )


def work() -> None:
    _fill(allocate()[1], current_stream()[1])


def work_on(stream: Stream) -> None:
    with stream_scope(stream):
        work()


def launch() -> None:
    work()


def read(memory: tuple[int, int]) -> int:
    return memory[1]


def locate(memory: tuple[int, int]) -> tuple[int, int]:
    return memory


OPERATIONS: dict[Any, dict[str, Any]] = {
    allocate: {"makes": "memory", "memory": locate, "needs_context": True},
    launch: {"on_current_stream": True},
    read: {"takes": ["memory"]},
}

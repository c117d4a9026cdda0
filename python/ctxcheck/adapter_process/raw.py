"""Direct driver calls. Foreign steps use them, and scripts get a copy of those they need."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

libcuda = ctypes.CDLL("libcuda.so.1")
switcher = libcuda
retained: dict[int, ctypes.c_void_p] = {}


def cu(call: str, *arguments: object) -> None:
    status = getattr(libcuda, call)(*arguments)
    if status != 0:
        raise RuntimeError(f"{call} gave error {status}")


def fail_call(nth: int) -> None:
    """Makes this thread's nth call from now on fail, or with 0 none. It needs `ctxcheck run`."""
    libcuda.ctxcheck_mock_fail(nth)


def begin_overlap(second: bool, *points: int) -> None:
    """Gives way before call N at point 2N - 1, and after it at 2N. It needs `ctxcheck run`."""
    # Python would otherwise switch threads too, by the clock.
    sys.setswitchinterval(1)
    array = (ctypes.c_uint32 * len(points))(*points)
    switcher.ctxcheck_overlap_begin(second, array, ctypes.c_size_t(len(points)))


def end_overlap(second: bool) -> int:
    """Waits for the other step, and gives the number of times that this one gave way."""
    preempted = int(switcher.ctxcheck_overlap_end(second))
    sys.setswitchinterval(0.005)
    return preempted


def limit_devices(count: int) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:count])


def drivers_count() -> int | None:
    count = ctypes.c_int()
    return None if libcuda.cuDeviceGetCount(ctypes.byref(count)) else count.value


def retain_primary(device: int) -> ctypes.c_void_p:
    if device not in retained:
        cu("cuInit", 0)
        context = ctypes.c_void_p()
        cu("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        retained[device] = context
    return retained[device]


def release_primary(device: int) -> None:
    del retained[device]
    cu("cuDevicePrimaryCtxRelease_v2", device)


def pop_context() -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    cu("cuCtxPopCurrent_v2", ctypes.byref(context))
    return context


def private_context(device: int) -> ctypes.c_void_p:
    cu("cuInit", 0)
    cu("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, device)
    return pop_context()


def green_context(device: int) -> ctypes.c_void_p:
    resource, of_multiprocessors, default_stream = ctypes.create_string_buffer(512), 1, 1
    description, green, context = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    cu("cuInit", 0)
    cu("cuDeviceGetDevResource", device, resource, of_multiprocessors)
    cu("cuDevResourceGenerateDesc", ctypes.byref(description), resource, 1)
    cu("cuGreenCtxCreate", ctypes.byref(green), description, device, default_stream)
    cu("cuCtxFromGreenCtx", ctypes.byref(context), green)
    return context


def raw_stream(context: ctypes.c_void_p, flags: int, priority: int) -> int:
    stream = ctypes.c_void_p()
    cu("cuCtxPushCurrent_v2", context)
    cu("cuStreamCreateWithPriority", ctypes.byref(stream), flags, priority)
    pop_context()
    return stream.value or 0


def stream_context(stream: int) -> int:
    context = ctypes.c_void_p()
    cu("cuStreamGetCtx", ctypes.c_void_p(stream), ctypes.byref(context))
    return context.value or 0


def top_context() -> int | None:
    context = ctypes.c_void_p()
    libcuda.cuCtxGetCurrent(ctypes.byref(context))
    return context.value


def top_device() -> int | None:
    device = ctypes.c_int()
    return None if libcuda.cuCtxGetDevice(ctypes.byref(device)) else device.value


def live_primary(device: int) -> int | None:
    flags, active, context = ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
    libcuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    if active:
        cu("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        cu("cuDevicePrimaryCtxRelease_v2", device)
    return context.value


def top_name() -> str:
    device = top_device()
    if device is None:
        return "destroyed"
    return f"{'primary' if top_context() == live_primary(device) else 'private'}(gpu{device})"


def take_stack() -> list[str]:
    """Empties this thread's context stack, and names what it held, bottom first."""
    names: list[str] = []
    while top_context():
        names.insert(0, top_name())
        pop_context()
    return names


def stream_home(stream: int) -> str:
    cu("cuCtxPushCurrent_v2", ctypes.c_void_p(stream_context(stream)))
    return take_stack()[-1]


def memory_device(address: int) -> int:
    device, ordinal_attribute = ctypes.c_int(), 9
    cu("cuPointerGetAttribute", ctypes.byref(device), ordinal_attribute, ctypes.c_uint64(address))
    return device.value


@contextlib.contextmanager
def captured(stream: int) -> Iterator[ctypes.c_size_t]:
    """Counts the work that is queued on a stream inside the block."""
    graph, count, relaxed = ctypes.c_void_p(), ctypes.c_size_t(), 2
    cu("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), relaxed)
    yield count
    cu("cuStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
    cu("cuGraphGetNodes", graph, None, ctypes.byref(count))

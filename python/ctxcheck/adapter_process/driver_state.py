"""The driver's side, as the calling thread sees it. Looking never starts the driver."""

import ctypes
import json

from . import Message, raw

NOT_INITIALIZED = 3
ON_MOCK = hasattr(raw.libcuda, "ctxcheck_mock_look")

if ON_MOCK:
    raw.libcuda.ctxcheck_mock_look.restype = ctypes.c_size_t
    raw.libcuda.ctxcheck_mock_stream_owner.restype = ctypes.c_uint64


def driver_has_started() -> bool:
    return bool(raw.libcuda.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != NOT_INITIALIZED)


def look(streams: list[int], last: bool) -> Message:
    """`streams` are those made so far. At a thread's `last` look its stack may be emptied."""
    return _look_at_mock(streams) if ON_MOCK else _look_at_hardware(last)


def _look_at_mock(streams: list[int]) -> Message:
    room = 4096
    while True:
        text = ctypes.create_string_buffer(room)
        length = raw.libcuda.ctxcheck_mock_look(text, ctypes.c_size_t(room))
        if length <= room:
            break
        room = 2 * length
    owner = raw.libcuda.ctxcheck_mock_stream_owner
    dead = [stream for stream in streams if not owner(ctypes.c_uint64(stream))]
    return {**json.loads(text.raw[:length]), "whole": True, "dead_streams": dead}


def _look_at_hardware(last: bool) -> Message:
    stack: list[int] = []
    contexts = []
    while top := raw.top_context():
        device = raw.top_device()
        alive = device is not None
        primary = device is not None and raw.live_primary(device) == top
        contexts.append({"handle": top, "device": device or 0, "primary": primary, "alive": alive})
        stack.insert(0, top)
        if not last:
            break
        raw.pop_context()
    return {"stack": stack, "whole": last or not stack, "contexts": contexts}


def place_of_stream(stream: int) -> Message:
    """The context that owns a created stream."""
    context = raw.stream_context(stream)
    raw.cu("cuCtxPushCurrent_v2", ctypes.c_void_p(context))
    device = raw.top_device() or 0
    raw.pop_context()
    primary = raw.live_primary(device) == context
    return {"handle": context, "device": device, "primary": primary, "alive": True}

"""A library that keeps the default contract, and its adapter. Tests append bugs to it."""

import ctypes
import functools
import os
import threading

LIBRARY = "toy 1.0"

NOT_INITIALIZED, INVALID_CONTEXT = 3, 201

driver = ctypes.CDLL("libcuda.so.1")
local = threading.local()


def ok(status):
    assert status == 0, f"error {status}"


@functools.cache
def primary(device):
    context = ctypes.c_void_p()
    ok(driver.cuInit(0))
    ok(driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    return context


def top():
    context = ctypes.c_void_p()
    status = driver.cuCtxGetCurrent(ctypes.byref(context))
    ok(0 if status == NOT_INITIALIZED else status)
    return context.value


def streams():
    return vars(local).setdefault("streams", {})


class Stream:
    def __init__(self, device):
        self.device, self.handle = device, ctypes.c_void_p()
        with Scope(device):
            ok(driver.cuStreamCreate(ctypes.byref(self.handle), 1))


class Scope:
    def __init__(self, device, stream=None):
        self.device, self.stream = device, stream

    def saved(self):
        return vars(local).setdefault("saved", [])

    def __enter__(self):
        ok(driver.cuCtxPushCurrent_v2(primary(self.device)))
        self.saved().append(dict(streams()))
        if self.stream:
            streams()[primary(self.device).value] = self.stream

    def __exit__(self, kind, *_):
        local.streams = self.saved().pop()
        ok(driver.cuCtxPopCurrent_v2(None))


def use_device(device):
    ok(driver.cuCtxSetCurrent(primary(device)))


def device_scope(device):
    return Scope(device)


def current_device():
    device = ctypes.c_int()
    status = driver.cuCtxGetDevice(ctypes.byref(device))
    if status in (NOT_INITIALIZED, INVALID_CONTEXT):
        return None
    ok(status)
    return device.value


def make_stream(device):
    return Stream(device)


def stream_handle(stream):
    return stream.handle.value if stream else 0


def use_stream(stream):
    use_device(stream.device)
    streams()[primary(stream.device).value] = stream


def stream_scope(stream):
    return Scope(stream.device, stream)


def current_stream():
    return streams().get(top(), 0) if top() else None


def allocate():
    address = ctypes.c_uint64()
    ok(driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4)))
    return current_device(), address.value


def fill(stream):
    address = ctypes.c_uint64(allocate()[1])
    handle = ctypes.c_void_p(stream_handle(stream))
    ok(driver.cuMemsetD8Async(address, 0, ctypes.c_size_t(4), handle))


def work():
    fill(current_stream())


def locate(memory):
    return memory


def note_pid(pid):
    with open(os.environ["TOY_PIDS"], "a") as file:
        file.write(f"{pid}\n")


OPERATIONS = {allocate: {"makes": "memory", "memory": locate, "needs_context": True}}

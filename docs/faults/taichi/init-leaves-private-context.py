# context-changed: `init gpu0` changed the thread's context from none to private(gpu0)
# Seen with taichi 1.1.2.
import itertools
import os
os.environ['TI_SKIP_VERSION_CHECK'] = 'ON'
import taichi as ti
starts = itertools.count()

def init(device):
    if device != 0 or next(starts) >= 2:
        raise NotImplementedError
    ti.init(arch=ti.cuda, offline_cache=False)
    if ti.lang.impl.current_cfg().arch != ti.cuda:
        raise RuntimeError('Taichi fell back to the CPU')

import ctypes
libcuda = ctypes.CDLL('libcuda.so.1')

def cu(call, *arguments):
    status = getattr(libcuda, call)(*arguments)
    if status != 0:
        raise RuntimeError(f'{call} gave error {status}')

def pop_context():
    context = ctypes.c_void_p()
    cu('cuCtxPopCurrent_v2', ctypes.byref(context))
    return context

def top_context():
    context = ctypes.c_void_p()
    libcuda.cuCtxGetCurrent(ctypes.byref(context))
    return context.value

def top_device():
    device = ctypes.c_int()
    return None if libcuda.cuCtxGetDevice(ctypes.byref(device)) else device.value

def live_primary(device):
    (flags, active, context) = (ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p())
    libcuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    if active:
        cu('cuDevicePrimaryCtxRetain', ctypes.byref(context), device)
        cu('cuDevicePrimaryCtxRelease_v2', device)
    return context.value

def top_name():
    device = top_device()
    if device is None:
        return 'destroyed'
    return f"{('primary' if top_context() == live_primary(device) else 'private')}(gpu{device})"

def take_stack():
    """Empties this thread's context stack, and names what it held, bottom first."""
    names: list[str] = []
    while top_context():
        names.insert(0, top_name())
        pop_context()
    return names

init(0)
seen = take_stack()
assert seen == [], f'expected [], got {seen}'

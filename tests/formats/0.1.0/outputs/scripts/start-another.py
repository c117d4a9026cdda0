# stray-context: `call start_another` started a context on gpu3, which the program never names
# Seen with sample 1.0.
import os
from typing import Any
import adapter
from adapter import *

def switch():
    adapter.use_device(1)

def fail():
    raise RuntimeError('no luck')

def crash():
    print('last words')
    os._exit(3)

def start_another():
    adapter.init(3)

def misplace():
    with adapter.Scope(1):
        return (0, adapter.allocate()[1])

def misroute():
    adapter.work_on(adapter.default_stream(0))

def forget():
    adapter.use_stream(adapter.default_stream(0))

def race():
    _, address = adapter.allocate()
    for _ in range(2):
        adapter._fill(address, adapter.make_stream(0)[1])

def declined():
    raise NotImplementedError

BUGS: dict[Any, dict[str, Any]] = {**{bug: {} for bug in (switch, fail, crash, start_another, forget, race, declined)}, misplace: {'makes': 'memory', 'memory': adapter.locate}, misroute: {'on_current_stream': True}}
adapter.OPERATIONS.update(BUGS)
import ctypes
libcuda = ctypes.CDLL('libcuda.so.1')

def cu(call, *arguments):
    status = getattr(libcuda, call)(*arguments)
    if status != 0:
        raise RuntimeError(f'{call} gave error {status}')

def live_primary(device):
    flags, active, context = (ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p())
    libcuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    if active:
        cu('cuDevicePrimaryCtxRetain', ctypes.byref(context), device)
        cu('cuDevicePrimaryCtxRelease_v2', device)
    return context.value

use_device(0)
a = make_stream(0)
use_stream(a)
adapter.init(3)
seen = live_primary(3)
assert seen is None, f'expected no context on gpu3, got {seen}'

# wrong-object: `call misplace as x` gave memory on gpu1, not on gpu0, which it claims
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

def memory_device(address):
    device, ordinal_attribute = (ctypes.c_int(), 9)
    cu('cuPointerGetAttribute', ctypes.byref(device), ordinal_attribute, ctypes.c_uint64(address))
    return device.value

use_device(0)
a = make_stream(0)
use_stream(a)
x = misplace()
claimed, address = locate(x)
seen = memory_device(address)
assert seen == 0, f'expected gpu0, got {seen}'

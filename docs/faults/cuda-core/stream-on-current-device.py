# wrong-object: `make stream a on gpu0` gave a stream in primary(gpu1), not in primary(gpu0)
# Seen with cuda-core 1.2.0.
import threading
from cuda.core import Device, Stream
import ctypes
chosen = threading.local()

def ready(device=None):
    """Its manual asks that a thread calls `set_current` on a device before making things there."""
    found = Device(device)
    if str(found.device_id) not in vars(chosen):
        raise NotImplementedError
    return found

def use_device(device):
    Device(device).set_current()
    setattr(chosen, str(device), True)

libcuda = ctypes.CDLL('libcuda.so.1')

def cu(call, *arguments):
    status = getattr(libcuda, call)(*arguments)
    if status != 0:
        raise RuntimeError(f'{call} gave error {status}')

def pop_context():
    context = ctypes.c_void_p()
    cu('cuCtxPopCurrent_v2', ctypes.byref(context))
    return context

def stream_context(stream):
    context = ctypes.c_void_p()
    cu('cuStreamGetCtx', ctypes.c_void_p(stream), ctypes.byref(context))
    return context.value or 0

def top_context():
    context = ctypes.c_void_p()
    libcuda.cuCtxGetCurrent(ctypes.byref(context))
    return context.value

def top_device():
    device = ctypes.c_int()
    return None if libcuda.cuCtxGetDevice(ctypes.byref(device)) else device.value

def live_primary(device):
    flags, active, context = (ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p())
    libcuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    if active:
        cu('cuDevicePrimaryCtxRetain', ctypes.byref(context), device)
        cu('cuDevicePrimaryCtxRelease_v2', device)
    return context.value

def top_name():
    device = top_device()
    if device is None:
        return 'destroyed'
    return '{}(gpu{})'.format('primary' if top_context() == live_primary(device) else 'private', device)

def take_stack():
    """Empties this thread's context stack, and names what it held, bottom first."""
    names: list[str] = []
    while top_context():
        names.insert(0, top_name())
        pop_context()
    return names

def stream_home(stream):
    cu('cuCtxPushCurrent_v2', ctypes.c_void_p(stream_context(stream)))
    return take_stack()[-1]

use_device(0)
use_device(1)
a = ready(0).create_stream()
seen = stream_home(int(a.handle))
assert seen == 'primary(gpu0)', f'expected primary(gpu0), got {seen}'

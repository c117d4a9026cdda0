# unexpected-error: `make stream a on gpu0` failed: RuntimeError: No current CUDA context. Call dev.set_current() before creating streams.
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
retained: dict[int, ctypes.c_void_p] = {}

def cu(call, *arguments):
    status = getattr(libcuda, call)(*arguments)
    if status != 0:
        raise RuntimeError(f'{call} gave error {status}')

def retain_primary(device):
    if device not in retained:
        cu('cuInit', 0)
        context = ctypes.c_void_p()
        cu('cuDevicePrimaryCtxRetain', ctypes.byref(context), device)
        retained[device] = context
    return retained[device]

def pop_context():
    context = ctypes.c_void_p()
    cu('cuCtxPopCurrent_v2', ctypes.byref(context))
    return context

cu('cuCtxPushCurrent_v2', retain_primary(0))
use_device(0)
pop_context()
a = ready(0).create_stream()

# context-not-restored: leaving `with gpu1` did not put back the context that it found
# Seen with cupy 12.3.0.
# It makes a call of the mock fail, so run it with `ctxcheck run`.
import contextlib
import cupy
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

with cupy.cuda.Device(1):
    with contextlib.suppress(Exception):
        libcuda.ctxcheck_mock_fail(2)
        cupy.cuda.Device(0).__enter__()
seen = take_stack()
assert seen == [], f'expected [], got {seen}'

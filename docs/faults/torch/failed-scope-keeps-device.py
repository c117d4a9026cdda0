# context-changed: `with b, call 6 fails` changed the thread's context from primary(gpu1) to primary(gpu0)
# Seen with torch 2.11.0+cu130.
# It makes a call of the mock fail, so run it with `ctxcheck run`.
import contextlib
import torch
import ctypes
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

torch.cuda.set_device(0)
a = torch.cuda.Stream(0)
b = torch.cuda.stream(a)
cu('cuCtxSetCurrent', retain_primary(1))
with contextlib.suppress(Exception):
    libcuda.ctxcheck_mock_fail(6)
    b.__enter__()
seen = take_stack()
assert seen == ['primary(gpu1)'], f'expected [primary(gpu1)], got {seen}'

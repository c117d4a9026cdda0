# stray-context: `end` started a context on gpu0, which the program never names
# Seen with cupy 14.3.0.
import cupy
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

with cupy.cuda.Device(1):
    pass
seen = live_primary(0)
assert seen is None, f'expected no context on gpu0, got {seen}'

# unexpected-error: `end` failed: AssertionError
# Seen with numba-cuda 0.30.4.
from numba import cuda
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

with cuda.gpus[0]:
    cu('cuCtxSetCurrent', retain_primary(1))

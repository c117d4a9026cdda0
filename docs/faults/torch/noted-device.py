# wrong-device: the library says that t0 is on gpu0, not gpu1
# Seen with torch 2.11.0+cu130.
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

with torch.cuda.device(1):
    pass
cu('cuCtxSetCurrent', retain_primary(1))
seen = torch.cuda.current_device()
assert seen == 1, f'expected 1, got {seen}'

# subject-crashed: `drop a, call 1 fails` crashed: its process was killed by SIGABRT
# Seen with torch 2.11.0+cu130.
# It makes a call of the mock fail, so run it with `ctxcheck run`.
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

cu('cuCtxSetCurrent', retain_primary(0))
a = torch.cuda.current_stream().record_event()
libcuda.ctxcheck_mock_fail(1)
del a

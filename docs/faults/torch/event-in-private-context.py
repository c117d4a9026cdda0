# unexpected-error: `call record as b` failed: AcceleratorError: CUDA error: invalid handle
# Seen with torch 2.11.0+cu130.
import torch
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

def private_context(device):
    cu('cuInit', 0)
    cu('cuCtxCreate_v2', ctypes.byref(ctypes.c_void_p()), 0, device)
    return pop_context()

a = private_context(0)
cu('cuCtxSetCurrent', a)
b = torch.cuda.current_stream().record_event()

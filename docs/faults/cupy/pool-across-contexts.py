# race: cudaMemsetAsync writes memory that cudaMemsetAsync writes, with no wait between them
# Seen with cupy 14.3.0.
# A real driver does not report this. See it with `ctxcheck run`.
import cupy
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

def private_context(device):
    cu('cuInit', 0)
    cu('cuCtxCreate_v2', ctypes.byref(ctypes.c_void_p()), 0, device)
    return pop_context()

a = private_context(0)
cu('cuCtxSetCurrent', a)
cupy.zeros(4)
cu('cuCtxSetCurrent', retain_primary(0))
cupy.zeros(4)

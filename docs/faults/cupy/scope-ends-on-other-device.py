# wrong-stream: the current stream of t0 is a, not default
# Seen with cupy 12.3.0.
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

cupy.cuda.Device(0).use()
a = cupy.cuda.Stream()
with a:
    cu('cuCtxSetCurrent', retain_primary(1))
with cupy.cuda.Device(0):
    seen = cupy.cuda.get_current_stream().ptr
    assert seen in (0, 1), f'expected stream default, got {seen}'

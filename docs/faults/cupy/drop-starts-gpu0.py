# stray-context: `drop a` started a context on gpu0, which the program never names
# Seen with cupy 14.3.0.
import collections
import gc
from concurrent.futures import ThreadPoolExecutor
import cupy
import ctypes

def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield at each turn."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {function: function() for function in turns}
    for function in turns:
        if threads[function].submit(next, running[function]).result() == 'exit':
            threads[function].shutdown()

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

def declare():
    global a
    cupy.cuda.Device(1).use()
    a = cupy.cuda.Stream()
    yield

def t0():
    global a
    del a
    gc.collect()
    seen = live_primary(0)
    assert seen is None, f'expected no context on gpu0, got {seen}'
    yield

interleave(declare, t0)

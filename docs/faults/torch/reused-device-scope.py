# wrong-device: the library says that t0 is on gpu1, not gpu0
# Seen with torch 2.11.0+cu130.
import collections
from concurrent.futures import ThreadPoolExecutor
import torch
import ctypes

def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield at each turn."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {function: function() for function in turns}
    for function in turns:
        if threads[function].submit(next, running[function]).result() == 'exit':
            threads[function].shutdown()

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

def declare():
    global a
    a = torch.cuda.device(0)
    yield

def t0():
    with a:
        cu('cuCtxSetCurrent', retain_primary(1))
    yield 'exit'

def t0_2():
    with a:
        seen = torch.cuda.current_device()
        assert seen == 0, f'expected 0, got {seen}'
        yield

interleave(declare, t0, t0_2)

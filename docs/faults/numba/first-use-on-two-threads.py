# unexpected-error: `init gpu0, preempted after call 6` failed: AssertionError: key already in dictionary: 0
# Seen with numba-cuda 0.30.4.
# The mock switches threads at its calls, so run it with `ctxcheck run`.
import collections
from concurrent.futures import ThreadPoolExecutor
from numba import cuda
import ctypes
import sys

def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield. Pairs overlap."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {}

    def advance(function, second=None):
        try:
            return next(running.setdefault(function, function()))
        finally:
            if second is not None:
                end_overlap(second)
    for turn in turns:
        if isinstance(turn, tuple):
            both = [threads[it].submit(advance, it, second) for second, it in enumerate(turn)]
            for future in both:
                future.result()
        elif threads[turn].submit(advance, turn).result() == 'exit':
            threads[turn].shutdown()

libcuda = ctypes.CDLL('libcuda.so.1')
switcher = libcuda

def begin_overlap(second, *points):
    """Gives way before call N at point 2N - 1, and after it at 2N. It needs `ctxcheck run`."""
    sys.setswitchinterval(1)
    array = (ctypes.c_uint32 * len(points))(*points)
    switcher.ctxcheck_overlap_begin(second, array, ctypes.c_size_t(len(points)))

def end_overlap(second):
    """Waits for the other step, and gives the number of times that this one gave way."""
    preempted = int(switcher.ctxcheck_overlap_end(second))
    sys.setswitchinterval(0.005)
    return preempted

def t1():
    begin_overlap(True)
    cuda.gpus[0].compute_capability
    yield

def t0():
    begin_overlap(False, 12)
    cuda.gpus[0].compute_capability
    yield
    yield

interleave((t0, t1), t0)

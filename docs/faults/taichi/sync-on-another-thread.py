# unexpected-error: `call synchronize` failed: RuntimeError: [llvm_context.cpp:add_struct_module@674] Assertion failure: std::this_thread::get_id() == main_thread_id_
# Seen with taichi 1.7.4.
import collections
from concurrent.futures import ThreadPoolExecutor

def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield at each turn."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {function: function() for function in turns}
    for function in turns:
        if threads[function].submit(next, running[function]).result() == 'exit':
            threads[function].shutdown()

import itertools
import os
os.environ['TI_SKIP_VERSION_CHECK'] = 'ON'
import taichi as ti
starts = itertools.count()

def started():
    runtime = ti.lang.impl.get_runtime()
    return runtime.prog is not None

def init(device):
    if device != 0 or next(starts) >= 2:
        raise NotImplementedError
    ti.init(arch=ti.cuda, offline_cache=False)
    if ti.lang.impl.current_cfg().arch != ti.cuda:
        raise RuntimeError('Taichi fell back to the CPU')

def synchronize():
    if not started():
        raise NotImplementedError
    ti.sync()

def t0():
    init(0)
    yield

def t1():
    synchronize()
    yield

interleave(t0, t1)

# unexpected-error: `call wait a` failed: CUDAError: CUDA_ERROR_CONTEXT_IS_DESTROYED: This error indicates that the context current to the calling thread has been destroyed using cuCtxDestroy, or is a primary context which has not yet been initialized.
# Seen with cuda-core 1.2.0.
import collections
from concurrent.futures import ThreadPoolExecutor
import threading
from cuda.core import Device, Stream

def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield at each turn."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {function: function() for function in turns}
    for function in turns:
        if threads[function].submit(next, running[function]).result() == 'exit':
            threads[function].shutdown()

chosen = threading.local()

def ready(device=None):
    """Its manual asks that a thread calls `set_current` on a device before making things there."""
    found = Device(device)
    if str(found.device_id) not in vars(chosen):
        raise NotImplementedError
    return found

def use_device(device):
    Device(device).set_current()
    setattr(chosen, str(device), True)

def t0():
    global a
    use_device(0)
    yield
    a = ready().default_stream.record()
    yield 'exit'

def t1():
    use_device(0)
    yield 'exit'

def t0_2():
    use_device(0)
    ready().default_stream.wait(a)
    yield

interleave(t0, t1, t0, t0_2)

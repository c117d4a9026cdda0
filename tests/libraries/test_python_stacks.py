"""A finding names the Python function and the test. It needs only ctypes."""

import ctypes
import json
import os
import subprocess
import sys


def produce(cuda, memory, stream):
    cuda.cuMemsetD8Async(memory, 1, ctypes.c_size_t(8), stream)


def consume(cuda, memory, stream):
    cuda.cuMemsetD8Async(memory, 2, ctypes.c_size_t(8), stream)


def race():
    cuda = ctypes.CDLL("libcuda.so.1")
    context, memory, first, second = (ctypes.c_void_p() for _ in range(4))
    cuda.cuInit(0)
    cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0)
    cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(8))
    cuda.cuStreamCreate(ctypes.byref(first), 1)
    cuda.cuStreamCreate(ctypes.byref(second), 1)
    for _ in range(100):
        produce(cuda, memory, first)
        consume(cuda, memory, second)
        cuda.cuCtxSynchronize()


def only_race():
    command = [os.environ["CTXCHECK"], "run", "--format=json", "--", sys.executable, __file__]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    (finding,) = (one for one in json.loads(done.stderr)["findings"] if one["kind"] == "race")
    assert finding["count"] == 100
    return finding


def python_functions(site):
    return [frame["function"] for frame in site["stack"] if frame["address"] is None]


def test_both_accesses_have_their_python_stacks():
    finding = only_race()
    first, second = finding["sites"][:2]
    assert python_functions(first) == ["produce", "race", "<module>"]
    assert python_functions(second) == ["consume", "race", "<module>"]
    assert first["stack"][0]["line"] == produce.__code__.co_firstlineno + 1
    assert finding["tests"][0].endswith(".py::test_both_accesses_have_their_python_stacks")


if __name__ == "__main__":
    race()

"""Kernels of CuPy. The argument names a function."""

import sys

import cupy
import numpy as np
import pytest

SOURCE = """
__constant__ int step = 3;
extern "C" __global__ void advance(int *array) { array[threadIdx.x] += step; }
"""
advance = cupy.RawKernel(SOURCE, "advance")


def streams():
    cupy.cuda.Device().synchronize()
    return [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]


def values():
    sent = np.arange(600, dtype=np.int32).reshape(20, 30)
    array = cupy.asarray(sent)
    assert np.array_equal((array * 2 + 1).sum(axis=0).get(), (sent * 2 + 1).sum(axis=0))

    array = cupy.zeros(64, np.int32)
    advance((1,), (64,), (array,))
    for start, stream in enumerate(pair := streams()):
        with stream:
            cupy.add(array[start::2], start, out=array[start::2])
    for stream in pair:
        stream.synchronize()
    assert list(array.get()) == [3, 4] * 32


def race():
    array = cupy.zeros(64, np.int32)
    for stream in streams():
        advance((1,), (64,), (array,), stream=stream)


def wrong_device():
    array = cupy.zeros(64, np.int32)
    with cupy.cuda.Device(1) as device, pytest.raises(Exception, match="IllegalAddress"):
        advance((1,), (64,), (np.uint64(array.data.ptr),))
        device.synchronize()


globals()[sys.argv[1]]()

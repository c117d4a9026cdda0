"""Kernels of numba-cuda. The argument names a function."""

import sys

import numpy as np
import pytest
from cuda import core
from numba import cuda

TABLE = np.arange(64, dtype=np.int32) * 3
SOURCE = 'extern "C" __device__ int twice(int *out, int x) { *out = 2 * x; return 0; }'
twice = cuda.declare_device("twice", "int32(int32)", link=cuda.CUSource(SOURCE))


@cuda.jit(cache=True)
def increment(array):
    array[cuda.grid(1)] += 1


def reverse(array):
    tile, index = cuda.shared.array(64, np.int32), cuda.threadIdx.x
    tile[index] = twice(cuda.const.array_like(TABLE)[index])
    cuda.syncthreads()
    array[index] = tile[63 - index]


def zeros():
    array = cuda.to_device(np.zeros(64, np.int32))
    cuda.synchronize()
    return array


def values():
    # Each takes another way through NVIDIA's compilers.
    for options in ({"lto": True}, {"lto": False}, {"debug": True, "opt": False}):
        array = zeros()
        cuda.jit(**options)(reverse)[1, 64](array)
        assert list(array.copy_to_host()) == list(TABLE[::-1] * 2)

    array, first, second = zeros(), cuda.stream(), cuda.stream()
    increment[1, 32, first](array[::2])
    increment[1, 31, second](array[1::2])
    assert list(array.copy_to_host()) == [1] * 63 + [0]

    source = 'extern "C" __global__ void seven(int *out) { *out = 7; }'
    cubin = core.Program(source, "c++", core.ProgramOptions(arch="sm_90")).compile("cubin")
    address = array.__cuda_array_interface__["data"][0]
    stream, config = core.Device().default_stream, core.LaunchConfig(grid=1, block=1)
    core.launch(stream, config, cubin.get_kernel("seven"), address)
    assert array[0] == 7


def race():
    array, first, second = zeros(), cuda.stream(), cuda.stream()
    increment[1, 64, first](array)
    increment[1, 64, second](array)
    cuda.synchronize()


def wrong_device():
    array = zeros()
    with cuda.gpus[1], pytest.raises(Exception, match="ILLEGAL_ADDRESS"):
        increment[1, 64](array)
        cuda.synchronize()


globals()[sys.argv[1]]()

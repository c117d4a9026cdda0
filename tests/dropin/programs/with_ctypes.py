"""Programs on the driver API, each with a twin that waits. Usage: with_ctypes.py CASE [fixed]."""

import ctypes
import faulthandler
import multiprocessing
import sys
import time
from ctypes import byref, c_size_t, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
FIXED = sys.argv[2:] == ["fixed"]
SIZE = c_size_t(64)


def made(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle


def on_a_gpu(case):
    def run():
        assert cuda.cuInit(0) == 0
        context = made(cuda.cuCtxCreate_v2, 0, 0)
        device, pinned = made(cuda.cuMemAlloc_v2, SIZE), made(cuda.cuMemAllocHost_v2, SIZE)
        words = ctypes.cast(pinned, ctypes.POINTER(ctypes.c_int))
        case(device, pinned, words, made(cuda.cuStreamCreate, 1))
        cuda.cuMemFree_v2(device), cuda.cuMemFreeHost(pinned), cuda.cuCtxDestroy_v2(context)

    return run


def wait_if_fixed():
    assert not FIXED or cuda.cuCtxSynchronize() == 0


@on_a_gpu
def early_read(device, pinned, words, stream):
    cuda.cuMemcpyDtoHAsync_v2(pinned, device, SIZE, stream)  # download
    wait_if_fixed()
    print(words[3])  # read


@on_a_gpu
def poll(device, pinned, words, stream):
    cuda.cuMemsetD32Async(pinned, 1, c_size_t(1), stream)
    while words[0] == 0:
        time.sleep(0.001)


@on_a_gpu
def dereference(device, pinned, words, stream):
    faulthandler.enable()
    ctypes.string_at(device, 4)  # dereference


def change_upload():
    assert cuda.cuInit(0) == 0
    made(cuda.cuCtxCreate_v2, 0, 0)
    device, pinned = made(cuda.cuMemAlloc_v2, SIZE), made(cuda.cuMemAllocHost_v2, SIZE)
    cuda.cuMemcpyHtoDAsync_v2(device, pinned, SIZE, made(cuda.cuStreamCreate, 1))
    wait_if_fixed()
    ctypes.memset(pinned, 1, SIZE)


def forked_worker():
    worker = multiprocessing.get_context("fork").Process(target=change_upload)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


globals()[sys.argv[1]]()

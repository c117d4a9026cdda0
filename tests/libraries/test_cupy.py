"""CuPy on four mock devices."""

import cupy
import numpy as np


def test_devices():
    assert cupy.cuda.runtime.getDeviceCount() == 4
    properties = cupy.cuda.runtime.getDeviceProperties(2)
    assert (properties["major"], properties["multiProcessorCount"]) == (9, 132)
    with cupy.cuda.Device(2):
        assert cupy.empty(1).device.id == 2
    assert cupy.cuda.Device().id == 0


def test_bytes_cross_devices_and_come_back():
    sent = np.arange(10_000)
    with cupy.cuda.Device(1):
        first = cupy.asarray(sent)
    with cupy.cuda.Device(3):
        second = cupy.empty_like(first)
        second.data.copy_from_device(first.data, first.nbytes)
        assert np.array_equal(second.get(), sent)


def test_streams_and_events():
    first, second = (
        cupy.cuda.Stream(non_blocking=True),
        cupy.cuda.Stream(non_blocking=True),
    )
    with first:
        array = cupy.asarray(np.arange(100))
    second.wait_event(first.record())
    back = array.get(stream=second)
    second.synchronize()
    assert list(back) == list(range(100))


def test_a_kernel_runs():
    array = cupy.asarray(np.full(4, 5))
    array += 1
    assert list(array.get()) == [6] * 4


def test_elementwise_reduction_and_raw_kernels():
    values = cupy.arange(1000, dtype=cupy.float32)
    squares = cupy.ElementwiseKernel("T x", "T y", "y = x * x", "square")(values)
    assert np.array_equal(squares.get(), np.arange(1000) ** 2)
    assert (int(values.sum()), int(values.argmax())) == (499_500, 999)
    assert list(values.reshape(2, 500).max(axis=1).get()) == [499, 999]
    source = (
        'extern "C" __global__ void negate(float *x) { x[blockIdx.x * 100 + threadIdx.x] *= -1; }'
    )
    cupy.RawKernel(source, "negate")((10,), (100,), (values,))
    assert np.array_equal(values.get(), -np.arange(1000))

"""numba-cuda on four mock devices."""

import numpy as np
from numba import cuda


def test_four_devices():
    assert [gpu.compute_capability for gpu in cuda.gpus] == [(9, 0)] * 4


def test_bytes_cross_devices_and_come_back():
    sent = np.arange(1000, dtype=np.int64)
    with cuda.gpus[1]:
        first = cuda.to_device(sent)
    with cuda.gpus[3]:
        assert int(cuda.current_context().device.id) == 3
        second = cuda.device_array_like(sent)
        second.copy_to_device(first)
        assert np.array_equal(second.copy_to_host(), sent)


def test_streams_events_and_pinned_memory():
    first, second, copied = cuda.stream(), cuda.stream(), cuda.event()
    pinned = cuda.pinned_array(100, dtype=np.int32)
    pinned[:] = np.arange(100)
    array = cuda.to_device(pinned, stream=first)
    copied.record(first)
    copied.wait(second)
    back = array.copy_to_host(stream=second)
    second.synchronize()
    assert list(back) == list(range(100))

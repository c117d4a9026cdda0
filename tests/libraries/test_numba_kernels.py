"""A kernel that numba-cuda compiles with NVIDIA's own compiler."""

import numpy as np
from numba import cuda


def test_a_kernel_launches_and_is_not_executed():
    @cuda.jit
    def increment(values):
        values[cuda.grid(1)] += 1

    values = cuda.to_device(np.full(32, 5, dtype=np.int32))
    increment[1, 32](values)
    cuda.synchronize()
    assert list(values.copy_to_host()) == [5] * 32

"""cupy#8079: FFTs of one shape on two streams share a cached plan."""

import cupy

x = cupy.ones(1_000_003, dtype=cupy.complex64)
y = cupy.ones(1_000_003, dtype=cupy.complex64)
first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
cupy.cuda.Device().synchronize()
with first:
    a = cupy.fft.fft(x)
with second:
    b = cupy.fft.fft(y)
cupy.cuda.Device().synchronize()

"""cupy#7466: leave a device scope after a plain setter chose device 1. Needs two GPUs."""

import cupy

cupy.cuda.runtime.setDevice(1)
with cupy.cuda.Device(0):
    pass
print(cupy.cuda.runtime.getDevice())

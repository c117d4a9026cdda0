"""numba-cuda#855: the first device scope of a process."""

from cuda.bindings import driver
from numba import cuda

with cuda.gpus[0]:
    pass
print(driver.cuCtxGetCurrent())

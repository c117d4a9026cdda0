"""numba#5558: close CUDA in a process that has not used it."""

from numba import cuda

print(len(cuda.gpus))
cuda.close()

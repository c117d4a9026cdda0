# destroyed-in-use: `with b` destroyed the stream a, though t0 has it current or saved
# Seen with cupy 12.3.0.
import cupy
import ctypes
libcuda = ctypes.CDLL('libcuda.so.1')

cupy.cuda.Device(0).use()
a = cupy.cuda.Stream()
watched = a.ptr
cupy.cuda.Device(0).use()
b = cupy.cuda.Stream()
a.use()
del a
with b:
    seen = libcuda.cuStreamQuery(ctypes.c_void_p(watched))
    assert seen in (0, 600), f'expected stream a to be alive, got {seen}'

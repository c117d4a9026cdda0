"""What the cases share: calling CUDA through ctypes, and holding streams up."""

import contextlib
import ctypes
import functools
import struct
import threading
import time

CASES = []
MIB = 1 << 20
NOT_READY = 600
HOST, DEVICE, UNIFIED = 1, 2, 4
LIBRARIES = {"cuda": "libcudart.so.13", "nvml": "libnvidia-ml.so.1"}
KERNELS = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 value) {
    .reg .b32 %r; .reg .b64 %a;
    ld.param.u64 %a, [out]; ld.param.u32 %r, [value]; st.global.u32 [%a], %r; ret;
}
.visible .entry add(.param .u64 out, .param .u32 value) {
    .reg .b32 %r; .reg .b64 %a;
    ld.param.u64 %a, [out]; ld.param.u32 %r, [value]; red.global.add.u32 [%a], %r; ret;
}
"""
libc = ctypes.CDLL(None)
# Every buffer lives until the process ends, so that its address can stand for it.
buffers = []


def case(function):
    CASES.append(function)
    return function


def pack(layout, *fields):
    """The address of a C struct, with room to spare after it."""
    buffers.append(ctypes.create_string_buffer(struct.pack(layout, *fields) + bytes(512)))
    return ctypes.addressof(buffers[-1])


def unpack(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def array(values, element="Q"):
    return pack(element * len(values), *values)


def by_value(contents):
    class Struct(ctypes.Structure):
        _fields_ = (("words", ctypes.c_uint64 * (len(contents) // 8)),)

    return Struct.from_buffer_copy(contents)


@functools.cache
def function(name):
    return getattr(ctypes.CDLL(LIBRARIES.get(name[:4], "libcuda.so.1")), name)


def call(name, *arguments):
    """Gives the status. An argument is a number, or the bytes of a struct."""
    converted = (by_value(it) if isinstance(it, bytes) else ctypes.c_uint64(it) for it in arguments)
    return function(name)(*converted)


def must(name, *arguments):
    status = call(name, *arguments)
    assert status == 0, f"{name} gave {status}"


def ask(name, *arguments):
    """Gives the result that the call stores where `...` stands, or else its error."""
    out = pack("Q", 0)
    status = call(name, *(out if it is ... else it for it in arguments))
    return f"error {status}" if status else unpack("Q", out)[0]


def get(name, *arguments):
    result = ask(name, *arguments)
    assert isinstance(result, int), f"{name} gave {result}"
    return result


def status(name, *arguments):
    """For a call whose result is of no interest."""
    return call(name, *(pack("Q", 0) if it is ... else it for it in arguments))


def named(value, **names):
    """Handles differ from run to run, so an answer gives their names."""
    if isinstance(value, (list, tuple)):
        return [named(it, **names) for it in value]
    known = (name for name, it in names.items() if it == value)
    return next(known, "another" if isinstance(value, int) and value else value)


def start():
    must("cuInit", 0)
    context = get("cuDevicePrimaryCtxRetain", ..., 0)
    must("cuCtxSetCurrent", context)
    return context


def stream(flags=1):
    return get("cuStreamCreate", ..., flags)


def event(flags=0):
    return get("cuEventCreate", ..., flags)


def zeros(size=4096):
    address = get("cuMemAlloc_v2", ..., size)
    must("cuMemsetD8_v2", address, 0, size)
    must("cuCtxSynchronize")
    return address


def pinned(size=4096):
    address = get("cuMemAllocHost_v2", ..., size)
    ctypes.memset(address, 0, size)
    return address


def words(address, count=1):
    """Waits for the context, and downloads."""
    host = array([0] * count, "I")
    must("cuCtxSynchronize")
    must("cuMemcpyDtoH_v2", host, address, 4 * count)
    return list(unpack("I" * count, host))


def kernel(name):
    module = get("cuModuleLoadData", ..., pack(f"{len(KERNELS)}s", KERNELS))
    return get("cuModuleGetFunction", ..., module, pack("16s", name.encode()))


def arguments(out, value):
    return array([pack("Q", out), pack("I", value)])


def launch(function, out, value, on):
    return call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, on, arguments(out, value), 0)


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def semaphore():
    made = pack("32x")
    libc.sem_init(ctypes.c_void_p(made), 0, 0)
    return made


def hold(on):
    """Holds a stream up, until the function that this gives is called."""
    gate = semaphore()
    must("cuLaunchHostFunc", on, address_of(libc.sem_wait), gate)
    return functools.partial(libc.sem_post, ctypes.c_void_p(gate))


@contextlib.contextmanager
def held(on):
    release = hold(on)
    yield
    release()
    must("cuStreamSynchronize", on)


def is_done(query, handle):
    """Whether a query succeeds within a while."""
    for _ in range(30):
        if (result := call(query, handle)) != NOT_READY:
            return f"error {result}" if result else True
        time.sleep(0.01)
    return False


def runs(on, scratch):
    """Whether new work on a stream gets done."""
    must("cuMemsetD32Async", scratch, 1, 1, on)
    return is_done("cuStreamQuery", on)


def waits(release, name, *arguments):
    """The status of a call, and whether it returned only after `release`."""
    released = threading.Event()
    timer = threading.Timer(1, lambda: (released.set(), release()))
    timer.start()
    answer = status(name, *arguments), released.is_set()
    timer.cancel()
    release()
    return answer


def copy_3d(to, source, size, kinds=(UNIFIED, UNIFIED), to_at=(0, 0, 0), source_at=(0, 0, 0)):
    """A CUDA_MEMCPY3D. Each end is an address, a pitch and a height."""

    def end(at, kind, address, pitch, height):
        places = (address, 0) if kind == HOST else (0, address)
        return (*at, 0, kind, *places, 0, 0, pitch, height)

    ends = (*end(source_at, kinds[1], *source), *end(to_at, kinds[0], *to))
    return pack("25Q", *ends, *size)


def copy_1d(to, source, size, kinds=(UNIFIED, UNIFIED)):
    return copy_3d((to, 0, 0), (source, 0, 0), (size, 1, 1), kinds)

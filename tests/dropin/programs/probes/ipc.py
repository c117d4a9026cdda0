"""Memory and events that two processes share."""

import multiprocessing

from calls import *

OPEN = "cuIpcOpenMemHandle_v2"
scratch = []


def serve(connection):
    start()
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            connection.send(function(*arguments))


def other_process():
    """Calls functions in a process that is forked before the driver starts."""
    ours, theirs = multiprocessing.Pipe()
    if not libc.fork():
        ours.close(), serve(theirs), libc._exit(0)
    theirs.close()
    return lambda function, *arguments: ours.send((function, arguments)) or ours.recv()


def handle_of(name, value):
    out = pack("64x")
    must(name, out, value)
    return ctypes.string_at(out, 64)


def memory_handle(address):
    return handle_of("cuIpcGetMemHandle", address)


@case
def exporting():
    start()
    memory = zeros()
    kinds = {
        "null": 0,
        "pageable": pack("Q", 0),
        "pinned": pinned(),
        "managed": get("cuMemAllocManaged", ..., 64, 1),
        "pool": get("cuMemAllocAsync", ..., 64, 0),
        "the middle": memory + 8,
    }
    for what, address in kinds.items():
        yield what, call("cuIpcGetMemHandle", pack("64x"), address)
    yield "no result", call("cuIpcGetMemHandle", 0, memory)
    yield "twice", memory_handle(memory) == memory_handle(memory)
    yield "open its own", status(OPEN, ..., memory_handle(memory), 1)
    yield "close its own", call("cuIpcCloseMemHandle", memory)
    yield "close null", call("cuIpcCloseMemHandle", 0)
    yield "open zeros", status(OPEN, ..., bytes(64), 1)
    yield "plain event", call("cuIpcGetEventHandle", pack("64x"), event(2))
    yield "null event", call("cuIpcGetEventHandle", pack("64x"), 0)
    shared = handle_of("cuIpcGetEventHandle", event(6))
    yield "open its own event", status("cuIpcOpenEventHandle", ..., shared)
    yield "open zeros as an event", status("cuIpcOpenEventHandle", ..., bytes(64))
    must("cuCtxSetCurrent", 0)
    yield "with no context", call("cuIpcGetMemHandle", pack("64x"), memory)


def range_of(address):
    base, size = pack("Q", 0), pack("Q", 0)
    must("cuMemGetAddressRange_v2", base, size, address)
    return unpack("Q", base)[0] - address, unpack("Q", size)[0]


@case
def memory():
    there = other_process()
    start()
    own = zeros(4 * MIB)
    must("cuMemsetD32_v2", own, 5, 2), must("cuCtxSynchronize")
    handle = memory_handle(own + 4)
    yield "open with bad flags", there(status, OPEN, ..., handle, 2)
    opened = there(get, OPEN, ..., handle, 1)
    yield "it starts at the base", there(words, opened, 3)
    yield "range", there(range_of, opened + 8)
    for attribute in (2, 9, 10):
        yield f"attribute {attribute}", there(ask, "cuPointerGetAttribute", ..., attribute, opened)
    there(must, "cuMemsetD32_v2", opened + 4, 6, 1), there(must, "cuCtxSynchronize")
    yield "their write", words(own, 3)
    must("cuMemsetD32_v2", own, 7, MIB), must("cuCtxSynchronize")
    yield "our write", there(words, opened + 3 * MIB)
    yield "open again", there(ask, OPEN, ..., memory_handle(own), 1) == opened
    yield "export it again", there(status, "cuIpcGetMemHandle", ..., opened)
    yield "close from the middle", there(call, "cuIpcCloseMemHandle", opened + 8)
    yield "close", there(call, "cuIpcCloseMemHandle", opened)
    yield "still open", there(ask, "cuPointerGetAttribute", ..., 2, opened)
    yield "close again", there(call, "cuIpcCloseMemHandle", opened)
    yield "closed", there(ask, "cuPointerGetAttribute", ..., 2, opened)
    yield "open with no flags", there(status, OPEN, ..., handle, 0)


def closing_waits(handle):
    return waits(hold(stream()), "cuIpcCloseMemHandle", get(OPEN, ..., handle, 1))


@case
def closing():
    there = other_process()
    start()
    yield "waits", there(closing_waits, memory_handle(zeros()))


def waiting_runs(shared, on):
    must("cuStreamWaitEvent", on, shared, 0)
    return runs(on, scratch[0])


def prepare():
    scratch.append(zeros())
    return stream()


@case
def events():
    there = other_process()
    start()
    own, on, theirs = event(6), prepare(), there(prepare)
    opened = there(get, "cuIpcOpenEventHandle", ..., handle_of("cuIpcGetEventHandle", own))
    yield "never recorded", there(call, "cuEventQuery", opened)
    with held(on):
        must("cuEventRecord", own, on)
        yield "held", there(is_done, "cuEventQuery", opened)
        yield "a stream that waits", there(waiting_runs, opened, theirs)
    yield "synchronize", there(call, "cuEventSynchronize", opened)
    yield "that stream then", there(is_done, "cuStreamQuery", theirs)
    gate = there(semaphore)
    there(must, "cuLaunchHostFunc", theirs, address_of(libc.sem_wait), gate)
    yield "they record", there(call, "cuEventRecord", opened, theirs)
    yield "ours then", is_done("cuEventQuery", own)
    there(release, gate)
    yield "ours after", (call("cuEventSynchronize", own), call("cuEventQuery", own))
    yield "export it again", there(status, "cuIpcGetEventHandle", ..., opened)
    yield "they destroy it", there(call, "cuEventDestroy_v2", opened)


def release(gate):
    libc.sem_post(ctypes.c_void_p(gate))

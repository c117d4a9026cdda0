"""Stream memory operations, and events of whole contexts."""

from calls import *
from nodes import add, graph, instantiate, types_of

GEQ, EQ, AND, NOR = range(4)
WAIT_32, WRITE_32, FLUSH, WAIT_64, WRITE_64, BARRIER = range(1, 7)


def batch(*operations):
    return pack("IQQI20x" * len(operations), *(it for each in operations for it in each))


def store(address, value):
    ctypes.c_uint64.from_address(address).value = value


@case
def writes():
    start()
    on, memory = stream(), zeros()
    yield "32", call("cuStreamWriteValue32_v2", on, memory, 5, 0)
    yield "64", call("cuStreamWriteValue64_v2", on, memory + 8, 7 << 32 | 6, 0)
    yield "values", words(memory, 4)
    yield "misaligned", call("cuStreamWriteValue32_v2", on, memory + 2, 5, 0)
    yield "misaligned for 64", call("cuStreamWriteValue64_v2", on, memory + 4, 5, 0)
    yield "flags", [call("cuStreamWriteValue32_v2", on, memory, 5, it) for it in (1, 2)]
    yield "wait, misaligned", call("cuStreamWaitValue32_v2", on, memory + 2, 0, GEQ)
    yield "wait, bad flags", call("cuStreamWaitValue32_v2", on, memory, 5, 4)
    yield "wait, flushing", call("cuStreamWaitValue32_v2", on, memory, 5, 1 << 30)


@case
def conditions():
    start()
    on, flag = stream(), pinned()
    # Each has the bits, the condition, what memory holds, what is awaited, and what then satisfies it.
    for bits, condition, now, value, then in [
        (32, GEQ, 5, 5, 5), (32, GEQ, 4, 5, 6), (32, GEQ, 1, 0xFFFFFFFF, 0), (32, GEQ, 0x80000001, 0, 1),
        (64, GEQ, 1 << 32, 5, 5), (64, GEQ, 5, 1 << 32, 1 << 32), (32, EQ, 6, 5, 5),
        (32, AND, 6, 3, 1), (32, AND, 4, 3, 1), (32, NOR, 0xFFFFFFF0, 0xF, 0), (32, NOR, 0xFFFFFFF0, 7, 0),
    ]:  # fmt: skip
        store(flag, now)
        must(f"cuStreamWaitValue{bits}_v2", on, flag, value, condition)
        yield (
            f"{bits} bits, {now:#x} against {value:#x} by {condition}",
            is_done("cuStreamQuery", on),
        )
        store(flag, then)
        must("cuStreamSynchronize", on)


@case
def between_streams():
    start()
    waiter, writer, memory, flag = stream(), stream(), zeros(), pinned()
    must("cuStreamWaitValue32_v2", waiter, flag, 1, EQ)
    must("cuMemcpyDtoDAsync_v2", memory + 4, memory, 4, waiter)
    must("cuStreamWriteValue32_v2", writer, memory, 9, 0)
    must("cuStreamWriteValue32_v2", writer, flag, 1, 0)
    yield "the wait ends", is_done("cuStreamQuery", waiter)
    store(flag, 1)
    yield "values", words(memory, 2)


@case
def batches():
    start()
    on, memory, name = stream(), zeros(), "cuStreamBatchMemOp_v2"
    write = WRITE_32, memory, 3, 0
    three = batch(write, (WAIT_32, memory, 3, EQ), (WRITE_64, memory + 8, 4, 0))
    yield "three", (call(name, on, 3, three, 0), words(memory, 3))
    for count in (0, 255, 256, 257):
        yield f"{count}", call(name, on, count, batch(*[write] * 257), 0)
    yield "with flags", call(name, on, 1, three, 1)
    yield (
        "an unknown operation",
        call(name, on, 2, batch((WRITE_32, memory, 8, 0), (99, 0, 0, 0)), 0),
    )
    yield "which does nothing", words(memory)
    yield "a barrier", call(name, on, 1, batch((BARRIER, 0, 0, 0)), 0)
    yield "a flush", call(name, on, 1, batch((FLUSH, 0, 0, 0)), 0)


@case
def in_graphs():
    context = start()
    on, memory = stream(), zeros()
    must("cuStreamBeginCapture_v2", on, 0)
    yield "write", call("cuStreamWriteValue32_v2", on, memory, 5, 0)
    yield "wait", call("cuStreamWaitValue32_v2", on, memory, 5, EQ)
    g = get("cuStreamEndCapture", on, ...)
    must("cuGraphLaunch", instantiate(g), on)
    yield "captured", (types_of(g), words(memory))
    g = graph()
    add("BatchMemOpNode", g, [], pack("QIQI", context, 1, batch((WRITE_32, memory, 6, 0)), 0))
    must("cuGraphLaunch", instantiate(g), on)
    yield "added", words(memory)


@case
def context_events():
    context = start()
    on, other, scratch, e = stream(), stream(), zeros(), event()
    yield "record null", call("cuCtxRecordEvent", context, 0)
    yield "record on null", call("cuCtxRecordEvent", 0, e)
    yield "wait on null", call("cuCtxWaitEvent", 0, e)
    yield "wait for one never recorded", call("cuCtxWaitEvent", context, event())
    with held(on):
        must("cuCtxRecordEvent", context, e)
        yield "recorded", is_done("cuEventQuery", e)
        yield "another stream runs", runs(other, scratch)
        must("cuCtxWaitEvent", context, e)
        yield "after a wait", [runs(it, scratch) for it in (other, 0, stream())]
    must("cuCtxSynchronize")
    private = get("cuCtxCreate_v2", ..., 0, 0)
    yield "record another's event", call("cuCtxRecordEvent", private, e)
    yield "wait for another's event", call("cuCtxWaitEvent", private, e)


@case
def context_events_in_a_capture():
    context = start()
    for name in ("cuCtxRecordEvent", "cuCtxWaitEvent"):
        on, e = stream(), event()
        must("cuEventRecord", e, on), must("cuStreamBeginCapture_v2", on, 2)
        yield name, (call(name, context, e), ask("cuStreamIsCapturing", on, ...))
        status("cuStreamEndCapture", on, ...)

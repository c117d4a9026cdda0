"""Copies in three dimensions and in batches, and what devices say of each other."""

from calls import *
from nodes import types_of

IN_STREAM_ORDER, DURING_THE_CALL = 1, 2
BATCH = "cuMemcpyBatchAsync_v2"


def counting(size=64):
    return array(range(size), "B")


def contents(memory, size=64):
    return struct.pack(f"{size // 4}I", *words(memory, size // 4)).hex()


@case
def boxes():
    context = start()
    memory, source = zeros(), counting()
    kinds = DEVICE, HOST
    box = copy_3d((memory, 8, 3), (source, 4, 4), (2, 2, 2), kinds, (1, 1, 0), (2, 0, 1))
    yield "upload", (call("cuMemcpy3D_v2", box), contents(memory))
    faults = {
        "of no depth": ((memory, 8, 3), (source, 4, 4), (2, 2, 0), kinds),
        "wider than a pitch": ((memory, 8, 3), (source, 4, 4), (5, 2, 2), kinds),
        "higher than a layer": ((memory, 8, 3), (source, 4, 4), (2, 4, 2), kinds),
        "of one layer, and higher": ((memory, 8, 3), (source, 4, 4), (2, 4, 1), kinds),
        "with no pitch or height": ((memory, 0, 0), (source, 0, 0), (2, 2, 2), kinds),
        "with no height": ((memory, 8, 0), (source, 4, 0), (2, 2, 2), kinds),
        "shifted out of its row": ((memory, 8, 3), (source, 4, 4), (2, 2, 2), kinds, (7, 0, 0)),
        "shifted out of its layer": ((memory, 8, 3), (source, 4, 4), (2, 2, 2), kinds, (0, 2, 0)),
        "past the end": ((memory, 1024, 4), (source, 4, 4), (2, 2, 2), kinds),
        "of no kind": ((memory, 8, 3), (source, 4, 4), (2, 2, 2), (0, HOST)),
    }
    for what, parameters in faults.items():
        must("cuMemsetD8_v2", memory, 0, 64)
        yield what, (call("cuMemcpy3D_v2", copy_3d(*parameters)), contents(memory, 48))
    yield "null", call("cuMemcpy3D_v2", 0)
    peer = list(
        unpack("25Q", copy_3d((zeros(), 8, 3), (memory, 4, 4), (2, 2, 2), (DEVICE, DEVICE)))
    )
    peer[8] = peer[19] = context
    yield "peer", call("cuMemcpy3DPeer", array(peer))
    on = stream()
    download = copy_3d((pinned(), 8, 3), (memory, 4, 4), (2, 2, 2), (HOST, DEVICE))
    yield "download waits", waits(hold(on), "cuMemcpy3DAsync_v2", download, on)
    must("cuCtxSynchronize"), must("cuStreamBeginCapture_v2", on, 0)
    must("cuMemcpy3DAsync_v2", download, on)
    yield "captured", types_of(get("cuStreamEndCapture", on, ...))


def runtime_box(to, source, size, kind, to_at=(0, 0, 0)):
    """A cudaMemcpy3DParms. Each end is an address, a pitch, a width and a height."""
    return pack("19QI", 0, 0, 0, 0, *source, 0, *to_at, *to, *size, kind)


@case
def runtime_boxes():
    out = pack("4Q", 0, 0, 0, 0)
    must("cudaMalloc3D", out, struct.pack("3Q", 10, 3, 2))
    block = unpack("4Q", out)
    yield "allocated", block[1:]
    must("cudaMalloc3D", out, struct.pack("3Q", 10, 0, 2))
    yield "nothing allocated", unpack("Q", out)
    memory = zeros()
    to, source = (memory, 8, 8, 3), (counting(), 4, 4, 4)
    filled = call("cudaMemset3D", struct.pack("4Q", *to), 0xEE, struct.pack("3Q", 3, 2, 2))
    yield "fill", (filled, contents(memory, 48))
    yield (
        "fill, too wide",
        call("cudaMemset3D", struct.pack("4Q", *to), 0, struct.pack("3Q", 9, 2, 2)),
    )
    copied = call("cudaMemcpy3D", runtime_box(to, source, (2, 2, 2), 1, (1, 1, 0)))
    yield "copy", (copied, contents(memory, 48))
    yield "too wide", call("cudaMemcpy3D", runtime_box(to, source, (5, 2, 2), 1))
    yield "too high", call("cudaMemcpy3D", runtime_box(to, source, (2, 4, 2), 1))
    yield "of nothing", call("cudaMemcpy3D", runtime_box(to, source, (0, 2, 2), 1))
    yield "in no direction", call("cudaMemcpy3D", runtime_box(to, source, (2, 2, 2), 9))
    yield "from null", call("cudaMemcpy3D", runtime_box(to, (0, 4, 4, 4), (2, 2, 2), 1))
    peer = pack("21Q", 0, 0, 0, 0, *to, 0, 0, 0, 0, 0, *block, 0, 2, 2, 2)
    yield "peer", call("cudaMemcpy3DPeer", peer)


def copies(each, orders=(IN_STREAM_ORDER,), starts=(0,)):
    """The arguments of a batch, but for its stream."""
    attributes = pack("I20x" * len(orders), *orders)
    return *(array(it) for it in zip(*each)), len(each), attributes, array(starts), len(orders)


@case
def batches():
    start()
    on, memory, host, source = stream(), zeros(), pinned(), counting()
    two = [(memory, source + 4, 4), (memory + 8, source + 8, 4)]
    yield "two", (call(BATCH, *copies(two), on), contents(memory, 12))
    yield "on the legacy stream", call(BATCH, *copies(two), 0)
    yield "on the per-thread stream", call(BATCH, *copies(two), 2)
    yield "none", call(BATCH, 0, 0, 0, 0, 0, 0, 0, on)
    yield "with no attributes", call(BATCH, *copies(two, (), ()), on)
    yield "in no order", call(BATCH, *copies(two, (0,)), on)
    yield "attributes from the second", call(BATCH, *copies(two, starts=(1,)), on)
    yield "more attributes than copies", call(BATCH, *copies(two, (1, 1, 1), (0, 1, 2)), on)
    yield "one of nothing", call(BATCH, *copies([(memory, source, 0)]), on)
    failing = [(memory, source + 32, 4), (memory + 4092, source, 8)]
    yield "one past the end", (call(BATCH, *copies(failing), on), contents(memory, 4))
    index = pack("Q", 9)
    yield (
        "first version",
        (call("cuMemcpyBatchAsync", *copies(failing), index, on), unpack("q", index)),
    )
    yield "the runtime's", call("cudaMemcpyBatchAsync", *copies(two), on)
    for what, each, order in [
        ("pinned download", (host, memory, 4), IN_STREAM_ORDER),
        ("pageable download", (counting(), memory, 4), IN_STREAM_ORDER),
        ("pageable upload", (memory, source, 4), IN_STREAM_ORDER),
        ("pageable upload during the call", (memory, source, 4), DURING_THE_CALL),
        ("pinned upload during the call", (memory, host, 4), DURING_THE_CALL),
    ]:
        yield f"{what} waits", waits(hold(on), BATCH, *copies([each], (order,)), on)
        must("cuCtxSynchronize")
    must("cuStreamBeginCapture_v2", on, 0)
    yield (
        "captured",
        (call(BATCH, *copies([(host, memory, 4)]), on), ask("cuStreamIsCapturing", on, ...)),
    )


@case
def batches_of_boxes():
    start()
    on, memory, source = stream(), zeros(), counting()

    def one(to, start_at, size):
        return pack("IQQQ8x" * 2 + "3Q2I", 1, *start_at, 1, *to, *size, IN_STREAM_ORDER, 0)

    name = "cuMemcpy3DBatchAsync_v2"
    box = one((memory, 8, 3), (source, 0, 0), (2, 2, 2))
    yield "one", (call(name, 1, box, 0, on), contents(memory, 48))
    yield "with flags", call(name, 1, box, 1, on)
    yield "too wide", call(name, 1, one((memory, 1, 3), (source, 0, 0), (2, 2, 2)), 0, on)
    yield "of nothing", call(name, 1, one((memory, 8, 3), (source, 0, 0), (2, 0, 2)), 0, on)


@case
def peer_attributes():
    for name in ("cuDeviceGetP2PAttribute", "cudaDeviceGetP2PAttribute"):
        yield f"{name} first", ask(name, ..., 2, 0, 0)
        must("cuInit", 0)
        yield f"{name} of one device", [ask(name, ..., attribute, 0, 0) for attribute in range(7)]
        yield f"{name} of no device", ask(name, ..., 2, 0, 99)
        yield f"{name} with no result", call(name, 0, 2, 0, 0)

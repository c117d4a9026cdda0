"""Reserving addresses, and mapping memory to them."""

import os

from calls import *

PAGE = 2 * MIB
FILE_DESCRIPTOR = 1


def properties(kind=1, handles=0, location=1, device=0):
    return pack("4i16x", kind, handles, location, device)


def create(size=PAGE, handles=0):
    return get("cuMemCreate", ..., size, properties(handles=handles), 0)


def reserve(size):
    return get("cuMemAddressReserve", ..., size, 0, 0, 0)


def allow(address, size, flags=3, device=0):
    return call("cuMemSetAccess", address, size, pack("3i", 1, device, flags), 1)


def access(address):
    return ask("cuMemGetAccess", ..., pack("2i", 1, 0), address)


def mapped(*handles):
    base = reserve((len(handles) + 1) * PAGE)
    for index, handle in enumerate(handles):
        must("cuMemMap", base + index * PAGE, PAGE, 0, handle, 0)
    assert allow(base, len(handles) * PAGE) == 0
    return base


@case
def making():
    yield "before cuInit", status("cuMemAddressReserve", ..., PAGE, 0, 0, 0)
    must("cuInit", 0)
    for option in (0, 1, 2):
        yield (
            f"granularity {option}",
            ask("cuMemGetAllocationGranularity", ..., properties(), option),
        )
    yield (
        "granularity of no device",
        ask("cuMemGetAllocationGranularity", ..., properties(device=99), 0),
    )
    reservations = {
        "a page": (PAGE, 0, 0, 0),
        "nothing": (0, 0, 0, 0),
        "4 KiB": (4096, 0, 0, 0),
        "with an odd alignment": (PAGE, 3, 0, 0),
        "with a small alignment": (PAGE, 4096, 0, 0),
        "at an odd address": (PAGE, 0, 1, 0),
        "with flags": (PAGE, 0, 0, 1),
        "more than the device has": (1 << 40, 0, 0, 0),
        "more than there are addresses": (1 << 60, 0, 0, 0),
    }
    for what, rest in reservations.items():
        yield f"reserve {what}", status("cuMemAddressReserve", ..., *rest)
    yield "alignment", get("cuMemAddressReserve", ..., PAGE, 1 << 30, 0, 0) % (1 << 30)
    base = reserve(4 * PAGE)
    yield "free a part", call("cuMemAddressFree", base, PAGE)
    yield "free from the middle", call("cuMemAddressFree", base + PAGE, 3 * PAGE)
    yield "free null", call("cuMemAddressFree", 0, PAGE)
    yield (
        "a hint at a taken address is followed",
        get("cuMemAddressReserve", ..., PAGE, 0, base, 0) == base,
    )
    memories = {
        "a page": (PAGE, properties(), 0),
        "nothing": (0, properties(), 0),
        "4 KiB": (4096, properties(), 0),
        "with flags": (PAGE, properties(), 1),
        "with no properties": (PAGE, 0, 0),
        "of no type": (PAGE, properties(kind=0), 0),
        "nowhere": (PAGE, properties(location=0), 0),
        "on no device": (PAGE, properties(device=99), 0),
        "for Windows": (PAGE, properties(handles=2), 0),
        "too much": (1 << 40, properties(), 0),
    }
    for what, rest in memories.items():
        yield f"create {what}", status("cuMemCreate", ..., *rest)
    yield "release null", call("cuMemRelease", 0)
    yield "map with no context", access(mapped(create()))
    active = pack("i", 9)
    must("cuDevicePrimaryCtxGetState", 0, pack("I", 0), active)
    yield "a context was made", unpack("i", active)


@case
def mapping():
    start()
    base, small, large = reserve(8 * PAGE), create(), create(2 * PAGE)
    maps = {
        "nothing": (base, 0, 0, small, 0),
        "more than there is": (base, 2 * PAGE, 0, small, 0),
        "less than there is": (base, PAGE, 0, large, 0),
        "from an offset": (base, PAGE, PAGE, large, 0),
        "at an odd address": (base + 4096, PAGE, 0, small, 0),
        "with flags": (base, PAGE, 0, small, 1),
        "null": (base, PAGE, 0, 0, 0),
    }
    for what, rest in maps.items():
        yield f"map {what}", (result := call("cuMemMap", *rest))
        if not result:
            must("cuMemUnmap", *rest[:2])
    yield "access before mapping", (access(base), allow(base, PAGE))
    must("cuMemMap", base, 2 * PAGE, 0, large, 0)
    must("cuMemMap", base + 2 * PAGE, PAGE, 0, small, 0)
    yield "map over it", call("cuMemMap", base + PAGE, PAGE, 0, small, 0)
    yield "access at first", access(base)
    yield "allow a part", allow(base, PAGE)
    yield "allow past the mappings", allow(base, 4 * PAGE)
    yield "allow no device", allow(base, 2 * PAGE, device=99)
    yield "allow with bad flags", allow(base, 2 * PAGE, flags=2)
    yield "allow nobody", call("cuMemSetAccess", base, 2 * PAGE, pack("3i", 1, 0, 3), 0)
    yield "allow reads", (allow(base, 3 * PAGE, 1), access(base + 8), access(base + 2 * PAGE))
    yield "allow nothing", (allow(base, 2 * PAGE, 0), access(base), access(base + 2 * PAGE))
    yield "access of plain memory", access(zeros())
    yield "cuMemFree", call("cuMemFree_v2", base)
    yield "free the addresses", call("cuMemAddressFree", base, 8 * PAGE)
    yield "unmap a part", call("cuMemUnmap", base, PAGE)
    yield "unmap nothing", call("cuMemUnmap", base, 0)
    yield "unmap both", call("cuMemUnmap", base, 3 * PAGE)
    yield "access then", access(base + 2 * PAGE)
    yield "unmap where nothing is", call("cuMemUnmap", base, PAGE)
    must("cuMemMap", base + PAGE, PAGE, 0, small, 0)
    yield "unmap with room around it", (call("cuMemUnmap", base, 3 * PAGE), access(base + PAGE))


@case
def bytes_in_mappings():
    start()
    first, second = create(), create()
    base, alias = mapped(first, second), mapped(second)
    must("cuMemsetD32_v2", base + PAGE - 8, 7, 4)
    yield "across two", words(base + PAGE - 8, 4)
    yield "through an alias", words(alias, 2)
    assert launch(kernel("store"), base + PAGE, 9, 0) == 0
    yield "after a kernel", words(base + PAGE - 4, 2)
    must("cuMemUnmap", base, 2 * PAGE)
    yield "mapped elsewhere", words(mapped(first) + PAGE - 4)
    must("cuMemRelease", second)
    yield "released but mapped", words(alias, 2)
    again = get("cuMemRetainAllocationHandle", ..., alias + 8)
    yield "retained", (again == second, words(mapped(again)))
    yield "retain plain memory", status("cuMemRetainAllocationHandle", ..., zeros())
    out = properties(9, 9, 9, 9)
    yield (
        "properties",
        (call("cuMemGetAllocationPropertiesFromHandle", out, again), unpack("4i", out)),
    )
    must("cuDevicePrimaryCtxReset_v2", 0), start()
    yield "after a reset", words(alias)


@case
def pointers():
    start()
    base = mapped(create(), create())
    for where, address in [("second", base + PAGE + 8), ("unmapped", base + 2 * PAGE)]:
        for attribute in (1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 16):
            value = ask("cuPointerGetAttribute", ..., attribute, address)
            is_address = attribute in (1, 3, 11)
            names = {"base": base, "second": base + PAGE, "itself": address}
            yield f"{where} {attribute}", named(value, **names) if is_address else value
        start_at, size = pack("Q", 0), pack("Q", 0)
        result = call("cuMemGetAddressRange_v2", start_at, size, address)
        yield f"{where} range", (result, named(unpack("Q", start_at), **names), unpack("Q", size))
    yield "IPC handle", call("cuIpcGetMemHandle", pack("64x"), base)


@case
def waiting():
    start()
    on, handle = stream(), create()
    base = reserve(PAGE)
    yield "map", waits(hold(on), "cuMemMap", base, PAGE, 0, handle, 0)
    yield "allow", waits(hold(on), "cuMemSetAccess", base, PAGE, pack("3i", 1, 0, 3), 1)
    yield "unmap", waits(hold(on), "cuMemUnmap", base, PAGE)
    yield "release", waits(hold(on), "cuMemRelease", handle)
    yield "free", waits(hold(on), "cuMemAddressFree", base, PAGE)
    must("cuCtxSynchronize")
    must("cuStreamBeginCapture_v2", on, 0)
    base = mapped(create())
    yield "in a capture", (call("cuMemUnmap", base, PAGE), ask("cuStreamIsCapturing", on, ...))


@case
def sharing():
    start()
    export = "cuMemExportToShareableHandle"
    yield "export one not made for it", status(export, ..., create(), FILE_DESCRIPTOR, 0)
    handle = create(handles=FILE_DESCRIPTOR)
    must("cuMemsetD32_v2", mapped(handle), 5, 1)
    yield "export with flags", status(export, ..., handle, FILE_DESCRIPTOR, 1)
    descriptor = get(export, ..., handle, FILE_DESCRIPTOR, 0)
    imported = get("cuMemImportFromShareableHandle", ..., descriptor, FILE_DESCRIPTOR)
    os.close(descriptor)
    yield "value", words(mapped(imported))

"""NVML's errors, and its answers that do not depend on the machine."""

from calls import *


def device():
    must("nvmlInit_v2")
    return get("nvmlDeviceGetHandleByIndex_v2", 0, ...)


def text(name, *first, room=96):
    out = pack("96x")
    return call(name, *first, out, room) or ctypes.string_at(out).decode()


@case
def starting():
    yield "count before", ask("nvmlDeviceGetCount_v2", ...)
    yield "version before", ask("nvmlSystemGetCudaDriverVersion_v2", ...)
    yield "shut down before", call("nvmlShutdown")
    yield "start twice", (call("nvmlInit_v2"), call("nvmlInitWithFlags", 0))
    yield "shut down once", (call("nvmlShutdown"), status("nvmlDeviceGetCount_v2", ...))
    yield "and again", (call("nvmlShutdown"), status("nvmlDeviceGetCount_v2", ...))


@case
def error_texts():
    function("nvmlErrorString").restype = ctypes.c_char_p
    for code in [*range(32), 999]:
        yield code, call("nvmlErrorString", code).decode()


@case
def finding_devices():
    handle = device()
    uuid = text("nvmlDeviceGetUUID", handle)
    yield "index out of range", ask("nvmlDeviceGetHandleByIndex_v2", 99, ...)
    yield "no result", call("nvmlDeviceGetHandleByIndex_v2", 0, 0)
    for what, wanted in [
        ("whole", uuid),
        ("unknown", f"{uuid[:-12]}{'0' * 12}"),
        ("nonsense", "x"),
    ]:
        found = ask("nvmlDeviceGetHandleByUUID", pack("96s", wanted.encode()), ...)
        yield f"by UUID, {what}", named(found, handle=handle)
    pci = pack("96x")
    must("nvmlDeviceGetPciInfo_v3", handle, pci)
    legacy, domain, bus, slot, _, _, long = unpack("16s5I32s", pci)
    yield (
        "bus ids",
        [
            it.rstrip(b"\0").decode() == f"{domain:0{digits}X}:{bus:02X}:{slot:02X}.0"
            for it, digits in [(legacy, 4), (long, 8)]
        ],
    )
    yield "by bus id", ask("nvmlDeviceGetHandleByPciBusId_v2", pci + 36, ...) == handle
    yield (
        "by an unknown bus id",
        ask("nvmlDeviceGetHandleByPciBusId_v2", pack("16s", b"0000:FF:1F.0"), ...),
    )
    yield "index", ask("nvmlDeviceGetIndex", handle, ...)


@case
def texts():
    handle = device()
    for name in ("nvmlDeviceGetName", "nvmlDeviceGetUUID"):
        yield f"{name} with little room", text(name, handle, room=4)
        yield f"{name} of null", text(name, 0)
        yield f"{name} with no result", call(name, handle, 0, 96)
    for name in ("nvmlSystemGetDriverVersion", "nvmlSystemGetNVMLVersion"):
        yield f"{name} with little room", text(name, room=4)
        yield name, text(name).split(".")[0]


@case
def properties():
    handle = device()
    major, minor = pack("i", 0), pack("i", 0)
    must("nvmlDeviceGetCudaComputeCapability", handle, major, minor)
    yield "capability", unpack("i", major) + unpack("i", minor)
    for name in ("Architecture", "Brand", "ComputeMode"):
        yield name, ask(f"nvmlDeviceGet{name}", handle, ...)
    yield (
        "MIG",
        (
            ask("nvmlDeviceGetMigMode", handle, ..., pack("I", 0)),
            ask("nvmlDeviceIsMigDeviceHandle", handle, ...),
        ),
    )
    memory = pack("3Q", 0, 0, 0)
    must("nvmlDeviceGetMemoryInfo", handle, memory)
    total, free, used = unpack("3Q", memory)
    yield "memory adds up", total == free + used
    yield "memory, of no version", call("nvmlDeviceGetMemoryInfo_v2", handle, pack("I", 0))
    yield (
        "memory, second version",
        call("nvmlDeviceGetMemoryInfo_v2", handle, pack("I", 2 << 24 | 40)),
    )
    readings = {
        "UtilizationRates": [()],
        "PowerUsage": [()],
        "Temperature": [(0,), (9,)],
        "ClockInfo": [(1,), (9,)],
        "MaxClockInfo": [(1,), (9,)],
    }
    for name, choices in readings.items():
        name = f"nvmlDeviceGet{name}"
        yield name, [status(name, handle, *it, ...) for it in choices]

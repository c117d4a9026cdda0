"""Green contexts: shares of a device's multiprocessors, within its primary context."""

from calls import *

RESOURCE = 144
SM = 1


def whole():
    resource = pack(f"{RESOURCE}x")
    must("cuDeviceGetDevResource", 0, resource, SM)
    return resource


def described(resource):
    return unpack("I92x3I", resource)


def split(resource, least, flags=0, room=80):
    """The parts, and the rest."""
    parts, count, rest = pack(f"{RESOURCE * 80}x"), pack("I", room), pack(f"{RESOURCE}x")
    if error := call("cuDevSmResourceSplitByCount", parts, count, resource, rest, flags, least):
        return f"error {error}", rest
    return [parts + RESOURCE * index for index in range(unpack("I", count)[0])], rest


def description():
    return get("cuDevResourceGenerateDesc", ..., split(whole(), 16, room=1)[0][0], 1)


def green():
    """Its handle, and the same as a context."""
    made = get("cuGreenCtxCreate", ..., description(), 0, 1)
    return made, get("cuCtxFromGreenCtx", ..., made)


def green_stream(of):
    return get("cuGreenCtxStreamCreate", ..., of, 1, 0)


def is_primary_alive():
    alive = pack("i", 9)
    must("cuDevicePrimaryCtxGetState", 0, pack("I", 0), alive)
    return unpack("i", alive)[0]


def resource_of(name, handle):
    resource = pack(f"{RESOURCE}x")
    return call(name, handle, resource, SM) or described(resource)[:2]


@case
def resources():
    yield "before cuInit", call("cuDeviceGetDevResource", 0, pack("144x"), SM)
    must("cuInit", 0)
    yield "device", described(whole())
    yield "of no type", call("cuDeviceGetDevResource", 0, pack("144x"), 0)
    yield "of no device", call("cuDeviceGetDevResource", 99, pack("144x"), SM)
    # How many large parts fit depends on the chip's layout, so only a few are asked for.
    for flags, least, room in [(0, 0, 2), (0, 1, 2), (0, 9, 2), (0, 16, 4), (0, 64, 1), (0, 132, 1),
                               (0, 133, 1), (0, 8, 0), (1, 1, 80), (1, 7, 80)]:  # fmt: skip
        parts, rest = split(whole(), least, flags, room)
        found = (
            parts if isinstance(parts, str) else (len(parts), {described(it)[1] for it in parts})
        )
        yield f"{room} of at least {least} with flags {flags}", (found, described(rest)[:2])
    count = pack("I", 0)
    must("cuDevSmResourceSplitByCount", 0, count, whole(), 0, 1, 16)
    yield "counting", unpack("I", count)
    parts, _ = split(whole(), 16, room=2)
    yield "split a part", call("cuDevSmResourceSplitByCount", 0, count, parts[0], 0, 0, 8)
    both = get("cuGreenCtxCreate", ..., get("cuDevResourceGenerateDesc", ..., parts[0], 2), 0, 1)
    yield "two parts", resource_of("cuGreenCtxGetDevResource", both)
    yield "primary", resource_of("cuCtxGetDevResource", start())


@case
def life():
    must("cuInit", 0)
    yield "create with no flags", status("cuGreenCtxCreate", ..., description(), 0, 0)
    yield "create on no device", status("cuGreenCtxCreate", ..., description(), 99, 1)
    yield "destroy null", call("cuGreenCtxDestroy", 0)
    made, context = green()
    yield "primary alive, current", (is_primary_alive(), get("cuCtxGetCurrent", ...))
    yield "the same context again", get("cuCtxFromGreenCtx", ..., made) == context
    yield "as a context", resource_of("cuCtxGetDevResource", context)
    yield "ids agree", ask("cuGreenCtxGetId", made, ...) == ask("cuCtxGetId", context, ...)
    must("cuCtxPushCurrent_v2", context)
    yield "device, flags", (ask("cuCtxGetDevice", ...), ask("cuCtxGetFlags", ...))
    yield "the runtime's device", ask("cudaGetDevice", ...)
    must("cudaFree", 0)
    yield "current after a runtime call", get("cuCtxGetCurrent", ...) == context
    must("cudaSetDevice", 0)
    yield "current after cudaSetDevice", get("cuCtxGetCurrent", ...) == context
    yield "cuCtxDestroy", call("cuCtxDestroy_v2", context)


@case
def holds_the_primary():
    must("cuInit", 0)
    made, _ = green()
    yield "destroy", call("cuGreenCtxDestroy", made)
    yield "primary alive", is_primary_alive()


@case
def owners():
    primary = start()
    own, own_event, store = stream(), event(), kernel("store")
    made, context = green()
    names = {"primary": primary, "context": context, "green": made}
    yield "a blocking stream", status("cuGreenCtxStreamCreate", ..., made, 0, 0)
    streams = {"plain": own, "green": green_stream(made)}
    must("cuCtxSetCurrent", context)
    streams |= {"made under it": stream(), "legacy": 0}
    for what, on in streams.items():
        yield f"{what}: context", named(ask("cuStreamGetCtx", on, ...), **names)
        yield f"{what}: green", named(ask("cuStreamGetGreenCtx", on, ...), **names)
        both = pack("Q", 0), pack("Q", 0)
        result = call("cuStreamGetCtx_v2", on, *both)
        yield f"{what}: both", (result, named([unpack("Q", it)[0] for it in both], **names))
    memory, green_event, green_store = zeros(), event(), kernel("store")
    yield "memory", named(ask("cuPointerGetAttribute", ..., 1, memory), **names)
    other = green_stream(green()[0])
    for what, on in [("plain", own), ("green", streams["green"]), ("another green", other)]:
        yield (
            f"events on a {what} stream",
            [call("cuEventRecord", it, on) for it in (own_event, green_event)],
        )
        yield (
            f"kernels on a {what} stream",
            [launch(it, memory, 1, on) for it in (store, green_store)],
        )
        must("cuStreamSynchronize", on)
    must("cuCtxSetCurrent", primary)
    must("cuEventDestroy_v2", green_event)
    (
        must("cuStreamDestroy_v2", streams["green"]),
        must("cuStreamDestroy_v2", streams["made under it"]),
    )
    must("cuGreenCtxDestroy", made)
    yield "memory afterwards", named(ask("cuPointerGetAttribute", ..., 1, memory), **names)


@case
def per_thread_stream():
    start()
    scratch, e, per_thread = zeros(), event(), 2
    must("cuCtxSetCurrent", green()[1])
    yield "its context", call("cuStreamGetCtx", per_thread, pack("P", 0))
    yield "its flags", call("cuStreamGetFlags", per_thread, pack("I", 0))
    yield "a query", call("cuStreamQuery", per_thread)
    yield "a record", call("cuEventRecord", e, per_thread)
    yield "a fill", call("cuMemsetD8Async", scratch, 0, 4, per_thread)
    yield "a wait", call("cuStreamSynchronize", per_thread)


@case
def default_streams():
    primary = start()
    scratch, blocking = zeros(), stream(0)
    _, context = green()
    must("cuCtxSetCurrent", context)
    green_blocking = stream(0)
    places = {
        "the primary's legacy": (primary, 0),
        "the primary's blocking": (primary, blocking),
        "the green legacy": (context, 0),
        "the green blocking": (context, green_blocking),
    }
    for first, (holder, held_stream) in places.items():
        for second, (runner, on) in places.items():
            if runner != holder:
                must("cuCtxSetCurrent", holder)
                release = hold(held_stream)
                must("cuCtxSetCurrent", runner)
                yield f"{second} runs while {first} is held", runs(on, scratch)
                release()
                must("cuCtxSynchronize"), must("cuCtxSetCurrent", holder), must("cuCtxSynchronize")


@case
def waiting():
    primary = start()
    own, memory = stream(), zeros()
    made, context = green()
    on = green_stream(made)
    yield "the primary synchronizes", waits(hold(on), "cuCtxSynchronize")
    yield "a free", waits(hold(on), "cuMemFree_v2", memory)
    must("cuCtxSetCurrent", context)
    yield "it synchronizes its own", waits(hold(on), "cuCtxSynchronize")
    yield "it synchronizes the primary's", waits(hold(own), "cuCtxSynchronize")
    must("cuCtxSetCurrent", primary), must("cuCtxSynchronize")
    release = hold(on)
    must("cuStreamDestroy_v2", on)
    yield "destroy, with work of a destroyed stream", waits(release, "cuGreenCtxDestroy", made)
    must("cuCtxSynchronize")


@case
def events():
    primary = start()
    own, scratch, e = stream(), zeros(), event()
    made, _ = green()
    on = green_stream(made)
    for what, holder in [("its own", on), ("the primary's", own)]:
        with held(holder):
            yield (
                f"a record beside {what} work",
                (call("cuGreenCtxRecordEvent", made, e), is_done("cuEventQuery", e)),
            )
    with held(on):
        yield (
            "the primary's record",
            (call("cuCtxRecordEvent", primary, e), is_done("cuEventQuery", e)),
        )
    with held(own):
        must("cuEventRecord", e, own)
        yield "a wait", (call("cuGreenCtxWaitEvent", made, e), runs(on, scratch))
    must("cuCtxSynchronize")
    other = green_stream(green()[0])
    with held(own):
        must("cuEventRecord", e, own)
        yield "the primary's wait", (call("cuCtxWaitEvent", primary, e), runs(other, scratch))
    must("cuCtxSynchronize")

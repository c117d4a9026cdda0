"""Building graphs, by calls and by capture."""

from calls import *
from nodes import *


@case
def without_a_context():
    yield "create before cuInit", status("cuGraphCreate", ..., 0)
    must("cuInit", 0)
    yield "create with flags", status("cuGraphCreate", ..., 1)
    yield "create with no result", call("cuGraphCreate", 0, 0)
    g = graph()
    yield "empty node", refusal("EmptyNode", g, [])
    yield "host node", refusal("HostNode", g, [], pack("QQ", address_of(libc.getpid), 0))
    yield "child", refusal("ChildGraphNode", g, [], graph())
    yield "clone", status("cuGraphClone", ..., g)
    yield "instantiate", status("cuGraphInstantiateWithFlags", ..., g, 0)
    context = start()
    memory = zeros()
    must("cuCtxSetCurrent", 0)
    yield "fill, naming none", refusal("MemsetNode", g, [], fill(memory, 1), 0)
    yield "fill, naming one", refusal("MemsetNode", g, [], fill(memory, 1), context)
    yield "copy, naming none", refusal("MemcpyNode", g, [], copy_1d(memory, memory + 8, 4), 0)
    yield "copy, naming one", refusal("MemcpyNode", g, [], copy_1d(memory, memory + 8, 4), context)
    yield "allocation", refusal("MemAllocNode", g, [], allocation(64))


@case
def dependencies():
    start()
    g, other = graph(), graph()
    a, b, c, foreign = empty(g), empty(g), empty(g), empty(other)
    d = empty(g, c, a)
    names = {"a": a, "b": b, "c": c, "d": d}
    yield "null graph", refusal("EmptyNode", 0, [])
    yield "null result", call("cuGraphAddEmptyNode", 0, g, 0, 0)
    yield "null list", status("cuGraphAddEmptyNode", ..., g, 0, 1)
    yield "null dependency", refusal("EmptyNode", g, [0])
    yield "a dependency twice", refusal("EmptyNode", g, [a, a])
    yield "another graph's", refusal("EmptyNode", g, [foreign])
    yield "nodes", named(nodes_of(g), **names)
    adds, removes = "cuGraphAddDependencies", "cuGraphRemoveDependencies"
    yield "add", link(adds, g, (b, a), (b, d))
    yield "add again", link(adds, g, (b, a))
    yield "add to itself", link(adds, g, (b, b))
    yield "add another graph's", link(adds, g, (b, foreign))
    yield "add none", call(adds, g, 0, 0, 0)
    yield "edges", edges_of(g, **names)
    yield "roots", sorted(named(listed("cuGraphGetRootNodes", g), **names))
    yield "before d", named(listed("cuGraphNodeGetDependencies", d), **names)
    yield "after b", named(listed("cuGraphNodeGetDependentNodes", b), **names)
    yield "add a good one and a bad one", link(adds, g, (c, a), (b, a))
    yield "edges then", sorted(edges_of(g, **names).split())
    yield "remove", link(removes, g, (b, d))
    yield "remove again", link(removes, g, (b, d))
    yield "destroy a", call("cuGraphDestroyNode", a)
    yield "destroy null", call("cuGraphDestroyNode", 0)
    names = {"b": b, "c": c, "d": d, "e": empty(g)}
    yield "nodes left", named(nodes_of(g), **names)
    yield "edges left", edges_of(g, **names)


@case
def lists():
    start()
    g = graph()
    a = empty(g)
    b, c = empty(g, a), empty(g, a)
    for name, of in [("cuGraphGetNodes", g), ("cuGraphNodeGetDependentNodes", a)]:
        for room in (0, 1, 5):
            nodes, count = array([1] * 6), pack("Q", room)
            result = call(name, of, nodes, count)
            found = named(unpack("6Q", nodes), a=a, b=b, c=c, untouched=1)
            yield f"{name} with room for {room}", (result, unpack("Q", count), found)
        yield f"{name} with no list", ask(name, of, 0, ...)
        yield f"{name} with no count", call(name, of, array([0]), 0)
    yield "count of edges", ask("cuGraphGetEdges", g, 0, 0, ...)
    yield "edges with one list", call("cuGraphGetEdges", g, array([0]), 0, pack("Q", 1))
    yield "type of null", ask("cuGraphNodeGetType", 0, ...)


@case
def cycle():
    start()
    g = graph()
    a = empty(g)
    yield "closing it", link("cuGraphAddDependencies", g, (empty(g, a), a))
    parameters = pack("QQQI", 0, 0, 0, 0)
    yield "instantiate", status("cuGraphInstantiateWithParams", ..., g, parameters)
    yield "its result", unpack("24xI", parameters)


@case
def edges_decide_the_order():
    context = start()
    g, memory = graph(), zeros()
    later = add("KernelNode_v2", g, [], run_of(kernel("add"), memory, 2))
    earlier = add("MemsetNode", g, [], fill(memory, 5), context)
    link("cuGraphAddDependencies", g, (earlier, later))
    add("MemcpyNode", g, [empty(g, later)], copy_1d(memory + 4, memory, 4), context)
    run(instantiate(g))
    yield "values", words(memory, 2)
    yield "types", types_of(g)
    yield "launch of an empty graph", call("cuGraphLaunch", instantiate(graph()), 0)


@case
def bad_parameters():
    context = start()
    g, memory, store = graph(), zeros(), kernel("store")
    fills = {
        "of 3-byte elements": fill(memory, 1, element=3),
        "of no width": fill(memory, 1, width=0),
        "of no height": fill(memory, 1, height=0),
        "past the end": fill(memory, 1, width=1025),
        "misaligned": fill(memory + 1, 1),
        "of null": fill(0, 1),
        "with rows wider than their pitch": fill(memory, 1, width=4, height=2, pitch=8),
        "with a value too wide": fill(memory, 0x1234, element=1),
        "with no parameters": 0,
    }
    for what, parameters in fills.items():
        yield f"fill {what}", refusal("MemsetNode", g, [], parameters, context)
    yield "fill naming no context", refusal("MemsetNode", g, [], fill(memory, 1), 0)
    copies = {
        "of nothing": copy_1d(memory, memory + 8, 0),
        "past the end": copy_1d(memory, zeros(), 4097),
        "from pageable memory": copy_1d(memory, pack("Q", 0), 8, (DEVICE, HOST)),
        "from pageable memory as unified": copy_1d(memory, pack("Q", 0), 8),
        "between pageable buffers": copy_1d(pack("Q", 0), pack("Q", 0), 8, (HOST, HOST)),
        "to null": copy_1d(0, memory, 8),
        "with no parameters": 0,
    }
    for what, parameters in copies.items():
        yield f"copy {what}", refusal("MemcpyNode", g, [], parameters, context)
    kernels = {
        "of null": run_of(0, memory, 1),
        "with no blocks": run_of(store, memory, 1, grid=0),
        "with too many threads": run_of(store, memory, 1, block=1025),
        "with no arguments": pack("Q7I4Q", store, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0),
        "with no parameters": 0,
    }
    for what, parameters in kernels.items():
        yield f"kernel {what}", refusal("KernelNode_v2", g, [], parameters)
    yield "host node of null", refusal("HostNode", g, [], pack("QQ", 0, 0))
    yield "record of null", refusal("EventRecordNode", g, [], 0)
    yield "wait for null", refusal("EventWaitNode", g, [], 0)
    yield "null child", refusal("ChildGraphNode", g, [], 0)


def copy_fields(node, **names):
    out = pack("25Q", *[0] * 25)
    must("cuGraphMemcpyNodeGetParams", node, out)
    fields = unpack("25Q", out)
    return [it if it < 1 << 16 else named(it, **names) for it in fields]


@case
def parameters_read_back():
    context = start()
    g, memory, host, store = graph(), zeros(), pinned(), kernel("store")
    out = pack("Q", 0)
    filling = add("MemsetNode", g, [], fill(memory, 7, 2, 3, 16, 2), context)
    must("cuGraphMemsetNodeGetParams", filling, out)
    yield "fill", (unpack("Q", out) == (memory,), unpack("8xQIIQQ", out))
    yield "as a kernel", call("cuGraphKernelNodeGetParams_v2", filling, out)
    yield (
        "set as a kernel",
        call("cuGraphKernelNodeSetParams_v2", filling, run_of(store, memory, 1)),
    )
    given = run_of(store, memory, 9, grid=2)
    running = add("KernelNode_v2", g, [], given)
    must("cuGraphKernelNodeGetParams_v2", running, out)
    function, *shape, each, extra, _, owner = unpack("Q7I4Q", out)
    yield "kernel", (function == store, shape, extra, named(owner, context=context))
    yield "its arguments are copies", each != unpack("40xQ", given)[0]
    yield "its second argument", unpack("I", unpack("QQ", each)[1])
    ends = (host, 32, 4), (memory, 16, 8)
    given = copy_3d(*ends, (8, 2, 2), (HOST, DEVICE))
    yield "copy", copy_fields(add("MemcpyNode", g, [], given, context), host=host, memory=memory)
    must(
        "cuGraphHostNodeGetParams",
        add("HostNode", g, [], pack("QQ", address_of(libc.getpid), 3)),
        out,
    )
    yield "host node", unpack("QQ", out) == (address_of(libc.getpid), 3)
    e = event()
    yield (
        "record",
        ask("cuGraphEventRecordNodeGetEvent", add("EventRecordNode", g, [], e), ...) == e,
    )
    yield "wait", ask("cuGraphEventWaitNodeGetEvent", add("EventWaitNode", g, [], e), ...) == e

    on = stream()
    must("cuStreamBeginCapture_v2", on, 2)
    must("cuMemsetD8Async", memory, 7, 12, on)
    must("cuMemcpyDtoHAsync_v2", host, memory, 12, on)
    filling, copying = nodes_of(get("cuStreamEndCapture", on, ...))
    must("cuGraphMemsetNodeGetParams", filling, out)
    yield "captured fill", unpack("16xIIQQ", out)
    yield "captured copy", copy_fields(copying, host=host, memory=memory)[22:]


@case
def clones():
    context = start()
    g, memory = graph(), zeros()
    first = add("MemsetNode", g, [], fill(memory, 1), context)
    empty(g, first)
    clone = get("cuGraphClone", ..., g)
    later = empty(g)
    twin = get("cuGraphNodeFindInClone", ..., first, clone)
    yield "edges", edges_of(clone)
    yield "the twin", (twin == first, twin == nodes_of(clone)[0])
    yield "a later node's", ask("cuGraphNodeFindInClone", ..., later, clone)
    yield "in the original", ask("cuGraphNodeFindInClone", ..., first, g)
    second = get("cuGraphClone", ..., clone)
    yield "in a clone of the clone", ask("cuGraphNodeFindInClone", ..., first, second)
    must("cuGraphMemsetNodeSetParams", first, fill(memory, 2))
    run(instantiate(clone))
    yield "the clone's value", words(memory)


@case
def children():
    start()
    g, child, memory, plus = graph(), graph(), zeros(), kernel("add")
    add("KernelNode_v2", child, [], run_of(plus, memory, 1))
    node = add("ChildGraphNode", g, [], child)
    add("ChildGraphNode", g, [node], child)
    add("KernelNode_v2", child, [], run_of(plus, memory, 10))
    inner = get("cuGraphChildGraphNodeGetGraph", node, ...)
    yield "it is a copy", (inner != child, types_of(inner))
    add("KernelNode_v2", inner, [], run_of(plus, memory, 100))
    run(instantiate(g))
    yield "value", words(memory)
    yield "the child of another node", ask("cuGraphChildGraphNodeGetGraph", empty(g), ...)
    add("EventRecordNode", child, [], event())
    yield "a child that records", refusal("ChildGraphNode", g, [], child)


@case
def memory_nodes():
    context = start()
    g, parameters, result = graph(), allocation(256), zeros()
    made = add("MemAllocNode", g, [], parameters)
    memory = allocated(parameters)
    filled = add("MemsetNode", g, [made], fill(memory, 6), context)
    copied = add("MemcpyNode", g, [filled], copy_1d(result, memory, 4), context)
    yield "allocate nothing", refusal("MemAllocNode", g, [], allocation(0))
    yield "allocate on no device", refusal("MemAllocNode", g, [], allocation(8, 99))
    yield "free plain memory", refusal("MemFreeNode", g, [], result)
    yield "free from the middle", refusal("MemFreeNode", g, [copied], memory + 8)
    unordered, its = graph(), allocation(8)
    add("MemAllocNode", unordered, [], its)
    yield "free, not after it is made", refusal("MemFreeNode", unordered, [], allocated(its))
    freed = add("MemFreeNode", g, [copied], memory)
    yield "free again", refusal("MemFreeNode", g, [freed], memory)
    yield "free in another graph too", refusal("MemFreeNode", graph(), [], memory)
    yield "what it frees", ask("cuGraphMemFreeNodeGetParams", freed, ...) == memory
    out = allocation(0)
    must("cuGraphMemAllocNodeGetParams", made, out)
    yield "what it makes", (unpack("104xQ", out), allocated(out) == memory)
    yield "clone", status("cuGraphClone", ..., g)
    yield "as a child", refusal("ChildGraphNode", graph(), [], g)
    yield "destroy a node", call("cuGraphDestroyNode", empty(g))
    yield "remove an edge", link("cuGraphRemoveDependencies", g, (filled, copied))
    executable = instantiate(g)
    yield "instantiate again", status("cuGraphInstantiateWithFlags", ..., g, 0)
    run(executable), run(executable)
    yield "value", words(result)


@case
def memory_passed_between_graphs():
    context = start()
    maker, user, parameters, result = graph(), graph(), allocation(256), zeros()
    made = add("MemAllocNode", maker, [], parameters)
    memory = allocated(parameters)
    add("MemsetNode", maker, [made], fill(memory, 6), context)
    copied = add("MemcpyNode", user, [], copy_1d(result, memory, 4), context)
    add("MemFreeNode", user, [copied], memory)
    making, using = instantiate(maker), instantiate(user)
    run(making), run(using), run(making)
    yield "value", words(result)
    yield "launch while it is allocated", call("cuGraphLaunch", making, 0)
    yield "free", call("cuMemFree_v2", memory)


@case
def events():
    start()
    on, other, scratch, e = stream(), stream(), zeros(), event()
    recording, waiting = graph(), graph()
    add("EventRecordNode", recording, [], e)
    add("EventWaitNode", waiting, [], e)
    records, awaits = instantiate(recording), instantiate(waiting)
    must("cuGraphLaunch", awaits, other)
    yield "a wait for one never recorded", is_done("cuStreamQuery", other)
    with held(on):
        must("cuGraphLaunch", records, on)
        yield "the event of a held launch", is_done("cuEventQuery", e)
        must("cuStreamWaitEvent", other, e, 0)
        yield "a stream that waits for it", runs(other, scratch)
    must("cuCtxSynchronize")
    with held(on):
        must("cuEventRecord", e, on)
        must("cuGraphLaunch", awaits, other)
        must("cuEventRecord", e, stream())
        yield "a wait takes the record at its launch", is_done("cuStreamQuery", other)
    must("cuCtxSynchronize")
    timed, begin, end = graph(), event(), event()
    add("EventRecordNode", timed, [add("EventRecordNode", timed, [], begin)], end)
    run(instantiate(timed))
    yield "time between two", status("cuEventElapsedTime", ..., begin, end)
    yield "an interprocess event", refusal("EventRecordNode", graph(), [], event(6))


@case
def record_in_the_middle():
    start()
    on, g, e, gate = stream(), graph(), event(), semaphore()
    recorded = add("EventRecordNode", g, [], e)
    add("HostNode", g, [recorded], pack("QQ", address_of(libc.sem_wait), gate))
    must("cuGraphLaunch", instantiate(g), on)
    yield "the event, the stream", (is_done("cuEventQuery", e), is_done("cuStreamQuery", on))
    libc.sem_post(ctypes.c_void_p(gate))
    must("cuCtxSynchronize")


def capture_of(on):
    """Its graph, and the nodes that the next work would follow."""
    g, nodes, count = pack("Q", 0), pack("Q", 0), pack("Q", 0)
    must("cuStreamGetCaptureInfo_v2", on, pack("I", 0), 0, g, nodes, count)
    (g,), (nodes,), (count,) = (unpack("Q", it) for it in (g, nodes, count))
    return g, unpack(f"{count}Q", nodes) if count else ()


@case
def external_events_in_a_capture():
    start()
    on, other, memory, e, outside = stream(), stream(), zeros(), event(), event()
    must("cuEventRecord", outside, other)
    must("cuStreamBeginCapture_v2", on, 2)
    yield "wait", call("cuStreamWaitEvent", on, outside, 1)
    yield "wait for one never recorded", call("cuStreamWaitEvent", on, event(), 1)
    must("cuMemsetD8Async", memory, 1, 4, on)
    yield "record", call("cuEventRecordWithFlags", e, on, 1)
    yield "query it", call("cuEventQuery", e)
    yield "another stream waits for it", call("cuStreamWaitEvent", other, e, 0)
    yield "and captures", ask("cuStreamIsCapturing", other, ...)
    captured = event()
    must("cuEventRecord", captured, on)
    yield "wait for a captured one", call("cuStreamWaitEvent", on, captured, 1)
    g = get("cuStreamEndCapture", on, ...)
    yield "graph", (types_of(g), edges_of(g))


@case
def capture_beside_calls():
    start()
    on, other, memory, e = stream(), stream(), zeros(), event()
    update = "cuStreamUpdateCaptureDependencies"
    yield "update outside a capture", call(update, on, 0, 0, 1)
    must("cuStreamBeginCapture_v2", on, 2)
    g, frontier = capture_of(on)
    yield "at first", (nodes_of(g), frontier)
    must("cuMemsetD8Async", memory, 1, 4, on)
    must("cuEventRecord", e, on), must("cuStreamWaitEvent", other, e, 0)
    must("cuMemsetD8Async", memory + 4, 1, 4, other)
    must("cuEventRecord", e, other), must("cuStreamWaitEvent", on, e, 0)
    a, b = nodes_of(g)
    yield "after a join", named(capture_of(on)[1], a=a, b=b)
    c = empty(g, b)
    yield "set", call(update, on, array([c]), 1, 1)
    yield "add", call(update, on, array([a, c]), 2, 0)
    yield "then", sorted(named(capture_of(on)[1], a=a, b=b, c=c))
    yield "update with bad flags", call(update, on, 0, 0, 2)
    yield "instantiate", status("cuGraphInstantiateWithFlags", ..., g, 0)
    yield "clone", status("cuGraphClone", ..., g)
    yield "still capturing", ask("cuStreamIsCapturing", on, ...)
    must("cuMemsetD8Async", memory, 2, 4, on)
    yield "the same graph", ask("cuStreamEndCapture", on, ...) == g
    yield "edges", sorted(edges_of(g).split())


@case
def loose_ends_of_a_capture():
    start()
    memory = zeros()
    for what in ("an added node", "dependencies dropped", "another graph's node"):
        on = stream()
        must("cuStreamBeginCapture_v2", on, 2)
        must("cuMemsetD8Async", memory, 1, 4, on)
        if what == "an added node":
            empty(capture_of(on)[0])
        else:
            nodes = [empty(graph())] * (what != "dependencies dropped")
            yield what, call("cuStreamUpdateCaptureDependencies", on, array(nodes), len(nodes), 1)
        yield f"end after {what}", status("cuStreamEndCapture", on, ...)


@case
def capture_into_a_graph():
    start()
    on, g, memory = stream(), graph(), zeros()
    first, _ = empty(g), empty(g)
    begin = "cuStreamBeginCaptureToGraph"
    yield "into null", call(begin, stream(), 0, 0, 0, 0, 2)
    yield "after another graph's node", call(begin, stream(), graph(), array([first]), 0, 1, 2)
    yield "begin", call(begin, on, g, array([first]), 0, 1, 2)
    must("cuMemsetD8Async", memory, 1, 4, on)
    yield "end", ask("cuStreamEndCapture", on, ...) == g
    yield "graph", (types_of(g), edges_of(g))


def any_node(kind, layout, *fields):
    return pack(f"I12x{layout}", kind, *fields)


@case
def nodes_of_any_kind():
    context = start()
    g, memory = graph(), zeros()
    launch_fields = (kernel("add"), 1, 1, 1, 1, 1, 1, 0, arguments(memory, 2), 0, 0, 0)
    copy = ctypes.string_at(copy_1d(memory + 4, memory, 4), 200)
    kinds = [
        any_node(2, "QQIIQQQ", memory, 0, 5, 4, 1, 1, context),
        any_node(0, "Q7I4Q", *launch_fields),
        any_node(5, ""),
        any_node(4, "QI", graph(), 0),
        any_node(1, "8xQ200s", context, copy),
    ]
    after = []
    for parameters in kinds:
        after = [get("cuGraphAddNode", ..., g, array(after), len(after), parameters)]
    run(instantiate(g))
    yield "values", (types_of(g), words(memory, 2))
    yield "unknown kind", refusal("Node", g, [], any_node(99, ""))
    yield "set another kind", call("cuGraphNodeSetParams", after[0], kinds[0])


@case
def with_the_runtime():
    g = get("cudaGraphCreate", ..., 0)
    yield "a graph needs a context", get("cuCtxGetCurrent", ...) != 0
    memory, host = get("cudaMalloc", ..., 64), get("cudaMallocHost", ..., 64)
    filled = get("cudaGraphAddMemsetNode", ..., g, 0, 0, fill(memory, 3, 4))
    copy = "cudaGraphAddMemcpyNode1D"
    copied = get(copy, ..., g, array([filled]), 1, host, memory, 8, 2)
    yield "copy of nothing", status(copy, ..., graph(), 0, 0, host, memory, 0, 2)
    yield "copy in no direction", status(copy, ..., graph(), 0, 0, host, memory, 8, 9)
    out = pack("Q", 0)
    must("cudaGraphMemcpyNodeGetParams", copied, out)
    fields = unpack("19QI", out)
    yield "copy", (fields[4] == memory, fields[12] == host, fields[16:])
    executable = get("cudaGraphInstantiate", ..., g, 0)
    must("cudaGraphExecMemcpyNodeSetParams1D", executable, copied, host + 4, memory, 8, 2)
    must("cudaGraphLaunch", executable, 0), must("cudaDeviceSynchronize")
    yield "values", unpack("3I", host)[1:]
    yield "edges", ask("cudaGraphGetEdges", g, 0, 0, 0, ...)
    yield "kernel of null", status("cudaGraphAddKernelNode", ..., g, 0, 0, run_of(0, memory, 1))

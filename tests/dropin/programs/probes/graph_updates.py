"""Changing executable graphs."""

from calls import *
from nodes import *


def update(executable, g):
    """The status, the reason, and the places in `g` of the nodes that are blamed."""
    info = pack("IQQ", 99, 0, 0)
    result = call("cuGraphExecUpdate_v2", executable, g, info)
    reason, *blamed = unpack("IQQ", info)
    return result, reason, named(blamed, **{f"node {i}": it for i, it in enumerate(nodes_of(g))})


def chain(*steps):
    g, after = graph(), []
    for kind, *rest in steps:
        after = [add(kind, g, after, *rest)]
    return g


@case
def whole_graphs():
    context = start()
    memory, other, host, plus, store = zeros(), zeros(), pinned(), kernel("add"), kernel("store")
    filling = "MemsetNode", fill(memory, 1), context
    running = "KernelNode_v2", run_of(plus, memory, 2)
    copying = "MemcpyNode", copy_1d(memory + 4, memory, 4), context
    changes = {
        "nothing": (filling, running, copying),
        "a value": (("MemsetNode", fill(memory, 5), context), running, copying),
        "a fill's width": (("MemsetNode", fill(memory, 5, 3), context), running, copying),
        "a fill's element": (("MemsetNode", fill(memory, 5, element=1), context), running, copying),
        "a fill's height": (("MemsetNode", fill(memory, 5, 1, 2, 8), context), running, copying),
        "a fill's memory": (("MemsetNode", fill(other, 5), context), running, copying),
        "a fill to the host": (("MemsetNode", fill(host, 5), context), running, copying),
        "the function": (filling, ("KernelNode_v2", run_of(store, memory, 8)), copying),
        "the grid": (filling, ("KernelNode_v2", run_of(plus, memory, 2, grid=3)), copying),
        "a copy's size": (
            filling,
            running,
            ("MemcpyNode", copy_1d(memory + 8, memory, 8), context),
        ),
        "a copy to the host": (filling, running, ("MemcpyNode", copy_1d(host, memory, 4), context)),
        "a node fewer": (filling, running),
        "a node more": (filling, running, copying, ("EmptyNode",)),
        "a type": (filling, filling, copying),
    }
    for what, steps in changes.items():
        must("cuMemsetD8_v2", memory, 0, 16)
        executable = instantiate(chain(filling, running, copying))
        answer = update(executable, chain(*steps))
        run(executable)
        yield what, (answer, words(memory, 3))
    g = chain(filling, running)
    add(copying[0], g, nodes_of(g)[:1], *copying[1:])
    yield "an edge moved", update(executable, g)
    g = chain(filling, running)
    add(copying[0], g, [], *copying[1:])
    yield "an edge fewer", update(executable, g)
    yield "no result", call("cuGraphExecUpdate_v2", executable, g, 0)
    node, reason = pack("Q", 0), pack("I", 0)
    yield (
        "first version",
        (call("cuGraphExecUpdate", executable, g, node, reason), unpack("I", reason)),
    )


@case
def single_nodes():
    context = start()
    memory, host, plus = zeros(), pinned(), kernel("add")
    g = chain(
        ("MemsetNode", fill(memory, 1), context),
        ("KernelNode_v2", run_of(plus, memory, 2)),
        ("MemcpyNode", copy_1d(memory + 4, memory, 4), context),
    )
    filling, running, copying = nodes_of(g)
    executable = instantiate(g)

    def then(result):
        run(executable)
        return result, words(memory, 3)

    set_kernel = "cuGraphExecKernelNodeSetParams_v2"
    set_fill, set_copy = "cuGraphExecMemsetNodeSetParams", "cuGraphExecMemcpyNodeSetParams"
    yield (
        "the graph's node",
        then(call("cuGraphKernelNodeSetParams_v2", running, run_of(plus, memory, 50))),
    )
    yield "kernel", then(call(set_kernel, executable, running, run_of(plus, memory, 4)))
    yield (
        "function",
        then(call(set_kernel, executable, running, run_of(kernel("store"), memory, 9))),
    )
    yield "bad shape", then(call(set_kernel, executable, running, run_of(plus, memory, 4, block=0)))
    yield "wrong kind", call(set_kernel, executable, filling, run_of(plus, memory, 4))
    later = add("KernelNode_v2", g, [], run_of(plus, memory, 2))
    yield "a later node", call(set_kernel, executable, later, run_of(plus, memory, 4))
    twin = nodes_of(get("cuGraphClone", ..., g))[1]
    yield "a clone's node", call(set_kernel, executable, twin, run_of(plus, memory, 4))
    yield "fill", then(call(set_fill, executable, filling, fill(memory, 7, 3), context))
    yield "fill of rows", call(set_fill, executable, filling, fill(memory, 7, 1, 2, 8), context)
    yield "copy", then(call(set_copy, executable, copying, copy_1d(memory + 8, memory, 4), context))
    yield (
        "copy of nothing",
        call(set_copy, executable, copying, copy_1d(memory + 8, memory, 0), context),
    )
    yield "copy to the host", call(set_copy, executable, copying, copy_1d(host, memory, 4), context)
    rows = copy_3d((memory + 64, 8, 2), (memory, 8, 2), (4, 2, 1))
    yield "copy of rows", call(set_copy, executable, copying, rows, context)
    yield "flags", [ask("cuGraphExecGetFlags", instantiate(g, it), ...) for it in (1, 8)]


@case
def launches_keep_their_parameters():
    start()
    on, memory, plus = stream(), zeros(), kernel("add")
    g = chain(("KernelNode_v2", run_of(plus, memory, 1)))
    executable = instantiate(g)
    run(executable, on)
    release = hold(on)
    must("cuGraphLaunch", executable, on)
    change = executable, nodes_of(g)[0], run_of(plus, memory, 10)
    yield "a change under a launch", waits(release, "cuGraphExecKernelNodeSetParams_v2", *change)
    run(executable, on)
    yield "value", words(memory)


@case
def disabled_nodes():
    context = start()
    memory, plus = zeros(), kernel("add")
    steps = (
        ("MemsetNode", fill(memory, 1), context),
        ("KernelNode_v2", run_of(plus, memory, 2)),
        ("EmptyNode",),
    )
    g = chain(*steps)
    _, running, idle = nodes_of(g)
    executable = instantiate(g)
    yield "at first", ask("cuGraphNodeGetEnabled", executable, running, ...)
    yield "disable", call("cuGraphNodeSetEnabled", executable, running, 0)
    yield "an empty node", call("cuGraphNodeSetEnabled", executable, idle, 0)
    yield "ask of an empty node", ask("cuGraphNodeGetEnabled", executable, idle, ...)
    must("cuGraphExecKernelNodeSetParams_v2", executable, running, run_of(plus, memory, 4))
    run(executable)
    yield "after new parameters", words(memory)
    yield "update", update(executable, chain(*steps))
    run(executable)
    yield "after an update", (ask("cuGraphNodeGetEnabled", executable, running, ...), words(memory))
    must("cuGraphNodeSetEnabled", executable, running, 1)
    run(executable)
    yield "enabled again", words(memory)


@case
def other_kinds():
    context = start()
    memory, on, first, second = zeros(), stream(), event(), event()
    gates = semaphore(), semaphore()
    posts = [pack("QQ", address_of(libc.sem_post), gate) for gate in gates]
    child = chain(("MemsetNode", fill(memory, 1), context))
    g = chain(("ChildGraphNode", child), ("EventRecordNode", first), ("HostNode", posts[0]))
    embedded, recording, calling = nodes_of(g)
    executable = instantiate(g)
    set_child = "cuGraphExecChildGraphNodeSetParams"
    yield (
        "child",
        call(set_child, executable, embedded, chain(("MemsetNode", fill(memory, 2), context))),
    )
    yield "child of another shape", call(set_child, executable, embedded, chain(("EmptyNode",)))
    yield "event", call("cuGraphExecEventRecordNodeSetEvent", executable, recording, second)
    yield "event as a wait", call("cuGraphExecEventWaitNodeSetEvent", executable, recording, second)
    yield "host function", call("cuGraphExecHostNodeSetParams", executable, calling, posts[1])
    with held(on):
        must("cuGraphLaunch", executable, on)
        yield "events", [is_done("cuEventQuery", it) for it in (first, second)]
    yield "value", words(memory)
    yield "posted", [libc.sem_trywait(ctypes.c_void_p(gate)) == 0 for gate in gates]
    (inner,) = nodes_of(get("cuGraphChildGraphNodeGetGraph", embedded, ...))
    yield (
        "a child's node",
        call("cuGraphExecMemsetNodeSetParams", executable, inner, fill(memory, 3), context),
    )
    run(executable)
    yield "its value", words(memory)


@case
def captures_that_allocate():
    start()
    on, result = stream(), zeros()

    def captured(value):
        must("cuStreamBeginCapture_v2", on, 2)
        scratch = get("cuMemAllocAsync", ..., 64, on)
        must("cuMemsetD32Async", scratch, value, 1, on)
        must("cuMemcpyDtoDAsync_v2", result, scratch, 4, on)
        must("cuMemFreeAsync", scratch, on)
        return get("cuStreamEndCapture", on, ...)

    executable = instantiate(captured(1))
    yield "update", update(executable, captured(2))[:2]
    run(executable)
    yield "value", words(result)

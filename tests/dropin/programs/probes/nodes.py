"""Builds graphs, and reads them back."""

from calls import arguments, array, call, get, must, named, pack, status, unpack


def graph():
    return get("cuGraphCreate", ..., 0)


def refusal(kind, into, after, *rest):
    return status(f"cuGraphAdd{kind}", ..., into, array(after), len(after), *rest)


def add(kind, into, after, *rest):
    return get(f"cuGraphAdd{kind}", ..., into, array(after), len(after), *rest)


def empty(into, *after):
    return add("EmptyNode", into, after)


def fill(to, value, width=1, height=1, pitch=0, element=4):
    return pack("QQIIQQ", to, pitch, value, element, width, height)


def run_of(function, out, value, grid=1, block=1):
    return pack("Q7I4Q", function, grid, 1, 1, block, 1, 1, 0, arguments(out, value), 0, 0, 0)


def allocation(size, device=0):
    return pack("4i72x4Q", 1, 0, 1, device, 0, 0, size, 0)


def allocated(parameters):
    return unpack("112xQ", parameters)[0]


def listed(name, handle, *edge_data, room=16):
    nodes, count = array([1] * 16), pack("Q", room)
    if error := call(name, handle, nodes, *edge_data, count):
        return f"error {error}"
    return unpack("16Q", nodes)[: unpack("Q", count)[0]]


def nodes_of(handle):
    return listed("cuGraphGetNodes", handle)


def types_of(handle):
    return [get("cuGraphNodeGetType", node, ...) for node in nodes_of(handle)]


def edges_of(handle, **names):
    """Without names, a node goes by its place in the graph."""
    names = names or {str(index): node for index, node in enumerate(nodes_of(handle))}
    sources, targets, count = array([0] * 32), array([0] * 32), pack("Q", 32)
    must("cuGraphGetEdges", handle, sources, targets, count)
    ends = (named(unpack(f"{unpack('Q', count)[0]}Q", it), **names) for it in (sources, targets))
    return " ".join(f"{source}>{target}" for source, target in zip(*ends))


def link(name, handle, *edges):
    sources, targets = zip(*edges)
    return call(name, handle, array(sources), array(targets), len(edges))


def instantiate(handle, flags=0):
    return get("cuGraphInstantiateWithFlags", ..., handle, flags)


def run(executable, on=0):
    must("cuGraphLaunch", executable, on)
    must("cuStreamSynchronize", on)

//! Graphs, their edges, and executable graphs. An edge's data is ignored: it can only let a kernel
//! start early, and that kernel must then wait for itself.

use model::{Graph, GraphExec, Model, Node, NullOutput, Status, Stream};

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instantiation {
    flags: u64,
    upload_stream: Stream,
    failed_node: usize,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
pub struct UpdateResult {
    reason: u32,
    nodes: [Node; 2],
}

pub fn nodes_in(list: In<Node>, count: usize) -> Result<Vec<Node>> {
    list.decode_all(count, |node| valid(node != Node::NULL).map(|()| node))
}

/// With no list it counts. Measured: room to spare is filled with nulls, and no room is an error.
fn give(found: &[Node], list: &Out<Node>, room: usize) -> Result<usize> {
    if list.is_null() {
        return Ok(found.len());
    }
    valid(room > 0)?;
    list.set_all(&Vec::from_iter(
        (0..room).map(|it| found.get(it).copied().unwrap_or(Node::NULL)),
    ))?;
    Ok(found.len().min(room))
}

fn list(
    call: &Call,
    list: Out<Node>,
    edges: Out<u64>,
    count: Out<usize>,
    find: impl FnOnce(&Model) -> Result<Vec<Node>>,
) -> Result {
    let room = count.get();
    call.make(count, NullOutput::NodeCount, |m, _| {
        let given = give(&find(m)?, &list, room?)?;
        if !list.is_null() && !edges.is_null() {
            edges.set_all(&vec![0; given])?;
        }
        Ok(given)
    })
}

pub fn create(call: &Call, out: Out<Graph>, flags: u32) -> Result {
    out.fill(|| call.model(|m, _| m.graph_create(flags)))
}

pub fn clone(call: &Call, out: Out<Graph>, graph: Graph) -> Result {
    out.fill(|| call.model(|m, _| m.graph_clone(graph)))
}

pub fn find_in_clone(call: &Call, out: Out<Node>, node: Node, clone: Graph) -> Result {
    out.fill(|| call.model(|m, _| m.node_in_clone(node, clone)))
}

pub fn nodes(call: &Call, graph: Graph, out: Out<Node>, count: Out<usize>) -> Result {
    list(call, out, Out::NULL, count, |m| m.graph_nodes(graph))
}

pub fn roots(call: &Call, graph: Graph, out: Out<Node>, count: Out<usize>) -> Result {
    list(call, out, Out::NULL, count, |m| m.graph_roots(graph))
}

pub fn dependencies(call: &Call, node: Node, out: Out<Node>, count: Out<usize>) -> Result {
    dependencies_v2(call, node, out, Out::NULL, count)
}

pub fn dependencies_v2(
    call: &Call,
    node: Node,
    out: Out<Node>,
    edges: Out<u64>,
    count: Out<usize>,
) -> Result {
    list(call, out, edges, count, |m| m.node_dependencies(node))
}

pub fn dependents(call: &Call, node: Node, out: Out<Node>, count: Out<usize>) -> Result {
    dependents_v2(call, node, out, Out::NULL, count)
}

pub fn dependents_v2(
    call: &Call,
    node: Node,
    out: Out<Node>,
    edges: Out<u64>,
    count: Out<usize>,
) -> Result {
    list(call, out, edges, count, |m| m.node_dependents(node))
}

pub fn edges(
    call: &Call,
    graph: Graph,
    from: Out<Node>,
    to: Out<Node>,
    count: Out<usize>,
) -> Result {
    edges_v2(call, graph, from, to, Out::NULL, count)
}

pub fn edges_v2(
    call: &Call,
    graph: Graph,
    from: Out<Node>,
    to: Out<Node>,
    edges: Out<u64>,
    count: Out<usize>,
) -> Result {
    valid(from.is_null() == to.is_null())?;
    let room = count.get()?;
    list(call, to, edges, count, |m| {
        let (starts, ends) = m.graph_edges(graph)?;
        give(&starts, &from, room).map(|_| ends)
    })
}

/// Measured: the edges before a bad one are changed.
fn change_edges(
    call: &Call,
    graph: Graph,
    [from, to]: [In<Node>; 2],
    count: usize,
    change: fn(&mut Model, Graph, Node, Node) -> Result,
) -> Result {
    call.model(|m, _| {
        (0..count).try_for_each(|index| change(m, graph, from.at(index)?, to.at(index)?))
    })
}

pub fn add_edges(call: &Call, graph: Graph, from: In<Node>, to: In<Node>, count: usize) -> Result {
    change_edges(call, graph, [from, to], count, Model::graph_add_edge)
}

pub fn add_edges_v2(
    call: &Call,
    graph: Graph,
    from: In<Node>,
    to: In<Node>,
    _edges: usize,
    count: usize,
) -> Result {
    add_edges(call, graph, from, to, count)
}

pub fn remove_edges(
    call: &Call,
    graph: Graph,
    from: In<Node>,
    to: In<Node>,
    count: usize,
) -> Result {
    change_edges(call, graph, [from, to], count, Model::graph_remove_edge)
}

pub fn remove_edges_v2(
    call: &Call,
    graph: Graph,
    from: In<Node>,
    to: In<Node>,
    _edges: usize,
    count: usize,
) -> Result {
    remove_edges(call, graph, from, to, count)
}

pub fn update(call: &Call, executable: GraphExec, graph: Graph, out: Out<UpdateResult>) -> Result {
    try_update(call, executable, graph, |reason, node| {
        out.offer(UpdateResult {
            reason,
            nodes: [node, Node::NULL],
        })
    })
}

pub fn update_v1(
    call: &Call,
    executable: GraphExec,
    graph: Graph,
    blamed: Out<Node>,
    out: Out<u32>,
) -> Result {
    try_update(call, executable, graph, |reason, node| {
        out.offer(reason);
        blamed.offer(node);
    })
}

fn try_update(
    call: &Call,
    executable: GraphExec,
    graph: Graph,
    tell: impl FnOnce(u32, Node),
) -> Result {
    let error = call.model(|m, _| m.graph_exec_update(executable, graph))?;
    tell(
        error.map_or(0, |it| it.reason),
        error.map_or(Node::NULL, |it| it.node),
    );
    error.map_or(Ok(()), |_| Err(Status::GRAPH_EXEC_UPDATE_FAILURE))
}

pub fn flags(call: &Call, executable: GraphExec, out: Out<u64>) -> Result {
    out.fill(|| call.model(|m, _| m.graph_exec_flags(executable)))
}

pub fn instantiate(call: &Call, out: Out<GraphExec>, graph: Graph, flags: u64) -> Result {
    call.make(out, NullOutput::GraphExec { flags }, |m, t| {
        m.graph_instantiate_with_flags(t, graph, flags)
    })
}

pub fn instantiate_v1(call: &Call, out: Out<GraphExec>, graph: Graph) -> Result {
    instantiate(call, out, graph, 0)
}

pub fn instantiate_with(
    call: &Call,
    out: Out<GraphExec>,
    graph: Graph,
    parameters: Out<Instantiation>,
) -> Result {
    const INVALID_STRUCTURE: u32 = 2;
    let given = parameters.get()?;
    let outcome = call.make(out, NullOutput::GraphExec { flags: 0 }, |m, t| {
        m.graph_instantiate_with_params(t, graph, given.flags)
    });
    parameters.offer(Instantiation {
        failed_node: 0,
        result: match outcome {
            Ok(()) => 0,
            Err(_) if call.model(|m, _| m.graph_has_cycle(graph)) => INVALID_STRUCTURE,
            Err(_) => 1,
        },
        ..given
    });
    outcome
}

pub fn upload(call: &Call, executable: GraphExec, stream: Stream) -> Result {
    call.model(|m, t| m.graph_upload(t, executable, call.stream(stream)))
}

pub fn launch(call: &Call, executable: GraphExec, stream: Stream) -> Result {
    call.queue(stream, |m, t, s| m.graph_launch(t, executable, s))
}

pub fn destroy(call: &Call, graph: Graph) -> Result {
    call.model(|m, _| m.graph_destroy(graph))
}

pub fn destroy_executable(call: &Call, executable: GraphExec) -> Result {
    call.model(|m, t| m.graph_exec_destroy(t, executable))
}

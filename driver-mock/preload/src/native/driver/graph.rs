//! Stream capture, and the graphs that it makes. Their nodes cannot be reached one by one.

use model::{Graph, GraphExec, NullOutput, Stream};

use crate::native::call::Call;
use crate::native::pointers::Out;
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

pub fn begin_capture(call: &Call, stream: Stream, mode: u32) -> Result {
    call.model(|m, t| m.capture_begin(t, call.stream(stream), mode.try_into()?))
}

pub fn end_capture(call: &Call, stream: Stream, out: Out<Graph>) -> Result {
    let graph = call.model(|m, t| m.capture_end(t, call.stream(stream)));
    out.offer(graph.unwrap_or(Graph::NULL));
    graph.map(drop)
}

pub fn is_capturing(call: &Call, stream: Stream, out: Out<u32>) -> Result {
    out.fill(|| call.model(|m, t| Ok(m.capture_status(t, call.stream(stream))?.0 as u32)))
}

pub fn capture_info(call: &Call, stream: Stream, status: Out<u32>, id: Out<u64>) -> Result {
    describe_capture(call, stream, status, id).map(drop)
}

/// Also returns the graph in the making, or null.
fn describe_capture(call: &Call, stream: Stream, status: Out<u32>, id: Out<u64>) -> Result<Graph> {
    valid(!status.is_null())?;
    call.model(|m, t| {
        let info = m.capture_status(t, call.stream(stream))?;
        status.set(info.0 as u32)?;
        id.offer(info.1);
        Ok(m.capture_graph(info.1).unwrap_or(Graph::NULL))
    })
}

/// Nodes have no handles, so the list of those that the next work would follow is empty.
pub fn capture_info_v2(
    call: &Call,
    stream: Stream,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<Graph>,
    nodes: Out<usize>,
    node_count: Out<usize>,
) -> Result {
    graph.offer(describe_capture(call, stream, status, id)?);
    nodes.offer(0);
    node_count.offer(0);
    Ok(())
}

pub fn capture_info_v3(
    call: &Call,
    stream: Stream,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<Graph>,
    nodes: Out<usize>,
    edges: Out<usize>,
    node_count: Out<usize>,
) -> Result {
    edges.offer(0);
    capture_info_v2(call, stream, status, id, graph, nodes, node_count)
}

pub fn exchange_mode(call: &Call, mode: Out<u32>) -> Result {
    let new = mode.get()?;
    mode.set(call.model(|m, t| m.capture_exchange_mode(t, new))?)
}

/// Only counting is modelled.
pub fn nodes(call: &Call, graph: Graph, nodes: Out<usize>, count: Out<usize>) -> Result {
    if !nodes.is_null() {
        return Err(call.not_supported());
    }
    call.make(count, NullOutput::NodeCount, |m, _| {
        m.graph_node_count(graph)
    })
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
    let given = parameters.get()?;
    let outcome = call.make(out, NullOutput::GraphExec { flags: 0 }, |m, t| {
        m.graph_instantiate_with_params(t, graph, given.flags)
    });
    parameters.offer(Instantiation {
        failed_node: 0,
        result: outcome.is_err().into(),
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

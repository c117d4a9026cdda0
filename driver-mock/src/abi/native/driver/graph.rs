//! Stream capture, and the graphs that it makes. Their nodes cannot be reached one by one.

use crate::abi::native::call::Call;
use crate::abi::native::pointers::Out;
use crate::abi::native::{Result, valid};
use crate::{CaptureMode, Graph, GraphExec, Stream};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const NODE_PRIORITY: u64 = 8;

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
    let info = call.model(|m, t| m.capture_status(t, call.stream(stream)))?;
    id.offer(info.1);
    status.set(info.0 as u32)
}

/// The graph in the making is given as null, so that any use of it fails.
pub fn capture_info_v2(
    call: &Call,
    stream: Stream,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<Graph>,
    nodes: Out<usize>,
    node_count: Out<usize>,
) -> Result {
    graph.offer(Graph::NULL);
    nodes.offer(0);
    node_count.offer(0);
    capture_info(call, stream, status, id)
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
    let new = CaptureMode::try_from(mode.get()?)?;
    mode.set(call.model(|m, t| m.capture_exchange_mode(t, new))? as u32)
}

/// Only counting is modelled.
pub fn nodes(call: &Call, graph: Graph, nodes: Out<usize>, count: Out<usize>) -> Result {
    if !nodes.is_null() {
        return Err(call.not_supported());
    }
    count.fill(|| call.model(|m, _| m.graph_node_count(graph)))
}

pub fn instantiate(call: &Call, out: Out<GraphExec>, graph: Graph, flags: u64) -> Result {
    // Docs: a graph that is launched from the device cannot free on launch.
    let clash = AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH;
    valid(flags & !(clash | NODE_PRIORITY) == 0 && flags & clash != clash)?;
    out.fill(|| call.model(|m, t| m.graph_instantiate(t, graph)))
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
    const UPLOAD: u64 = 2;
    let given = parameters.get()?;
    let outcome = instantiate(call, out, graph, given.flags & !UPLOAD);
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
    call.model(|m, t| m.graph_destroy(t, graph))
}

pub fn destroy_executable(call: &Call, executable: GraphExec) -> Result {
    call.model(|m, t| m.graph_exec_destroy(t, executable))
}

//! Stream capture.

use model::{Graph, Node, Stream};

use super::graph::nodes_in;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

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
    valid(!status.is_null())?;
    let info = call.model(|m, t| m.capture_status(t, call.stream(stream)))?;
    id.offer(info.1);
    status.set(info.0 as u32)
}

pub fn capture_info_v2(
    call: &Call,
    stream: Stream,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<Graph>,
    nodes: Out<usize>,
    node_count: Out<usize>,
) -> Result {
    capture_info_v3(
        call,
        stream,
        status,
        id,
        graph,
        nodes,
        Out::NULL,
        node_count,
    )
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
    /// Every edge is a plain one, whose data is all zeros.
    static EDGES: [u64; 4096] = [0; _];
    capture_info(call, stream, status, id)?;
    call.model(|m, t| {
        let (captured, frontier) = m.capture_frontier(t, call.stream(stream))?;
        if !edges.is_null() && frontier.len() > EDGES.len() {
            return Err(call.not_supported());
        }
        let address = |of: usize| if frontier.is_empty() { 0 } else { of };
        graph.offer(captured);
        nodes.offer(address(frontier.as_ptr() as usize));
        edges.offer(address(EDGES.as_ptr() as usize));
        node_count.offer(frontier.len());
        Ok(())
    })
}

pub fn begin_in_graph(
    call: &Call,
    stream: Stream,
    graph: Graph,
    after: In<Node>,
    _edges: usize,
    count: usize,
    mode: u32,
) -> Result {
    let after = nodes_in(after, count)?;
    call.model(|m, t| {
        m.capture_begin_in(
            t,
            call.stream(stream),
            mode.try_into()?,
            Some((graph, &after)),
        )
    })
}

pub fn update(call: &Call, stream: Stream, nodes: In<Node>, count: usize, flags: u32) -> Result {
    let nodes = nodes_in(nodes, count)?;
    call.model(|m, t| m.capture_update(t, call.stream(stream), &nodes, flags))
}

pub fn update_v2(
    call: &Call,
    stream: Stream,
    nodes: In<Node>,
    _edges: usize,
    count: usize,
    flags: u32,
) -> Result {
    update(call, stream, nodes, count, flags)
}

pub fn exchange_mode(call: &Call, mode: Out<u32>) -> Result {
    let new = mode.get()?;
    mode.set(call.model(|m, t| m.capture_exchange_mode(t, new))?)
}

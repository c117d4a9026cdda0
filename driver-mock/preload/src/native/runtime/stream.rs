//! The runtime's calls on streams and events that refuse a null result sooner than the driver's, or
//! that bind a context only once they need one.

use model::{Device, Event, Graph, Stream, runtime};

use super::{bind, bind_for, bind_to_fill, release};
use crate::native::call::Call;
use crate::native::driver::{capture, event, stream};
use crate::native::pointers::Out;
use crate::native::{Result, valid};

pub fn device(call: &Call, of: Stream, out: Out<Device>) -> Result {
    bind_for(call, of)?;
    stream::device(call, of, out)
}

pub fn elapsed(call: &Call, out: Out<f32>, start: Event, end: Event) -> Result {
    valid(!out.is_null())?;
    if release(call) == runtime::Release::V12 {
        bind(call)?;
    }
    event::elapsed(call, out, start, end)
}

pub fn create_event(call: &Call, out: Out<Event>, flags: u32) -> Result {
    runtime::check_event_flags(flags)?;
    event::create(call, out, flags)
}

pub fn is_capturing(call: &Call, stream: Stream, status: Out<u32>) -> Result {
    bind_to_fill(call, &status)?;
    capture::is_capturing(call, stream, status)
}

pub fn capture_info(call: &Call, stream: Stream, status: Out<u32>, id: Out<u64>) -> Result {
    bind_to_fill(call, &status)?;
    capture::capture_info(call, stream, status, id)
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
    bind_to_fill(call, &status)?;
    capture::capture_info_v2(call, stream, status, id, graph, nodes, node_count)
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
    bind_to_fill(call, &status)?;
    capture::capture_info_v3(call, stream, status, id, graph, nodes, edges, node_count)
}

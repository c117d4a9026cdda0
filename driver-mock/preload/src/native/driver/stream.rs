//! Streams and host functions.

use model::{Context, Device, Event, HostFunction, Status, Stream};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::machine::MACHINE;
use crate::native::pointers::Out;

pub fn create(call: &Call, out: Out<Stream>, flags: u32) -> Result {
    create_with_priority(call, out, flags, 0)
}

pub fn create_blocking(call: &Call, out: Out<Stream>) -> Result {
    create(call, out, 0)
}

pub fn create_with_priority(call: &Call, out: Out<Stream>, flags: u32, priority: i32) -> Result {
    out.fill(|| call.model(|m, t| m.stream_create(t, flags, priority)))
}

pub fn destroy(call: &Call, stream: Stream) -> Result {
    call.wait(|m, t| m.stream_destroy(t, stream))
}

pub fn flags(call: &Call, stream: Stream, out: Out<u32>) -> Result {
    out.fill(|| call.model(|m, t| m.stream_flags(t, call.stream(stream))))
}

pub fn priority(call: &Call, stream: Stream, out: Out<i32>) -> Result {
    out.fill(|| call.model(|m, t| m.stream_priority(t, call.stream(stream))))
}

pub fn id(call: &Call, stream: Stream, out: Out<u64>) -> Result {
    out.fill(|| call.model(|m, t| m.stream_id(t, call.stream(stream))))
}

pub fn context(call: &Call, stream: Stream, out: Out<Context>) -> Result {
    out.fill(|| call.model(|m, t| m.stream_context(t, call.stream(stream))))
}

pub fn context_v2(call: &Call, stream: Stream, out: Out<Context>, green: Out<Context>) -> Result {
    let both = call.model(|m, t| m.stream_contexts(t, call.stream(stream)))?;
    out.offer(both.0);
    green.offer(both.1);
    Ok(())
}

pub fn device(call: &Call, stream: Stream, out: Out<Device>) -> Result {
    out.set(call.model(|m, t| m.stream_device(t, call.stream(stream)))?)
}

pub fn query(call: &Call, stream: Stream) -> Result {
    call.model(|m, t| m.stream_query(t, call.stream(stream)))
}

pub fn synchronize(call: &Call, stream: Stream) -> Result {
    call.wait(|m, t| m.stream_synchronize(t, call.stream(stream)))
}

pub fn wait_event(call: &Call, stream: Stream, event: Event, flags: u32) -> Result {
    call.queue(stream, |m, t, s| {
        m.stream_wait_event_with_flags(t, s, event, flags)
    })
}

pub fn host_function(function: Option<extern "C" fn(usize)>, data: usize) -> Result<HostFunction> {
    let function = function.ok_or(Status::INVALID_VALUE)?;
    let mut wrapped = HostFunction::new(move || function(data));
    wrapped.origin = [function as usize, data];
    Ok(wrapped)
}

pub fn launch_host_function(
    call: &Call,
    stream: Stream,
    function: Option<extern "C" fn(usize)>,
    data: usize,
) -> Result {
    let function = host_function(function, data)?;
    call.queue(stream, |m, t, s| m.launch_host_function(t, s, function))
}

pub fn add_callback(
    call: &Call,
    stream: Stream,
    callback: Option<extern "C" fn(Stream, u32, usize)>,
    data: usize,
    flags: u32,
) -> Result {
    let status = || MACHINE.lock().failure().unwrap_or(Status::SUCCESS);
    let function =
        callback.map(|callback| HostFunction::new(move || callback(stream, status().0, data)));
    call.queue(stream, |m, t, s| {
        m.stream_add_callback(t, s, function, flags)
    })
}

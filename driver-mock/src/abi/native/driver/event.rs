//! Events.

use crate::abi::native::call::Call;
use crate::abi::native::pointers::Out;
use crate::abi::native::{Result, valid};
use crate::{Event, Stream};

/// The only flag of a record or a wait makes it an event node of a graph, which is not modelled.
pub fn refuse_external(call: &Call, flags: u32) -> Result {
    match flags {
        1 => Err(call.not_supported()),
        _ => valid(flags == 0),
    }
}

pub fn create(call: &Call, out: Out<Event>, flags: u32) -> Result {
    out.fill(|| call.model(|m, t| m.event_create(t, flags)))
}

pub fn create_timed(call: &Call, out: Out<Event>) -> Result {
    create(call, out, 0)
}

pub fn destroy(call: &Call, event: Event) -> Result {
    call.model(|m, t| m.event_destroy(t, event))
}

pub fn record(call: &Call, event: Event, stream: Stream) -> Result {
    call.queue(stream, |m, t, s| m.event_record(t, event, s))
}

pub fn record_with_flags(call: &Call, event: Event, stream: Stream, flags: u32) -> Result {
    refuse_external(call, flags)?;
    record(call, event, stream)
}

pub fn query(call: &Call, event: Event) -> Result {
    call.model(|m, t| m.event_query(t, event))
}

pub fn synchronize(call: &Call, event: Event) -> Result {
    call.wait(|m, t| m.event_synchronize(t, event))
}

pub fn elapsed(call: &Call, out: Out<f32>, start: Event, end: Event) -> Result {
    out.fill(|| call.model(|m, t| m.event_elapsed(t, start, end)))
}

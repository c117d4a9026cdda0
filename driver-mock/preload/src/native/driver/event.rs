//! Events.

use model::{Event, NullOutput, Stream};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::Out;

pub fn create(call: &Call, out: Out<Event>, flags: u32) -> Result {
    call.make(out, NullOutput::Event, |m, t| m.event_create(t, flags))
}

pub fn create_timed(call: &Call, out: Out<Event>) -> Result {
    create(call, out, 0)
}

pub fn destroy(call: &Call, event: Event) -> Result {
    call.model(|m, _| m.event_destroy(event))
}

pub fn record(call: &Call, event: Event, stream: Stream) -> Result {
    call.queue(stream, |m, t, s| m.event_record(t, event, s))
}

pub fn record_with_flags(call: &Call, event: Event, stream: Stream, flags: u32) -> Result {
    call.queue(stream, |m, t, s| {
        m.event_record_with_flags(t, event, s, flags)
    })
}

pub fn query(call: &Call, event: Event) -> Result {
    call.model(|m, t| m.event_query(t, event))
}

pub fn synchronize(call: &Call, event: Event) -> Result {
    call.wait(|m, t| m.event_synchronize(t, event))
}

pub fn elapsed(call: &Call, out: Out<f32>, start: Event, end: Event) -> Result {
    call.make(out, NullOutput::ElapsedTime, |m, _| {
        m.event_elapsed(start, end)
    })
}

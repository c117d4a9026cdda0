//! Events.

use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::{Result, valid};
use model::{CaptureStatus, Event, InCapture, Status, Stream};

/// The only flag of a record or a wait makes it an event node of a graph, which is not modelled.
pub fn check_flags(call: &Call, stream: Stream, flags: u32) -> Result {
    if flags == 0 {
        return Ok(());
    }
    let stream = call.stream(stream);
    let (status, _) = call.model(|m, t| {
        m.stream_check(t, stream, InCapture::Allowed)
            .and_then(|()| m.capture_status(t, stream))
    })?;
    valid(flags == 1)?;
    Err(match status {
        CaptureStatus::None => Status::ILLEGAL_STATE,
        _ => call.not_supported(),
    })
}

pub fn create(call: &Call, out: Out<Event>, flags: u32) -> Result {
    call.model(|m, t| {
        m.context_in_use(t)?;
        out.fill(|| m.event_create(t, flags))
    })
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
    // Measured: a null event is refused before bad flags.
    if event != Event::NULL {
        check_flags(call, stream, flags)?;
    }
    record(call, event, stream)
}

pub fn query(call: &Call, event: Event) -> Result {
    call.model(|m, t| m.event_query(t, event))
}

pub fn synchronize(call: &Call, event: Event) -> Result {
    call.wait(|m, t| m.event_synchronize(t, event))
}

pub fn elapsed(call: &Call, out: Out<f32>, start: Event, end: Event) -> Result {
    if out.is_null() {
        return Err(Status::INVALID_HANDLE);
    }
    out.set(call.model(|m, _| m.event_elapsed(start, end))?)
}

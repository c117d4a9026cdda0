//! Copies and fills.

use model::{Context, Fill, Place, Status, Stream, Transfer};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::In;

/// One end of a `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    x: u64,
    y: u64,
    kind: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rectangle {
    from: End,
    to: End,
    width: u64,
    height: u64,
}

pub const HOST: u32 = 1;
pub const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
pub const UNIFIED: u32 = 4;

/// The address that a `CUmemorytype` picks.
pub fn place_of(call: &Call, kind: u32, host: u64, device: u64) -> Result<Place> {
    match kind {
        HOST => Ok(Place::host(host)),
        DEVICE => Ok(Place::device(device)),
        ARRAY => Err(call.not_supported()),
        UNIFIED => Ok(Place::any(device)),
        _ => Err(Status::INVALID_VALUE),
    }
}

impl End {
    fn place(self, call: &Call) -> Result<Place> {
        let offset = self.y.saturating_mul(self.pitch).saturating_add(self.x);
        let mut place = place_of(call, self.kind, self.host, self.device)?;
        place.address = place.address.saturating_add(offset);
        Ok(place.with_pitch(self.pitch))
    }
}

impl Rectangle {
    fn transfer(self, call: &Call) -> Result<Transfer> {
        Ok(Transfer {
            height: self.height,
            ..Transfer::new(self.to.place(call)?, self.from.place(call)?, self.width)
        })
    }
}

/// A synchronous copy, or with a stream, an asynchronous one.
pub fn copy(call: &Call, transfer: Transfer, stream: Option<Stream>) -> Result {
    let on = stream.unwrap_or(Stream::NULL);
    call.wait(call.queueing(on, |m, t, s| match stream {
        None => m.copy(t, transfer, s),
        Some(_) => m.copy_async(t, transfer, s),
    }))
}

pub fn fill(call: &Call, fill: Fill, stream: Option<Stream>) -> Result {
    match stream {
        None => call.wait(call.queueing(Stream::NULL, |m, t, s| m.fill(t, fill, s))),
        Some(stream) => call.queue(stream, |m, t, s| m.fill_async(t, fill, s)),
    }
}

/// Writes the synchronous body, and the asynchronous one that takes a stream as well.
macro_rules! both_forms {
    ($($now:ident, $later:ident($call:ident $(, $name:ident: $type:ty)*) => $run:path, $work:expr;)*) => {$(
        pub fn $now($call: &Call $(, $name: $type)*) -> Result {
            $run($call, $work, None)
        }

        pub fn $later($call: &Call $(, $name: $type)*, stream: Stream) -> Result {
            $run($call, $work, Some(stream))
        }
    )*};
}
pub(crate) use both_forms;

both_forms! {
    any, any_async(call, to: u64, from: u64, size: u64)
        => copy, Transfer::new(Place::any(to), Place::any(from), size);
    to_device, to_device_async(call, to: u64, from: u64, size: u64)
        => copy, Transfer::new(Place::device(to), Place::host(from), size);
    to_host, to_host_async(call, to: u64, from: u64, size: u64)
        => copy, Transfer::new(Place::host(to), Place::device(from), size);
    on_device, on_device_async(call, to: u64, from: u64, size: u64)
        => copy, Transfer::new(Place::device(to), Place::device(from), size);
    rectangle, rectangle_async(call, rectangle: In<Rectangle>)
        => copy, rectangle.get()?.transfer(call)?;
    peer, peer_async(call, to: u64, to_context: Context, from: u64, from_context: Context, size: u64)
        => copy_between, ([to_context, from_context], Transfer::new(Place::device(to), Place::device(from), size));

    fill8, fill8_async(call, to: u64, value: u32, count: u64)
        => fill, Fill::u8(to, value as u8, count);
    fill16, fill16_async(call, to: u64, value: u32, count: u64)
        => fill, Fill::u16(to, value as u16, count);
    fill32, fill32_async(call, to: u64, value: u32, count: u64)
        => fill, Fill::u32(to, value, count);
    rows8, rows8_async(call, to: u64, pitch: u64, value: u32, count: u64, rows: u64)
        => fill, Fill::u8(to, value as u8, count).with_rows(pitch, rows);
    rows16, rows16_async(call, to: u64, pitch: u64, value: u32, count: u64, rows: u64)
        => fill, Fill::u16(to, value as u16, count).with_rows(pitch, rows);
    rows32, rows32_async(call, to: u64, pitch: u64, value: u32, count: u64, rows: u64)
        => fill, Fill::u32(to, value, count).with_rows(pitch, rows);
}

pub fn copy_between(
    call: &Call,
    (contexts, mut transfer): ([Context; 2], Transfer),
    stream: Option<Stream>,
) -> Result {
    let on = call.stream(stream.unwrap_or(Stream::NULL));
    call.model(|m, t| m.check_peer_copy(t, contexts, on))?;
    transfer.is_peer = true;
    copy(call, transfer, stream)
}

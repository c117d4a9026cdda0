//! Allocating and freeing, outside stream order.

use model::{NullOutput, Stream};

use crate::native::argument::Location;
use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::{Result, valid};

pub fn info(call: &Call, free: Out<u64>, total: Out<u64>) -> Result {
    let info = call.model(|m, t| m.memory_info(t))?;
    free.offer(info.0);
    total.offer(info.1);
    Ok(())
}

pub fn alloc(call: &Call, out: Out<u64>, size: u64) -> Result {
    call.make(out, NullOutput::DeviceMemory, |m, t| m.alloc(t, size))
}

pub fn alloc_pitched(
    call: &Call,
    out: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element_size: u32,
) -> Result {
    valid(!out.is_null() && !pitch.is_null())?;
    let made = call.model(|m, t| m.alloc_pitched(t, width, height, element_size))?;
    out.set(made.0)?;
    pitch.set(made.1)
}

pub fn alloc_managed(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    out.fill(|| call.model(|m, t| m.alloc_managed(t, size, flags)))
}

pub fn alloc_pinned_with_flags(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    call.make(out, NullOutput::PinnedMemory { flags }, |m, t| {
        m.alloc_pinned(t, size, flags)
    })
}

pub fn alloc_pinned(call: &Call, out: Out<u64>, size: u64) -> Result {
    alloc_pinned_with_flags(call, out, size, 0)
}

pub fn register(call: &Call, address: u64, size: u64, flags: u32) -> Result {
    call.model(|m, t| m.host_register(t, address, size, flags))
}

pub fn unregister(call: &Call, address: u64) -> Result {
    call.wait(|m, t| m.host_unregister(t, address))
}

pub fn free(call: &Call, address: u64) -> Result {
    call.wait(|m, t| m.free(t, address))
}

pub fn free_pinned(call: &Call, address: u64) -> Result {
    call.wait(|m, t| m.free_pinned(t, address))
}

pub fn advise(call: &Call, address: u64, size: u64, advice: u32, ordinal: i32) -> Result {
    let location = model::Location::of_ordinal(ordinal);
    call.model(|m, t| m.managed_advise(t, (address, size), advice, location))
}

pub fn advise_v2(call: &Call, address: u64, size: u64, advice: u32, location: Location) -> Result {
    call.model(|m, t| m.managed_advise_v2(t, (address, size), advice, location.decode()?))
}

pub fn attach(call: &Call, stream: Stream, address: u64, size: u64, flags: u32) -> Result {
    call.model(|m, t| m.managed_attach(t, (address, size), flags, call.stream(stream)))
}

pub fn prefetch(call: &Call, address: u64, size: u64, ordinal: i32, stream: Stream) -> Result {
    let to = model::Location::of_ordinal(ordinal);
    call.model(|m, t| m.managed_prefetch(t, (address, size), (to, 0), call.stream(stream)))
}

pub fn prefetch_v2(
    call: &Call,
    address: u64,
    size: u64,
    to: Location,
    flags: u32,
    stream: Stream,
) -> Result {
    let to = to.decode()?;
    call.model(|m, t| m.managed_prefetch(t, (address, size), (to, flags), call.stream(stream)))
}

//! Allocating and freeing, outside stream order.

use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::{Result, valid};
use model::{MemoryKind, Model, Stream};

pub fn info(call: &Call, free: Out<u64>, total: Out<u64>) -> Result {
    let info = call.model(|m, t| m.memory_info(t))?;
    free.offer(info.0);
    total.offer(info.1);
    Ok(())
}

pub fn alloc(call: &Call, out: Out<u64>, size: u64) -> Result {
    out.allocate(size, |size| call.model(|m, t| m.alloc(t, size)))
}

pub fn alloc_pitched(
    call: &Call,
    out: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element_size: u32,
) -> Result {
    valid(!out.is_null() && !pitch.is_null() && matches!(element_size, 4 | 8 | 16))?;
    let made = call.model(|m, t| m.alloc_pitched(t, width, height))?;
    out.set(made.0)?;
    pitch.set(made.1)
}

pub fn alloc_managed(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    out.fill(|| call.model(|m, t| m.alloc_managed(t, size, flags)))
}

pub fn alloc_pinned_with_flags(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    out.allocate(size, |size| {
        call.model(|m, t| m.alloc_pinned(t, size, flags))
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

/// Managed bytes never move here, so a hint about where they belong is only checked.
fn check_managed(model: &Model, address: u64, size: u64) -> Result {
    let found = model.pointer_attributes(address)?;
    valid(found.kind == MemoryKind::Managed && size <= found.base + found.size - address)
}

pub fn advise(call: &Call, address: u64, size: u64, advice: u32) -> Result {
    call.model(|m, _| check_managed(m, address, size))?;
    valid((1..=6).contains(&advice))
}

pub fn attach(call: &Call, stream: Stream, address: u64, size: u64) -> Result {
    call.model(|m, t| {
        m.stream_context_unchecked(t, call.stream(stream))?;
        check_managed(m, address, size)
    })
}

pub fn prefetch(call: &Call, address: u64, size: u64, _device: i32, stream: Stream) -> Result {
    attach(call, stream, address, size)
}

pub fn prefetch_v2(
    call: &Call,
    address: u64,
    size: u64,
    _to: super::pool::Location,
    flags: u32,
    stream: Stream,
) -> Result {
    valid(flags == 0)?;
    attach(call, stream, address, size)
}

//! The runtime's allocations and its questions about memory, where they differ from the driver's.

use model::runtime::{PointerAttributes, Release};
use model::{NullOutput, Pool, Stream};

use super::{bind, bind_for, bind_to_fill, release};
use crate::native::call::{Call, Plain};
use crate::native::driver::{pointer, pool};
use crate::native::pointers::{AnyOut, Out};
use crate::native::{Result, valid};

/// `cudaChannelFormatDesc`.
#[derive(Default)]
#[repr(C)]
pub struct ChannelFormat([i32; 5]);

/// `cudaPointerAttributes` in release 13.
#[repr(C)]
struct WithReserved(PointerAttributes, [u64; 8]);

/// An allocation that fails leaves null behind, once the runtime has started.
fn clear(out: &Out<u64>) -> Result {
    out.set(0)
}

pub fn alloc(call: &Call, out: Out<u64>, size: u64) -> Result {
    bind_to_fill(call, &out)?;
    clear(&out)?;
    out.set(call.model(|m, t| m.runtime_alloc(t, size))?)
}

pub fn alloc_managed(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    bind_to_fill(call, &out)?;
    clear(&out)?;
    out.set(call.model(|m, t| m.runtime_alloc_managed(t, size, flags))?)
}

pub fn alloc_pinned(call: &Call, out: Out<u64>, size: u64) -> Result {
    alloc_pinned_with_flags(call, out, size, 0)
}

pub fn alloc_pinned_with_flags(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    out.offer(0);
    let if_null = NullOutput::RuntimePinnedMemory { size, flags };
    call.make(out, if_null, |m, t| m.runtime_alloc_pinned(t, size, flags))
}

pub fn alloc_pitched(call: &Call, out: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) -> Result {
    valid(!pitch.is_null())?;
    bind_to_fill(call, &out)?;
    clear(&out)?;
    let made = call.model(|m, t| m.runtime_alloc_pitched(t, width, rows))?;
    out.set(made.0)?;
    pitch.set(made.1)
}

pub fn alloc_async(call: &Call, out: Out<u64>, size: u64, stream: Stream) -> Result {
    clear(&out)?;
    bind_for(call, stream)?;
    pool::alloc(call, out, size, stream)
}

pub fn alloc_from(call: &Call, out: Out<u64>, size: u64, from: Pool, stream: Stream) -> Result {
    clear(&out)?;
    bind_for(call, stream)?;
    pool::alloc_from(call, out, size, from, stream)
}

pub fn free_async(call: &Call, address: u64, stream: Stream) -> Result {
    bind_for(call, stream)?;
    pool::free(call, address, stream)
}

pub fn on_device(call: &Call, out: Out<u64>, address: u64, flags: u32) -> Result {
    valid(address != 0)?;
    bind(call)?;
    pointer::on_device(call, out, address, flags)
}

pub fn pinned_flags(call: &Call, out: Out<u32>, address: u64) -> Result {
    bind_to_fill(call, &out)?;
    pointer::pinned_flags(call, out, address)
}

pub fn variable_address(call: &Call, out: Out<u64>, host: u64) -> Result {
    out.set(
        call.model(|m, t| m.runtime_locate_variable(t, release(call), host))?
            .base,
    )
}

pub fn variable_size(call: &Call, out: Out<u64>, host: u64) -> Result {
    out.set(call.model(|m, t| m.runtime_variable(t, host))?.size)
}

pub fn pointer_attributes(call: &Call, out: AnyOut, address: u64) -> Result {
    let attributes = call.model(|m, t| m.runtime_pointer_attributes(t, address));
    match release(call) {
        Release::V13 => out.of().set(WithReserved(attributes, [0; _])),
        Release::V12 => out.of().set(attributes),
    }
}

pub fn channel_format(_: &Call, x: i32, y: i32, z: i32, w: i32, kind: i32) -> Plain<ChannelFormat> {
    Plain(ChannelFormat([x, y, z, w, kind]))
}

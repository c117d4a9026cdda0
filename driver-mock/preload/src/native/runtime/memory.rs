//! The runtime's memory calls, where they differ from the driver's.

use model::runtime::PointerAttributes;
use model::{Context, Device, NullOutput, Place, Pool, Stream, Transfer};

use crate::native::call::{Call, Plain};
use crate::native::driver::pool;
use crate::native::driver::transfer::{both_forms, copy, copy_between};
use crate::native::pointers::Out;
use crate::native::{Result, valid};

/// `cudaChannelFormatDesc`.
#[derive(Default)]
#[repr(C)]
pub struct ChannelFormat([i32; 5]);

pub fn alloc(call: &Call, out: Out<u64>, size: u64) -> Result {
    call.make(out, NullOutput::DeviceMemory, |m, t| {
        m.runtime_alloc(t, size)
    })
}

pub fn alloc_managed(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    out.fill(|| call.model(|m, t| m.runtime_alloc_managed(t, size, flags)))
}

pub fn alloc_pitched(call: &Call, out: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) -> Result {
    valid(!out.is_null() && !pitch.is_null())?;
    let made = call.model(|m, t| m.runtime_alloc_pitched(t, width, rows))?;
    out.set(made.0)?;
    pitch.set(made.1)
}

fn bind_for(call: &Call, stream: Stream) -> Result {
    call.model(|m, t| m.runtime_bind_for(t, stream))
}

pub fn alloc_async(call: &Call, out: Out<u64>, size: u64, stream: Stream) -> Result {
    bind_for(call, stream)?;
    pool::alloc(call, out, size, stream)
}

pub fn alloc_from(call: &Call, out: Out<u64>, size: u64, from: Pool, stream: Stream) -> Result {
    bind_for(call, stream)?;
    pool::alloc_from(call, out, size, from, stream)
}

pub fn free_async(call: &Call, address: u64, stream: Stream) -> Result {
    bind_for(call, stream)?;
    pool::free(call, address, stream)
}

pub fn variable_address(call: &Call, out: Out<u64>, host: u64) -> Result {
    out.fill(|| within_variable(call, host, 0, 0))
}

pub fn variable_size(call: &Call, out: Out<u64>, host: u64) -> Result {
    out.fill(|| Ok(call.model(|m, t| m.runtime_variable(t, host))?.size))
}

fn within_variable(call: &Call, host: u64, offset: u64, size: u64) -> Result<u64> {
    call.model(|m, t| m.runtime_variable_part(t, host, offset, size))
}

pub fn pointer_attributes(call: &Call, out: Out<PointerAttributes>, address: u64) -> Result {
    out.set(call.model(|m, t| m.runtime_pointer_attributes(t, address)))
}

pub fn channel_format(_: &Call, x: i32, y: i32, z: i32, w: i32, kind: i32) -> Plain<ChannelFormat> {
    Plain(ChannelFormat([x, y, z, w, kind]))
}

fn primaries(call: &Call, to: Device, from: Device) -> Result<[Context; 2]> {
    call.model(|m, _| Ok([m.runtime_context(to)?, m.runtime_context(from)?]))
}

both_forms! {
    copy_bytes, copy_bytes_async(call, to: u64, from: u64, size: u64, direction: u32)
        => copy, Transfer::directed(to, from, size, direction)?;
    copy_rows, copy_rows_async(call, to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, direction: u32)
        => copy, Transfer::directed(to, from, width, direction)?.with_rows(to_pitch, from_pitch, rows)?;
    to_variable, to_variable_async(call, host: u64, from: u64, size: u64, offset: u64, direction: u32)
        => copy, Transfer::directed(within_variable(call, host, offset, size)?, from, size, direction)?;
    from_variable, from_variable_async(call, to: u64, host: u64, size: u64, offset: u64, direction: u32)
        => copy, Transfer::directed(to, within_variable(call, host, offset, size)?, size, direction)?;
    copy_peer, copy_peer_async(call, to: u64, to_device: Device, from: u64, from_device: Device, size: u64)
        => copy_between, (primaries(call, to_device, from_device)?, Transfer::new(Place::device(to), Place::device(from), size));
}

//! The runtime's memory calls, where they differ from the driver's.

use super::{device, errors, registry};
use crate::native::call::{Call, Plain};
use crate::native::driver::pointer::NO_DEVICE;
use crate::native::driver::transfer::{both_forms, copy, copy_between};
use crate::native::driver::{memory, pool};
use crate::native::pointers::Out;
use crate::native::{Result, valid};
use model::{Context, Device, MemoryKind, Place, Pool, Stream, Transfer};

/// The fields that `cudaPointerAttributes` has in every release.
#[repr(C)]
pub struct PointerAttributes {
    kind: u32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

/// `cudaChannelFormatDesc`.
#[derive(Default)]
#[repr(C)]
pub struct ChannelFormat([i32; 5]);

/// Measured: unlike the driver, the runtime answers a request for no bytes with null.
pub fn alloc(call: &Call, out: Out<u64>, size: u64) -> Result {
    match size {
        0 => out.set(0),
        _ => memory::alloc(call, out, size),
    }
}

pub fn alloc_managed(call: &Call, out: Out<u64>, size: u64, flags: u32) -> Result {
    match size {
        0 => out.set(0),
        _ => memory::alloc_managed(call, out, size, flags),
    }
}

pub fn alloc_pitched(call: &Call, out: Out<u64>, pitch: Out<u64>, width: u64, rows: u64) -> Result {
    match width.min(rows) {
        0 => out.set(0).and(pitch.set(0)),
        _ => memory::alloc_pitched(call, out, pitch, width, rows, 4),
    }
}

/// Measured: stream-ordered calls bind no context for a created stream.
fn bind_for(call: &Call, stream: Stream) -> Result {
    match stream {
        Stream::NULL | Stream::LEGACY | Stream::PER_THREAD => call.model(device::bind),
        _ => Ok(()),
    }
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
    out.fill(|| Ok(call.model(|m, t| registry::variable(m, t, host))?.1))
}

fn within_variable(call: &Call, host: u64, offset: u64, size: u64) -> Result<u64> {
    let (base, whole) = call.model(|m, t| registry::variable(m, t, host))?;
    valid(offset.saturating_add(size) <= whole).map(|()| base + offset)
}

pub fn pointer_attributes(call: &Call, out: Out<PointerAttributes>, address: u64) -> Result {
    let found = call.model(|m, _| m.allocation_at(address));
    let (kind, on_device, on_host) = match found.map(|allocation| allocation.kind) {
        None => (0, 0, address),
        Some(MemoryKind::Pinned | MemoryKind::Registered) => (1, address, address),
        Some(MemoryKind::Managed) => (3, address, address),
        Some(_) => (2, address, 0),
    };
    out.set(PointerAttributes {
        kind,
        device: found.map_or(NO_DEVICE, |allocation| allocation.device.0),
        on_device,
        on_host,
    })
}

pub fn channel_format(_: &Call, x: i32, y: i32, z: i32, w: i32, kind: i32) -> Plain<ChannelFormat> {
    Plain(ChannelFormat([x, y, z, w, kind]))
}

/// One run of bytes, in the direction that a `cudaMemcpyKind` gives.
fn directed(to: u64, from: u64, size: u64, direction: u32) -> Result<Transfer> {
    let (to, from) = match direction {
        0 | 4 => (Place::any(to), Place::any(from)),
        1 => (Place::device(to), Place::host(from)),
        2 => (Place::host(to), Place::device(from)),
        3 => (Place::device(to), Place::device(from)),
        _ => return Err(errors::INVALID_DIRECTION),
    };
    Ok(Transfer::new(to, from, size))
}

fn with_rows(row: Transfer, to_pitch: u64, from_pitch: u64, height: u64) -> Result<Transfer> {
    if height > 1 && row.width > to_pitch.min(from_pitch) {
        return Err(errors::INVALID_PITCH);
    }
    Ok(Transfer {
        to: row.to.with_pitch(to_pitch),
        from: row.from.with_pitch(from_pitch),
        height,
        ..row
    })
}

fn primaries(call: &Call, to: Device, from: Device) -> Result<[Context; 2]> {
    call.model(|m, _| Ok([device::primary(m, to)?, device::primary(m, from)?]))
}

both_forms! {
    copy_bytes, copy_bytes_async(call, to: u64, from: u64, size: u64, direction: u32)
        => copy, directed(to, from, size, direction)?;
    copy_rows, copy_rows_async(call, to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, direction: u32)
        => copy, with_rows(directed(to, from, width, direction)?, to_pitch, from_pitch, rows)?;
    to_variable, to_variable_async(call, host: u64, from: u64, size: u64, offset: u64, direction: u32)
        => copy, directed(within_variable(call, host, offset, size)?, from, size, direction)?;
    from_variable, from_variable_async(call, to: u64, host: u64, size: u64, offset: u64, direction: u32)
        => copy, directed(to, within_variable(call, host, offset, size)?, size, direction)?;
    copy_peer, copy_peer_async(call, to: u64, to_device: Device, from: u64, from_device: Device, size: u64)
        => copy_between, (primaries(call, to_device, from_device)?, directed(to, from, size, 3)?);
}

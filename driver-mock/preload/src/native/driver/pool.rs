//! Memory pools and stream-ordered allocation.

use crate::native::call::Call;
use crate::native::pointers::{AnyOut, In, Out};
use crate::native::{Result, valid};
use model::{Device, Model, Pool, Status, Stream};

const PINNED: u32 = 1;

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// Only pools on devices are modelled.
    fn device(self, call: &Call) -> Result<Device> {
        match self.kind {
            0 => Err(Status::INVALID_VALUE),
            1 => Ok(Device(self.id)),
            _ => Err(call.not_supported()),
        }
    }
}

/// The start of `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    location: Location,
    flags: u32,
}

/// The reuse policies are `int`s, and the other attributes have 64 bits.
fn is_narrow(attribute: u32) -> bool {
    attribute <= 3
}

pub fn create(call: &Call, out: Out<Pool>, properties: In<Properties>) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    let properties = properties.get()?;
    valid(properties.kind != 0)?;
    if properties.kind != PINNED {
        return Err(call.not_supported());
    }
    let device = properties.location.device(call)?;
    out.fill(|| call.model(|m, _| m.pool_create(device)))
}

pub fn destroy(call: &Call, pool: Pool) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    call.model(|m, _| m.pool_destroy(pool))
}

pub fn default(call: &Call, out: Out<Pool>, device: Device) -> Result {
    out.set(call.model(|m, _| m.pool_default(device))?)
}

pub fn current(call: &Call, out: Out<Pool>, device: Device) -> Result {
    out.fill(|| call.model(|m, _| m.pool_current(device)))
}

pub fn current_at(call: &Call, out: Out<Pool>, location: In<Location>, kind: u32) -> Result {
    if kind != PINNED {
        return Err(call.not_supported());
    }
    current(call, out, location.get()?.device(call)?)
}

pub fn set_current(call: &Call, device: Device, pool: Pool) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    call.model(|m, _| m.pool_set_current(device, pool))
}

pub fn attribute(call: &Call, pool: Pool, attribute: u32, out: AnyOut) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    let value = call.model(|m, _| m.pool_attribute(pool, attribute))?;
    if is_narrow(attribute) {
        out.of().set(value as u32)
    } else {
        out.of().set(value)
    }
}

pub fn set_attribute(call: &Call, pool: Pool, attribute: u32, value: In<u64>) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    let value = if is_narrow(attribute) {
        value.cast::<u32>().get()?.into()
    } else {
        value.get()?
    };
    call.model(|m, _| m.pool_set_attribute(pool, attribute, value))
}

pub fn trim(call: &Call, pool: Pool) -> Result {
    call.model(Model::refuse_unsafe_call)?;
    call.model(|m, _| m.pool_trim(pool))
}

pub fn access(call: &Call, out: Out<u32>, pool: Pool, location: In<Location>) -> Result {
    let device = location.get()?.device(call)?;
    out.fill(|| call.model(|m, _| m.pool_access(pool, device)))
}

pub fn set_access(call: &Call, pool: Pool, accesses: In<Access>, count: usize) -> Result {
    (0..count).try_for_each(|index| {
        let Access { location, flags } = accesses.at(index)?;
        let device = location.device(call)?;
        call.model(|m, _| m.pool_set_access(pool, device, flags))
    })
}

pub fn alloc(call: &Call, out: Out<u64>, size: u64, stream: Stream) -> Result {
    out.allocate(size, |size| {
        call.queue(stream, |m, t, s| m.alloc_async(t, size, None, s))
    })
}

pub fn alloc_from(call: &Call, out: Out<u64>, size: u64, pool: Pool, stream: Stream) -> Result {
    out.allocate(size, |size| {
        call.queue(stream, |m, t, s| m.alloc_async(t, size, Some(pool), s))
    })
}

pub fn free(call: &Call, address: u64, stream: Stream) -> Result {
    call.queue(stream, |m, t, s| m.free_async(t, address, s))
}

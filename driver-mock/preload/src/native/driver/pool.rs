//! Memory pools and stream-ordered allocation.

use model::{Device, NullOutput, Pool, PoolProperties, Status, Stream};

use crate::native::argument::Location;
use crate::native::call::Call;
use crate::native::pointers::{AnyOut, In, Out};
use crate::native::{Result, valid};

pub const PINNED: u32 = 1;

impl Location {
    pub fn of(device: Device) -> Self {
        Self {
            kind: 1,
            id: device.0,
        }
    }

    pub fn decode(self) -> Result<model::Location> {
        model::Location::new(self.kind, self.id)
    }

    /// Only pools and mappings on devices are modelled.
    pub fn device(self, call: &Call) -> Result<Device> {
        match self.decode()? {
            model::Location::Device(device) => Ok(device),
            model::Location::Host => Err(call.not_supported()),
        }
    }
}

/// The start of `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub security: usize,
    pub max_size: u64,
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// The reuse policies are `int`s, and the other attributes have 64 bits.
fn is_narrow(attribute: u32) -> bool {
    attribute <= 3
}

pub fn create(call: &Call, out: Out<Pool>, properties: In<Properties>) -> Result {
    let given = properties.get().and_then(|given| {
        let device = match given.kind {
            0 => Err(Status::INVALID_VALUE),
            PINNED => given.location.device(call),
            _ => Err(call.not_supported()),
        }?;
        valid(!out.is_null())?;
        Ok(PoolProperties {
            device,
            handle_types: given.handle_types,
            max_size: given.max_size,
        })
    });
    out.set(call.model(|m, t| m.pool_create(t, given))?)
}

pub fn destroy(call: &Call, pool: Pool) -> Result {
    call.model(|m, t| m.pool_destroy(t, pool))
}

pub fn default(call: &Call, out: Out<Pool>, device: Device) -> Result {
    out.set(call.model(|m, _| m.pool_default(device))?)
}

pub fn current(call: &Call, out: Out<Pool>, device: Device) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| {
        m.pool_current(device)
    })
}

pub fn current_at(call: &Call, out: Out<Pool>, location: In<Location>, kind: u32) -> Result {
    if kind != PINNED {
        return Err(call.not_supported());
    }
    current(call, out, location.get()?.device(call)?)
}

pub fn set_current(call: &Call, device: Device, pool: Pool) -> Result {
    call.model(|m, t| m.pool_set_current(t, device, pool))
}

pub fn attribute(call: &Call, pool: Pool, attribute: u32, out: AnyOut) -> Result {
    let value = call.model(|m, t| m.pool_attribute(t, pool, attribute))?;
    if is_narrow(attribute) {
        out.of().set(value as u32)
    } else {
        out.of().set(value)
    }
}

pub fn set_attribute(call: &Call, pool: Pool, attribute: u32, value: In<u64>) -> Result {
    let value = match is_narrow(attribute) {
        true => value.cast::<u32>().get().map(u64::from),
        false => value.get(),
    };
    call.model(|m, t| m.pool_set_attribute(t, pool, attribute, value))
}

pub fn trim(call: &Call, pool: Pool, kept: u64) -> Result {
    call.model(|m, t| m.pool_trim(t, pool, kept))
}

pub fn access(call: &Call, out: Out<u32>, pool: Pool, location: In<Location>) -> Result {
    let from = location.get().and_then(Location::decode);
    out.set(call.model(|m, t| m.pool_get_access(t, pool, from))?)
}

pub fn set_access(call: &Call, pool: Pool, accesses: In<Access>, count: usize) -> Result {
    (0..count).try_for_each(|index| {
        let Access { location, flags } = accesses.at(index)?;
        call.model(|m, t| m.pool_set_access(t, pool, location.decode(), flags))
    })
}

fn alloc_from_any(
    call: &Call,
    out: Out<u64>,
    size: u64,
    pool: Option<Pool>,
    stream: Stream,
) -> Result {
    let if_null = NullOutput::PoolMemory(pool, call.stream(stream));
    call.make(
        out,
        if_null,
        call.queueing(stream, |m, t, s| m.alloc_async(t, size, pool, s)),
    )
}

pub fn alloc(call: &Call, out: Out<u64>, size: u64, stream: Stream) -> Result {
    alloc_from_any(call, out, size, None, stream)
}

pub fn alloc_from(call: &Call, out: Out<u64>, size: u64, pool: Pool, stream: Stream) -> Result {
    alloc_from_any(call, out, size, Some(pool), stream)
}

pub fn free(call: &Call, address: u64, stream: Stream) -> Result {
    call.queue(stream, |m, t, s| m.free_async(t, address, s))
}

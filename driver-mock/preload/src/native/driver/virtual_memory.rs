//! Virtual memory management.

use std::os::fd::{BorrowedFd, IntoRawFd};

use model::{Physical, PhysicalProperties, Status};

use super::pool::{Access, PINNED};
use crate::native::argument::Location;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    rest: [u64; 2],
}

pub fn granularity(call: &Call, out: Out<u64>, properties: In<Properties>, option: u32) -> Result {
    properties.get()?;
    out.fill(|| call.model(|m, _| m.granularity(option)))
}

pub fn reserve(
    call: &Call,
    out: Out<u64>,
    size: u64,
    alignment: u64,
    hint: u64,
    flags: u64,
) -> Result {
    out.fill(|| call.model(|m, _| m.address_reserve(size, alignment, hint, flags)))
}

pub fn free(call: &Call, address: u64, size: u64) -> Result {
    call.model(|m, _| m.address_free(address, size))
}

pub fn create(
    call: &Call,
    out: Out<Physical>,
    size: u64,
    properties: In<Properties>,
    flags: u64,
) -> Result {
    let Properties {
        kind,
        handle_types,
        location,
        ..
    } = properties.get()?;
    valid(kind == PINNED)?;
    let device = location.device(call)?;
    out.fill(|| {
        call.model(|m, _| {
            m.physical_create(
                size,
                PhysicalProperties {
                    device,
                    handle_types,
                },
                flags,
            )
        })
    })
}

pub fn properties(call: &Call, out: Out<Properties>, physical: Physical) -> Result {
    let PhysicalProperties {
        device,
        handle_types,
    } = call.model(|m, _| m.physical_properties(physical))?;
    out.set(Properties {
        kind: PINNED,
        handle_types,
        location: Location::of(device),
        rest: [0; _],
    })
}

pub fn release(call: &Call, physical: Physical) -> Result {
    call.model(|m, _| m.physical_release(physical))
}

pub fn retain(call: &Call, out: Out<Physical>, address: u64) -> Result {
    out.fill(|| call.model(|m, _| m.physical_retain(address)))
}

pub fn export(
    call: &Call,
    out: Out<i32>,
    physical: Physical,
    handle_type: u32,
    flags: u64,
) -> Result {
    out.fill(|| {
        call.model(|m, _| m.physical_export(physical, handle_type, flags))
            .map(IntoRawFd::into_raw_fd)
    })
}

pub fn import(call: &Call, out: Out<Physical>, descriptor: i32, handle_type: u32) -> Result {
    valid(descriptor >= 0)?;
    // SAFETY: it is only duplicated, which fails if it is not open.
    let copy = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
    let file = copy.or(Err(Status::INVALID_VALUE))?.into();
    out.fill(|| call.model(|m, _| m.physical_import(file, handle_type)))
}

pub fn map(
    call: &Call,
    address: u64,
    size: u64,
    offset: u64,
    physical: Physical,
    flags: u64,
) -> Result {
    call.model(|m, _| m.map(address, size, offset, physical, flags))
}

pub fn unmap(call: &Call, address: u64, size: u64) -> Result {
    call.model(|m, _| m.unmap(address, size))
}

pub fn set_access(call: &Call, address: u64, size: u64, all: In<Access>, count: usize) -> Result {
    valid(count > 0)?;
    (0..count).try_for_each(|index| {
        let Access { location, flags } = all.at(index)?;
        let device = location.device(call)?;
        call.model(|m, _| m.mapping_set_access(address, size, device, flags))
    })
}

pub fn access(call: &Call, out: Out<u64>, location: In<Location>, address: u64) -> Result {
    let device = location.get()?.device(call)?;
    out.fill(|| {
        call.model(|m, _| m.mapping_access(address, device))
            .map(u64::from)
    })
}

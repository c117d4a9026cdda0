//! Devices and their primary contexts.

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};
use model::{Context, Device, Model, Status};

pub fn count(call: &Call, out: Out<i32>) -> Result {
    out.fill(|| call.model(|m, _| m.device_count()))
}

pub fn get(call: &Call, out: Out<Device>, ordinal: i32) -> Result {
    out.fill(|| call.model(|m, _| m.device_get(ordinal)))
}

pub fn name(call: &Call, out: Out<u8>, room: i32, device: Device) -> Result {
    call.model(|m, _| out.set_text(&m.device_spec(device)?.name, room))
}

pub fn uuid(call: &Call, out: Out<[u8; 16]>, device: Device) -> Result {
    out.fill(|| call.model(|m, _| m.device_uuid(device)))
}

pub fn total_memory(call: &Call, out: Out<u64>, device: Device) -> Result {
    out.fill(|| call.model(|m, _| Ok(m.device_spec(device)?.memory)))
}

pub fn attribute(call: &Call, out: Out<i32>, attribute: u32, device: Device) -> Result {
    out.fill(|| call.model(|m, _| m.device_attribute(device, attribute)))
}

pub fn capability(call: &Call, major: Out<i32>, minor: Out<i32>, device: Device) -> Result {
    attribute(call, major, 75, device)?;
    attribute(call, minor, 76, device)
}

/// The domain, bus and device numbers.
fn pci_place(model: &Model, device: Device) -> Result<[i32; 3]> {
    let get = |attribute| model.device_attribute(device, attribute);
    Ok([get(50)?, get(33)?, get(34)?])
}

pub fn pci_bus_id(call: &Call, out: Out<u8>, room: i32, device: Device) -> Result {
    let [domain, bus, slot] = call.model(|m, _| pci_place(m, device))?;
    out.set_text(&format!("{domain:04X}:{bus:02X}:{slot:02X}.0"), room)
}

pub fn by_pci_bus_id(call: &Call, out: Out<Device>, id: In<u8>) -> Result {
    let fields = id.text()?.split('.').take(1).flat_map(|it| it.split(':'));
    let wanted: Option<Vec<_>> = fields.map(|it| i32::from_str_radix(it, 16).ok()).collect();
    let wanted = wanted.filter(|fields| fields.len() >= 2);
    let wanted = wanted.ok_or(Status::INVALID_VALUE)?;
    call.model(|m, _| {
        let mut all = (0..m.device_count()?).map(Device);
        let found = all.find(|it| pci_place(m, *it).is_ok_and(|place| place.ends_with(&wanted)));
        out.set(found.ok_or(Status::INVALID_DEVICE)?)
    })
}

pub fn can_access_peer(call: &Call, out: Out<i32>, device: Device, peer: Device) -> Result {
    out.fill(|| call.model(|m, _| m.device_can_access_peer(device, peer).map(i32::from)))
}

pub fn retain(call: &Call, out: Out<Context>, device: Device) -> Result {
    check_ordinal(call, device)?;
    out.fill(|| call.model(|m, _| m.primary_retain(device)))
}

pub fn release(call: &Call, device: Device) -> Result {
    call.wait(|m, _| m.primary_release(device))
}

pub fn reset(call: &Call, device: Device) -> Result {
    call.wait(|m, _| m.primary_reset(device))
}

pub fn primary_state(call: &Call, device: Device, flags: Out<u32>, alive: Out<i32>) -> Result {
    valid(!flags.is_null() && !alive.is_null())?;
    let state = call.model(|m, _| m.primary_state(device))?;
    flags.set(state.0)?;
    alive.set(state.1.into())
}

pub fn set_primary_flags(call: &Call, device: Device, flags: u32) -> Result {
    call.model(|m, _| m.primary_set_flags(device, flags))
}

/// Measured: the calls that give a context refuse a bad device before a null pointer.
pub(super) fn check_ordinal(call: &Call, device: Device) -> Result {
    call.model(|m, _| m.primary_state(device).map(drop))
}

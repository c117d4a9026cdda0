//! Devices and their primary contexts.

use model::{Context, Device, NullOutput};

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

pub fn count(call: &Call, out: Out<i32>) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| m.device_count())
}

pub fn get(call: &Call, out: Out<Device>, ordinal: i32) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| {
        m.device_get(ordinal)
    })
}

pub fn name(call: &Call, out: Out<u8>, room: i32, device: Device) -> Result {
    call.model(|m, _| out.set_text(&m.device_spec(device)?.name, room))
}

pub fn uuid(call: &Call, out: Out<[u8; 16]>, device: Device) -> Result {
    out.fill(|| call.model(|m, _| m.device_uuid(device)))
}

pub fn total_memory(call: &Call, out: Out<u64>, device: Device) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| {
        Ok(m.device_spec(device)?.memory)
    })
}

pub fn attribute(call: &Call, out: Out<i32>, attribute: u32, device: Device) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| {
        m.device_attribute(device, attribute)
    })
}

pub fn capability(call: &Call, major: Out<i32>, minor: Out<i32>, device: Device) -> Result {
    let capability = call.model(|m, _| m.device_capability(device))?;
    major.set(capability.0)?;
    minor.set(capability.1)
}

pub fn pci_bus_id(call: &Call, out: Out<u8>, room: i32, device: Device) -> Result {
    valid(!out.is_null())?;
    let id = call.model(|m, _| m.device_pci_bus_id(device))?;
    out.set_text(&id, room)?;
    valid(id.len() < room as usize)
}

pub fn by_pci_bus_id(call: &Call, out: Out<Device>, id: In<u8>) -> Result {
    out.fill(|| call.model(|m, _| m.device_by_pci_bus_id(id.text()?)))
}

pub fn can_access_peer(call: &Call, out: Out<i32>, device: Device, peer: Device) -> Result {
    call.make(out, NullOutput::DeviceProperty, |m, _| {
        m.device_can_access_peer(device, peer).map(i32::from)
    })
}

pub fn peer_attribute(
    call: &Call,
    out: Out<i32>,
    attribute: u32,
    device: Device,
    peer: Device,
) -> Result {
    out.fill(|| call.model(|m, _| m.peer_attribute(attribute, device, peer)))
}

pub fn retain(call: &Call, out: Out<Context>, device: Device) -> Result {
    call.make(out, NullOutput::Context(device), |m, _| {
        m.primary_retain(device)
    })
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

//! NVML's bodies.

use std::ffi::CStr;

use model::{Nvml, Status};

use super::call::Call;
use super::pointers::{In, Out};
use super::{Result, machine};

fn ask(question: impl FnOnce(Nvml) -> Result) -> Result {
    // A null pointer gives the driver's error, which has another number here.
    question(Nvml::new(machine::config())).map_err(|error| match error {
        Status::INVALID_VALUE => Nvml::INVALID_ARGUMENT,
        own => own,
    })
}

pub fn start_or_stop(_: &Call) -> Result {
    Ok(())
}

pub fn error_text(_: &Call, status: u32) -> &'static CStr {
    Nvml::error_text(Status(status))
}

pub fn count(_: &Call, out: Out<u32>) -> Result {
    ask(|nvml| out.set(nvml.device_count()))
}

pub fn handle(_: &Call, index: u32, out: Out<u64>) -> Result {
    ask(|nvml| out.set(nvml.device_handle(index)?))
}

pub fn by_pci_bus_id(_: &Call, id: In<u8>, out: Out<u64>) -> Result {
    ask(|nvml| out.set(nvml.device_by_pci_bus_id(id.text()?)?))
}

pub fn running_processes(_: &Call, handle: u64, count: Out<u32>) -> Result {
    ask(|nvml| count.set(nvml.running_processes(handle)?))
}

pub fn name(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|nvml| out.set_text(nvml.device_name(handle)?, room))
}

pub fn uuid(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|nvml| out.set_text(&nvml.device_uuid(handle)?, room))
}

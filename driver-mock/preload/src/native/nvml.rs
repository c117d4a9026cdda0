//! NVML's bodies.

use std::ffi::CStr;

use model::{Nvml, Status};

use super::call::Call;
use super::pointers::Out;
use super::{Result, machine};

fn ask(question: impl FnOnce(Nvml) -> Result) -> Result {
    question(Nvml::new(machine::config())).or(Err(Nvml::INVALID_ARGUMENT))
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

pub fn name(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|nvml| out.set_text(nvml.device_name(handle)?, room))
}

pub fn uuid(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|nvml| out.set_text(&nvml.device_uuid(handle)?, room))
}

//! NVML's bodies.

use std::ffi::CStr;

use model::{Model, Nvml, Reading, Status};

use super::Result;
use super::call::Call;
use super::pointers::{In, Out};

/// `nvmlPciInfo_t`.
#[repr(C)]
pub struct PciInfo {
    short_id: [u8; 16],
    numbers: [u32; 5],
    long_id: [u8; 32],
}

/// `nvmlMemory_v2_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memory {
    version: u32,
    /// The total, the reserved, the free and the used.
    bytes: [u64; 4],
}

fn ask<T>(call: &Call, question: impl FnOnce(&Nvml) -> Result<T>) -> Result<T> {
    call.model(|m, _| m.nvml().ready().and_then(|()| question(m.nvml())))
}

fn answer<T>(call: &Call, out: Out<T>, question: impl FnOnce(&Nvml) -> Result<T>) -> Result {
    out.set(ask(call, question)?)
        .or(Err(Nvml::INVALID_ARGUMENT))
}

fn answer_text(
    call: &Call,
    out: Out<u8>,
    room: u32,
    question: impl FnOnce(&Nvml) -> Result<String>,
) -> Result {
    let text = ask(call, question)? + "\0";
    if !out.is_null() && text.len() > room as usize {
        return Err(Nvml::INSUFFICIENT_SIZE);
    }
    out.set_all(text.as_bytes()).or(Err(Nvml::INVALID_ARGUMENT))
}

fn text_of(text: &In<u8>) -> Result<&str> {
    text.text().or(Err(Nvml::INVALID_ARGUMENT))
}

pub fn start(call: &Call) -> Result {
    call.model(|m, _| m.nvml().start());
    Ok(())
}

pub fn shut_down(call: &Call) -> Result {
    call.model(|m, _| m.nvml().shut_down())
}

pub fn error_text(_: &Call, status: u32) -> &'static CStr {
    Nvml::error_text(Status(status))
}

pub fn cuda_version(call: &Call, out: Out<i32>) -> Result {
    answer(call, out, |_| Ok(Model::DRIVER_VERSION))
}

pub fn driver_version(call: &Call, out: Out<u8>, room: u32) -> Result {
    answer_text(call, out, room, |_| Ok(Nvml::DRIVER_VERSION.into()))
}

pub fn version(call: &Call, out: Out<u8>, room: u32) -> Result {
    answer_text(call, out, room, |_| Ok(Nvml::VERSION.into()))
}

pub fn count(call: &Call, out: Out<u32>) -> Result {
    answer(call, out, |nvml| Ok(nvml.device_count()))
}

pub fn handle(call: &Call, index: u32, out: Out<u64>) -> Result {
    answer(call, out, |nvml| nvml.device_handle(index))
}

pub fn by_pci_bus_id(call: &Call, id: In<u8>, out: Out<u64>) -> Result {
    answer(call, out, |nvml| nvml.device_by_pci_bus_id(text_of(&id)?))
}

pub fn by_uuid(call: &Call, uuid: In<u8>, out: Out<u64>) -> Result {
    answer(call, out, |nvml| nvml.device_by_uuid(text_of(&uuid)?))
}

pub fn name(call: &Call, handle: u64, out: Out<u8>, room: u32) -> Result {
    answer_text(call, out, room, |nvml| {
        nvml.device_name(handle).map(String::from)
    })
}

pub fn uuid(call: &Call, handle: u64, out: Out<u8>, room: u32) -> Result {
    answer_text(call, out, room, |nvml| nvml.device_uuid(handle))
}

pub fn pci_info(call: &Call, handle: u64, out: Out<PciInfo>) -> Result {
    fn id<const N: usize>([domain, bus, slot, ..]: [u32; 5], digits: usize) -> [u8; N] {
        let text = format!("{domain:0digits$X}:{bus:02X}:{slot:02X}.0");
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let info = |numbers| PciInfo {
        short_id: id(numbers, 4),
        numbers,
        long_id: id(numbers, 8),
    };
    answer(call, out, |nvml| nvml.device_pci(handle).map(info))
}

pub fn capability(call: &Call, handle: u64, major: Out<i32>, minor: Out<i32>) -> Result {
    answer(call, major, |nvml| Ok(nvml.device_capability(handle)?[0]))?;
    answer(call, minor, |nvml| Ok(nvml.device_capability(handle)?[1]))
}

pub fn memory(call: &Call, handle: u64, out: Out<[u64; 3]>) -> Result {
    answer(call, out, |nvml| nvml.device_memory(handle))
}

pub fn memory_v2(call: &Call, handle: u64, out: Out<Memory>) -> Result {
    const VERSION: u32 = 2 << 24 | size_of::<Memory>() as u32;
    let is_unknown = out.get().is_ok_and(|it| it.version != VERSION);
    answer(call, out, |nvml| match nvml.device_memory(handle)? {
        _ if is_unknown => Err(Nvml::FUNCTION_NOT_FOUND),
        [total, free, used] => Ok(Memory {
            version: VERSION,
            bytes: [total, 0, free, used],
        }),
    })
}

pub fn peer_status(call: &Call, handle: u64, peer: u64, _capability: u32, out: Out<u32>) -> Result {
    answer(call, out, |nvml| nvml.peer_status(handle, peer))
}

/// Of the processors, and of the memory.
pub fn utilization(call: &Call, handle: u64, out: Out<[u32; 2]>) -> Result {
    answer(call, out, |nvml| {
        Ok([nvml.device_reading(handle, Reading::Utilization)?; 2])
    })
}

pub fn mig_mode(call: &Call, handle: u64, current: Out<u32>, pending: Out<u32>) -> Result {
    is_mig(call, handle, current).and_then(|()| is_mig(call, handle, pending))
}

macro_rules! readings {
    ($($name:ident => $reading:ident $(($which:ident))?;)*) => {$(
        pub fn $name(call: &Call, handle: u64, $($which: u32,)? out: Out<u32>) -> Result {
            answer(call, out, |nvml| nvml.device_reading(handle, Reading::$reading $(($which))?))
        }
    )*};
}

readings! {
    index => Index;
    architecture => Architecture;
    brand => Brand;
    compute_mode => ComputeMode;
    is_mig => MigMode;
    power_usage => PowerUsage;
    temperature => Temperature(sensor);
    clock => Clock(kind);
    max_clock => MaxClock(kind);
    running_processes => RunningProcesses;
}

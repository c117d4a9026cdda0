//! As much of NVML as counting and naming devices needs. Docs: it needs no `cuInit`, causes none,
//! and sees the devices that `CUDA_VISIBLE_DEVICES` hides.

use std::ffi::CStr;

use crate::device::{DeviceState, parse_pci_bus_id};
use crate::{Config, Result, Status};

/// A device's handle is this plus its index.
const FIRST_HANDLE: u64 = 0x4e56_0000;

/// NVML's view of a machine. Its errors have numbers of their own.
pub struct Nvml(Vec<DeviceState>);

impl Nvml {
    /// `NVML_ERROR_INVALID_ARGUMENT`
    pub const INVALID_ARGUMENT: Status = Status(2);
    /// `NVML_ERROR_NOT_SUPPORTED`
    pub const NOT_SUPPORTED: Status = Status(3);
    /// `NVML_ERROR_NOT_FOUND`
    pub const NOT_FOUND: Status = Status(6);

    /// Of the machine that `config` describes.
    pub fn new(config: Config) -> Self {
        Self(DeviceState::all(config.devices))
    }

    /// `nvmlErrorString`.
    pub fn error_text(status: Status) -> &'static CStr {
        match status {
            Status::SUCCESS => c"success",
            Self::INVALID_ARGUMENT => c"invalid argument",
            Self::NOT_SUPPORTED => c"not supported",
            Self::NOT_FOUND => c"not found",
            _ => c"unknown error",
        }
    }

    fn device(&self, handle: u64) -> Result<&DeviceState> {
        let index = usize::try_from(handle.wrapping_sub(FIRST_HANDLE)).ok();
        index
            .and_then(|index| self.0.get(index))
            .ok_or(Self::INVALID_ARGUMENT)
    }

    /// `nvmlDeviceGetCount`.
    pub fn device_count(&self) -> u32 {
        self.0.len() as u32
    }

    /// `nvmlDeviceGetHandleByIndex`.
    pub fn device_handle(&self, index: u32) -> Result<u64> {
        let handle = FIRST_HANDLE + u64::from(index);
        self.device(handle).map(|_| handle)
    }

    /// `nvmlDeviceGetHandleByPciBusId`.
    pub fn device_by_pci_bus_id(&self, id: &str) -> Result<u64> {
        let wanted = parse_pci_bus_id(id).ok_or(Self::INVALID_ARGUMENT)?;
        let index = (self.0.iter()).position(|it| it.pci_address().ends_with(&wanted));
        Ok(FIRST_HANDLE + index.ok_or(Self::NOT_FOUND)? as u64)
    }

    /// The count that `nvmlDeviceGetComputeRunningProcesses` gives. Each process has a machine of
    /// its own, so none is listed, as in a container.
    pub fn running_processes(&self, handle: u64) -> Result<u32> {
        self.device(handle).map(|_| 0)
    }

    /// `nvmlDeviceGetName`.
    pub fn device_name(&self, handle: u64) -> Result<&str> {
        Ok(&self.device(handle)?.spec.name)
    }

    /// `nvmlDeviceGetUUID`.
    pub fn device_uuid(&self, handle: u64) -> Result<String> {
        let mut text = format!(
            "GPU-{:032x}",
            u128::from_be_bytes(self.device(handle)?.uuid())
        );
        for at in [12, 17, 22, 27] {
            text.insert(at, '-');
        }
        Ok(text)
    }
}

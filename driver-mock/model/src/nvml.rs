//! As much of NVML as libraries use to find devices and to log their state. Docs: it needs no
//! `cuInit`, causes none, and sees the devices that `CUDA_VISIBLE_DEVICES` hides. Its errors are measured.

use std::ffi::CStr;

use crate::attributes::{COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR};
use crate::device::{DeviceState, parse_pci_bus_id};
use crate::{DeviceSpec, Model, Result, Status, require};

/// A device's handle is this plus its index.
const FIRST_HANDLE: u64 = 0x4e56_0000;
const PCI_DEVICE_ID: u32 = 139;
const PCI_SUBSYSTEM_ID: u32 = 140;

#[rustfmt::skip]
const ERROR_TEXTS: [&CStr; 31] = [
    c"Success", c"Uninitialized", c"Invalid Argument", c"Not Supported", c"Insufficient Permissions",
    c"Already Initialized", c"Not Found", c"Insufficient Size", c"Insufficient External Power",
    c"Driver Not Loaded", c"Timeout", c"Interrupt Request Issue", c"NVML Shared Library Not Found",
    c"Function Not Found", c"Corrupted infoROM", c"GPU is lost", c"GPU requires reset",
    c"GPU access blocked by the operating system", c"Driver/library version mismatch",
    c"In use by another client", c"Insufficient Memory", c"No data", c"vGPU ECC not supported",
    c"Insufficient Resources", c"Invalid Frequency", c"Argument version mismatch",
    c"Requested functionality has been deprecated", c"System is not in ready state",
    c"No supported GPUs were found", c"Resource not in correct state to perform requested operation",
    c"Reset type is not supported for given device",
];

/// NVML's view of a machine. Its errors have numbers of their own.
pub struct Nvml {
    devices: Vec<DeviceState>,
    /// How many `nvmlInit`s have had no `nvmlShutdown`.
    starts: u64,
}

/// A number that NVML gives for a device.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after its call")]
pub enum Reading {
    Index,
    Architecture,
    Brand,
    ComputeMode,
    MigMode,
    Utilization,
    PowerUsage,
    /// Of this sensor.
    Temperature(u32),
    /// Of this kind of clock.
    Clock(u32),
    MaxClock(u32),
    /// Each process has a machine of its own, so none is listed, as in a container.
    RunningProcesses,
}

impl Model {
    /// NVML, which sees only this process's memory in use.
    pub fn nvml(&mut self) -> &mut Nvml {
        for visible in &self.devices {
            self.nvml.devices[visible.slot].memory_used = visible.memory_used;
        }
        &mut self.nvml
    }
}

impl Nvml {
    /// `NVML_ERROR_UNINITIALIZED`
    pub const UNINITIALIZED: Status = Status(1);
    /// `NVML_ERROR_INVALID_ARGUMENT`
    pub const INVALID_ARGUMENT: Status = Status(2);
    /// `NVML_ERROR_NOT_SUPPORTED`
    pub const NOT_SUPPORTED: Status = Status(3);
    /// `NVML_ERROR_NOT_FOUND`
    pub const NOT_FOUND: Status = Status(6);
    /// `NVML_ERROR_INSUFFICIENT_SIZE`
    pub const INSUFFICIENT_SIZE: Status = Status(7);
    /// `NVML_ERROR_FUNCTION_NOT_FOUND`, which is also its answer to a struct of an unknown version.
    pub const FUNCTION_NOT_FOUND: Status = Status(13);
    /// The oldest driver for CUDA 13.0.
    pub const DRIVER_VERSION: &str = "580.65.06";
    /// Its own version.
    pub const VERSION: &str = "13.580.65.06";

    pub(crate) fn new(devices: Vec<DeviceSpec>) -> Self {
        let devices = DeviceState::all(devices);
        Self { devices, starts: 0 }
    }

    /// `nvmlErrorString`.
    pub fn error_text(status: Status) -> &'static CStr {
        ERROR_TEXTS
            .get(status.0 as usize)
            .unwrap_or(&c"Unknown Error")
    }

    /// `nvmlInit`.
    pub fn start(&mut self) {
        self.starts += 1;
    }

    /// The check that every other call makes first.
    pub fn ready(&self) -> Result<()> {
        require(self.starts > 0, Self::UNINITIALIZED)
    }

    /// `nvmlShutdown`.
    pub fn shut_down(&mut self) -> Result<()> {
        self.ready().map(|()| self.starts -= 1)
    }

    fn device(&self, handle: u64) -> Result<&DeviceState> {
        let index = usize::try_from(handle.wrapping_sub(FIRST_HANDLE)).ok();
        index
            .and_then(|index| self.devices.get(index))
            .ok_or(Self::INVALID_ARGUMENT)
    }

    fn find(&self, fits: impl Fn(&DeviceState) -> bool) -> Result<u64> {
        let index = self.devices.iter().position(fits).ok_or(Self::NOT_FOUND)?;
        Ok(FIRST_HANDLE + index as u64)
    }

    /// `nvmlDeviceGetCount`.
    pub fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    /// `nvmlDeviceGetHandleByIndex`.
    pub fn device_handle(&self, index: u32) -> Result<u64> {
        let handle = FIRST_HANDLE + u64::from(index);
        self.device(handle).map(|_| handle)
    }

    /// `nvmlDeviceGetHandleByPciBusId`.
    pub fn device_by_pci_bus_id(&self, id: &str) -> Result<u64> {
        let wanted = parse_pci_bus_id(id).ok_or(Self::INVALID_ARGUMENT)?;
        self.find(|it| it.pci_address().ends_with(&wanted))
    }

    /// `nvmlDeviceGetHandleByUUID`.
    pub fn device_by_uuid(&self, uuid: &str) -> Result<u64> {
        self.find(|it| uuid_text(it).eq_ignore_ascii_case(uuid))
    }

    /// `nvmlDeviceGetName`.
    pub fn device_name(&self, handle: u64) -> Result<&str> {
        Ok(&self.device(handle)?.spec.name)
    }

    /// `nvmlDeviceGetUUID`.
    pub fn device_uuid(&self, handle: u64) -> Result<String> {
        self.device(handle).map(uuid_text)
    }

    /// `nvmlDeviceGetPciInfo`: the domain, the bus, the slot, and the ids of the chip and the board.
    pub fn device_pci(&self, handle: u64) -> Result<[u32; 5]> {
        let device = self.device(handle)?;
        let ([domain, bus, slot], id) =
            (device.pci_address(), |it| device.attribute(it).unwrap_or(0));
        Ok([domain, bus, slot, id(PCI_DEVICE_ID), id(PCI_SUBSYSTEM_ID)].map(|it| it as u32))
    }

    /// `nvmlDeviceGetCudaComputeCapability`.
    pub fn device_capability(&self, handle: u64) -> Result<[i32; 2]> {
        let device = self.device(handle)?;
        Ok([COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR]
            .map(|it| device.attribute(it).unwrap_or(0)))
    }

    /// `nvmlDeviceGetMemoryInfo`: the total, the free and the used bytes.
    pub fn device_memory(&self, handle: u64) -> Result<[u64; 3]> {
        let device = self.device(handle)?;
        let used = device.memory_used.min(device.spec.memory);
        Ok([device.spec.memory, device.spec.memory - used, used])
    }

    /// `nvmlDeviceGetP2PStatus`. As in CUDA, each device is a peer of all others.
    pub fn peer_status(&self, handle: u64, peer: u64) -> Result<u32> {
        const OK: u32 = 0;
        const UNSUPPORTED: u32 = 5;
        Ok(if self.device(handle)?.slot == self.device(peer)?.slot {
            UNSUPPORTED
        } else {
            OK
        })
    }

    /// Measured on an idle H100. No work changes them here.
    pub fn device_reading(&self, handle: u64, reading: Reading) -> Result<u32> {
        let index = self.device(handle)?.slot as u32;
        const CLOCKS: [u32; 4] = [1980, 1980, 2619, 1545];
        let of = |all: &[u32], which: u32| {
            all.get(which as usize)
                .copied()
                .ok_or(Self::INVALID_ARGUMENT)
        };
        match reading {
            Reading::Index => Ok(index),
            Reading::Architecture => Ok(9),
            Reading::Brand => Ok(14),
            Reading::ComputeMode
            | Reading::MigMode
            | Reading::Utilization
            | Reading::RunningProcesses => Ok(0),
            Reading::PowerUsage => Ok(132_000),
            Reading::Temperature(sensor) => of(&[40], sensor),
            Reading::Clock(kind) => of(&CLOCKS, kind).or(Err(Self::NOT_SUPPORTED)),
            Reading::MaxClock(kind) => of(&CLOCKS, kind),
        }
    }
}

fn uuid_text(device: &DeviceState) -> String {
    let mut text = format!("GPU-{:032x}", u128::from_be_bytes(device.uuid()));
    for at in [12, 17, 22, 27] {
        text.insert(at, '-');
    }
    text
}

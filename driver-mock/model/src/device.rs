//! Devices: how they are configured, which are visible, and what they say of themselves.

use std::borrow::Cow;

use super::attributes::{
    COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR, PCI_BUS_ID, PCI_DEVICE_ID, PCI_DOMAIN_ID,
};
use super::{Context, Device, Model, Pool, Result, Status, require};

/// How to build a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The machine's devices.
    pub devices: Vec<DeviceSpec>,
    /// Reads `CUDA_VISIBLE_DEVICES`. As on the real driver, only `cuInit` does.
    pub visible_devices: fn() -> Option<String>,
    /// Whether the value of a destroyed context, stream or event goes to the next one made, as
    /// it may on the real driver. If not, a stale handle is always recognised.
    pub recycle_handles: bool,
    /// Whether kernels are executed, which takes a [`Machine`](crate::Machine) whose memory has
    /// [regions](crate::Buffer::region).
    pub executes: bool,
    /// How long one may take.
    pub kernel_timeout: Option<std::time::Duration>,
    /// With this, polls find work not ready at first. It tells whether the program has paused.
    pub slow_polls: Option<fn() -> crate::Usage>,
}

impl Config {
    /// A machine with `count` H100-like devices.
    pub fn with_devices(count: usize) -> Self {
        Self {
            devices: vec![DeviceSpec::default(); count],
            visible_devices: || None,
            recycle_handles: false,
            executes: false,
            kernel_timeout: None,
            slow_polls: None,
        }
    }
}

/// One device. The default is like an H100.
#[derive(Clone, Debug)]
pub struct DeviceSpec {
    /// The name that it reports.
    pub name: Cow<'static, str>,
    /// Its memory in bytes. None of it is committed until it is written.
    pub memory: u64,
    /// Attributes that differ from an H100's.
    pub(super) changed: Vec<(u32, i32)>,
}

impl Default for DeviceSpec {
    fn default() -> Self {
        Self {
            name: Cow::Borrowed("ctxcheck mock H100"),
            memory: 80 << 30,
            changed: Vec::new(),
        }
    }
}

pub(super) struct DeviceState {
    pub spec: DeviceSpec,
    /// Its place in the machine, whichever devices are visible.
    pub slot: usize,
    pub primary: Option<Context>,
    pub primary_flags: u32,
    pub retains: u32,
    pub memory_used: u64,
    pub default_pool: Option<Pool>,
    pub chosen_pool: Option<Pool>,
}

/// The numbers of a PCI bus id. Docs: the domain and the function may be left out.
pub(super) fn parse_pci_bus_id(id: &str) -> Option<Vec<i32>> {
    let fields = id.split('.').take(1).flat_map(|it| it.split(':'));
    let numbers: Option<Vec<_>> = fields.map(|it| i32::from_str_radix(it, 16).ok()).collect();
    numbers.filter(|numbers| numbers.len() >= 2)
}

impl DeviceState {
    pub fn attribute(&self, attribute: u32) -> Option<i32> {
        let value = self.spec.attribute(attribute)?;
        Some(match attribute {
            PCI_BUS_ID => value + 1 + self.slot as i32,
            _ => value,
        })
    }

    pub fn pci_address(&self) -> [i32; 3] {
        [PCI_DOMAIN_ID, PCI_BUS_ID, PCI_DEVICE_ID].map(|it| self.attribute(it).unwrap_or(0))
    }

    pub fn all(specs: Vec<DeviceSpec>) -> Vec<Self> {
        let new = |(slot, spec)| Self {
            spec,
            slot,
            primary: None,
            primary_flags: 0,
            retains: 0,
            memory_used: 0,
            default_pool: None,
            chosen_pool: None,
        };
        specs.into_iter().enumerate().map(new).collect()
    }

    pub fn uuid(&self) -> [u8; 16] {
        let mut uuid = *b"....ctxcheckmock";
        uuid[..4].copy_from_slice(&(0xc7c0_0000 + self.slot as u32).to_be_bytes());
        uuid
    }

    /// Whether an entry of `CUDA_VISIBLE_DEVICES`, an index or the start of a UUID, names it.
    /// Measured: an index is read as `strtol` would.
    fn answers_to(&self, entry: &str) -> bool {
        let Some(prefix) = entry.strip_prefix("GPU-") else {
            let rest = entry
                .trim_start_matches(['+', '-'])
                .trim_start_matches(|c: char| c.is_ascii_digit());
            return entry[..entry.len() - rest.len()].parse() == Ok(self.slot as i64);
        };
        let uuid = format!("{:032x}", u128::from_be_bytes(self.uuid()));
        !prefix.is_empty() && uuid.starts_with(&prefix.replace('-', "").to_ascii_lowercase())
    }
}

impl Model {
    /// Docs: the list reorders the devices, and ends at the first entry that names none.
    pub(super) fn hide_devices(&mut self) -> Result<()> {
        if let Some(list) = (self.visible_devices)() {
            let mut slots = Vec::new();
            for entry in list.split(',').map(str::trim) {
                let mut named = self.devices.iter().filter(|d| d.answers_to(entry));
                let (Some(device), None) = (named.next(), named.next()) else {
                    break;
                };
                require(!slots.contains(&device.slot), Status::INVALID_DEVICE)?;
                slots.push(device.slot);
            }
            require(!slots.is_empty(), Status::NO_DEVICE)?;
            let place = |device: &DeviceState| slots.iter().position(|slot| *slot == device.slot);
            self.devices.retain(|device| place(device).is_some());
            self.devices.sort_by_key(place);
        }
        require(!self.devices.is_empty(), Status::NO_DEVICE)
    }

    pub(super) fn device(&self, device: Device) -> Result<&DeviceState> {
        self.ready()?;
        let state = self.devices.get(device.0 as usize);
        state.ok_or(Status::INVALID_DEVICE)
    }

    pub(super) fn device_mut(&mut self, device: Device) -> Result<&mut DeviceState> {
        self.device(device)?;
        Ok(&mut self.devices[device.0 as usize])
    }

    /// `cuDeviceGetCount`.
    pub fn device_count(&self) -> Result<i32> {
        self.ready().map(|()| self.devices.len() as i32)
    }

    /// `cuDeviceGet`.
    pub fn device_get(&self, ordinal: i32) -> Result<Device> {
        self.device(Device(ordinal)).map(|_| Device(ordinal))
    }

    /// For `cuDeviceGetName` and `cuDeviceTotalMem`.
    pub fn device_spec(&self, device: Device) -> Result<&DeviceSpec> {
        Ok(&self.device(device)?.spec)
    }

    /// `cuDeviceGetUuid`.
    pub fn device_uuid(&self, device: Device) -> Result<[u8; 16]> {
        Ok(self.device(device)?.uuid())
    }

    /// `cuDeviceGetAttribute`.
    pub fn device_attribute(&self, device: Device, attribute: u32) -> Result<i32> {
        let value = self.device(device)?.attribute(attribute);
        value.ok_or(Status::INVALID_VALUE)
    }

    /// `cuDeviceCanAccessPeer`. Every other device is a peer.
    pub fn device_can_access_peer(&self, device: Device, peer: Device) -> Result<bool> {
        Ok(self.device(device)?.slot != self.device(peer)?.slot)
    }

    /// `cuDeviceGetP2PAttribute`. Measured: a device is no peer of its own. Any two others are
    /// linked alike, with native atomics and access to arrays.
    pub fn peer_attribute(&self, attribute: u32, device: Device, peer: Device) -> Result<i32> {
        require(
            self.device_can_access_peer(device, peer)?,
            Status::INVALID_DEVICE,
        )?;
        match attribute {
            1 | 5 => Ok(0),
            2..=4 => Ok(1),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The visible device in this slot of the machine.
    pub(crate) fn device_in_slot(&self, slot: u64) -> Option<Device> {
        let ordinal = self.devices.iter().position(|it| it.slot as u64 == slot)?;
        Some(Device(ordinal as i32))
    }

    /// `cuDeviceComputeCapability`: major and minor.
    pub fn device_capability(&self, device: Device) -> Result<(i32, i32)> {
        let get = |attribute| self.device_attribute(device, attribute);
        Ok((
            get(COMPUTE_CAPABILITY_MAJOR)?,
            get(COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// `cuDeviceGetPCIBusId`.
    pub fn device_pci_bus_id(&self, device: Device) -> Result<String> {
        let [domain, bus, slot] = self.device(device)?.pci_address();
        Ok(format!("{domain:04X}:{bus:02X}:{slot:02X}.0"))
    }

    /// `cuDeviceGetByPCIBusId`.
    pub fn device_by_pci_bus_id(&self, id: &str) -> Result<Device> {
        let wanted = parse_pci_bus_id(id).ok_or(Status::INVALID_VALUE)?;
        let mut all = (0..self.device_count()?).map(Device);
        let found = all.find(|it| {
            self.device(*it)
                .is_ok_and(|it| it.pci_address().ends_with(&wanted))
        });
        found.ok_or(Status::INVALID_DEVICE)
    }
}

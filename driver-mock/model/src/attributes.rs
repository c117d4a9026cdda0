//! `CUdevice_attribute` values.

use super::device::DeviceSpec;

pub(super) const MAX_THREADS_PER_BLOCK: u32 = 1;
pub(super) const MAX_BLOCK_DIM_X: u32 = 2;
pub(super) const MAX_GRID_DIM_X: u32 = 5;
pub(super) const MAX_SHARED_MEMORY_PER_BLOCK: u32 = 8;
pub(super) const MULTIPROCESSOR_COUNT: u32 = 16;
pub(super) const PCI_BUS_ID: u32 = 33;
pub(super) const PCI_DEVICE_ID: u32 = 34;
pub(super) const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
pub(super) const PCI_DOMAIN_ID: u32 = 50;
pub(super) const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub(super) const COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub(super) const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;

/// An H100's attributes, from number 1 on, ten to a row. Measured, but for its place on the bus.
#[rustfmt::skip]
const H100: [i32; 147] = [
    1024, 1024, 1024, 64, 2147483647, 65535, 65535, 49152, 65536, 32,
    2147483647, 65536, 1980000, 512, 1, 132, 0, 0, 1, 0,
    131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512,
    1, 1, 0, 0, 0, 2619000, 5120, 52428800, 2048, 3,
    1, 32768, 2048, 1, 32768, 32768, 8192, 8192, 32768, 0,
    32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384, 16384,
    32768, 2048, 32768, 32768, 2048, 32768, 32768, 2046, 268435456, 131072,
    65000, 2097120, 32768, 32768, 9, 0, 32768, 1, 1, 1,
    233472, 65536, 1, 0, 0, 0, 2, 0, 1, 1,
    1, 0, 0, 0, 1, 1, 232448, 0, 1, 0,
    0, 1, 1, 0, 0, 32, 1, 32768000, 134217728, 1,
    1024, 1, 1, 1, 1, 1, 1, 100, 9, 1,
    1, 1, 1, 1, 1, 4, 1, 1, 1, 0,
    -1, 0, 0, 0, 0, 0, 0, 0, 590352606, 381751518,
    1, 1, 0, 1, 1, 0, 0,
];

impl DeviceSpec {
    /// The value of a `CUdevice_attribute`, or none if there is no such attribute.
    pub(super) fn attribute(&self, attribute: u32) -> Option<i32> {
        let changed = self.changed.iter().rfind(|(key, _)| *key == attribute);
        let usual = || H100.get((attribute as usize).checked_sub(1)?).copied();
        changed.map(|(_, value)| *value).or_else(usual)
    }

    /// Sets any `CUdevice_attribute`, by its number.
    fn with_attribute(mut self, attribute: u32, value: i32) -> Self {
        self.changed.push((attribute, value));
        self
    }

    /// Sets the number of multiprocessors.
    pub fn with_multiprocessors(self, count: i32) -> Self {
        self.with_attribute(MULTIPROCESSOR_COUNT, count)
    }

    /// Sets the most threads in a block and on a multiprocessor.
    pub fn with_max_threads(self, per_block: i32, per_multiprocessor: i32) -> Self {
        self.with_attribute(MAX_THREADS_PER_BLOCK, per_block)
            .with_attribute(MAX_THREADS_PER_MULTIPROCESSOR, per_multiprocessor)
    }

    /// Sets the bytes of shared memory that a block gets without asking for more.
    pub fn with_shared_memory(self, per_block: i32) -> Self {
        self.with_attribute(MAX_SHARED_MEMORY_PER_BLOCK, per_block)
    }

    /// Sets the compute capability.
    pub fn with_compute_capability(self, major: i32, minor: i32) -> Self {
        self.with_attribute(COMPUTE_CAPABILITY_MAJOR, major)
            .with_attribute(COMPUTE_CAPABILITY_MINOR, minor)
    }
}

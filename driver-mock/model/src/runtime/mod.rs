//! The runtime API: the driver's, with contexts that it retains and binds for itself.
//!
//! The recordings in tests/conform and tests/dropin/programs hold the measurements behind its rules.

mod device;
mod errors;
mod launch;
mod memory;
mod registry;
mod setup;
mod transfer;

use std::collections::BTreeSet;

pub use errors::{UNRECOGNIZED_ERROR, error_name, error_text};
pub use launch::Configuration;
pub use memory::PointerAttributes;
pub use registry::Lazy;
pub use setup::Setup;
pub use transfer::SymbolCopy;

use crate::{Device, Event, Result, Status, require};

/// A major release of libcudart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// CUDA 12.
    V12,
    /// CUDA 13.
    V13,
}

impl Release {
    /// `cudaRuntimeGetVersion`.
    pub fn version(self) -> u32 {
        match self {
            Self::V12 => 12_090,
            Self::V13 => 13_000,
        }
    }
}

/// For `cudaEventCreateWithFlags`. Measured: unknown flags are refused before the driver sees them.
pub fn check_event_flags(flags: u32) -> Result<()> {
    require(flags & !Event::ALL_FLAGS == 0, Status::INVALID_VALUE)
}

/// What the runtime keeps for the process.
#[derive(Default)]
pub(crate) struct State {
    /// Why it could not start.
    start_error: Option<Status>,
    /// The devices whose primary context it has retained, once each.
    retained: BTreeSet<Device>,
    registry: registry::Registry,
}

/// What the runtime keeps for a thread.
#[derive(Default)]
pub(crate) struct ThreadState {
    /// The device that it falls back on while the thread has no context.
    device: Device,
    last_error: Option<Status>,
    /// What stood between `<<<` and `>>>`. An argument may launch a kernel too, so they nest.
    configurations: Vec<Configuration>,
}

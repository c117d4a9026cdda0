//! The runtime API: the driver's, with contexts that it retains and binds for itself.
//!
//! tests/dropin/programs/rules-*.txt hold the measurements behind the rules here.

// A body has as many arguments as its C function.
#![allow(clippy::too_many_arguments)]

pub mod device;
pub mod errors;
pub mod kernel;
pub mod memory;
pub mod properties;
pub mod registry;

use super::Result;
use super::call::Call;
use super::driver::entry;
use super::pointers::{In, Out};
use crate::Needs;

/// Sets up what the call's row says that it needs.
pub fn prepare(call: &Call) -> Result {
    match call.symbol.needs {
        Needs::Nothing => Ok(()),
        Needs::Init => call.model(|model, _| entry::start(model, 0)),
        Needs::Context => call.model(|model, thread| {
            entry::start(model, 0)?;
            device::bind(model, thread)
        }),
    }
}

pub fn version_12(_: &Call, out: Out<i32>) -> Result {
    out.set(12_090)
}

pub fn version_13(_: &Call, out: Out<i32>) -> Result {
    out.set(13_000)
}

pub fn entry_point(
    call: &Call,
    name: In<u8>,
    out: Out<usize>,
    version: u32,
    flags: u64,
    detail: Out<u32>,
) -> Result {
    let flags = match flags {
        0 if call.symbol.per_thread => entry::PER_THREAD_FORMS,
        flags => flags,
    };
    entry::address(call, name, out, version, flags, detail)
}

pub fn entry_point_12(
    call: &Call,
    name: In<u8>,
    out: Out<usize>,
    flags: u64,
    detail: Out<u32>,
) -> Result {
    entry_point(call, name, out, 12_090, flags, detail)
}

pub fn entry_point_13(
    call: &Call,
    name: In<u8>,
    out: Out<usize>,
    flags: u64,
    detail: Out<u32>,
) -> Result {
    entry_point(call, name, out, 13_000, flags, detail)
}

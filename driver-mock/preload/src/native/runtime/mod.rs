//! The runtime API's bodies, where they are not the driver's.

// A body has as many arguments as its C function.
#![allow(clippy::too_many_arguments)]

pub mod device;
pub mod errors;
pub mod kernel;
pub mod memory;
pub mod node;
pub mod properties;
pub mod registry;
pub mod stream;
pub mod transfer;
pub mod volume;

use model::Stream;
use model::runtime::Release;

use super::call::Call;
use super::driver::entry;
use super::pointers::{In, Out};
use super::{Result, valid};

fn bind(call: &Call) -> Result {
    call.model(|m, t| m.runtime_bind(t))
}

fn bind_for(call: &Call, stream: Stream) -> Result {
    call.model(|m, t| m.runtime_bind_for(t, stream))
}

/// Some calls refuse a null result before they bind a context.
fn bind_to_fill<T>(call: &Call, out: &Out<T>) -> Result {
    valid(!out.is_null())?;
    bind(call)
}

fn release(call: &Call) -> Release {
    call.symbol.release.unwrap_or(Release::V13)
}

pub fn driver_version(call: &Call, out: Out<i32>) -> Result {
    out.set(call.model(|m, _| m.runtime_driver_version()))
}

pub fn version(call: &Call, out: Out<u32>) -> Result {
    out.set(release(call).version())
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

pub fn entry_point_of_release(
    call: &Call,
    name: In<u8>,
    out: Out<usize>,
    flags: u64,
    detail: Out<u32>,
) -> Result {
    entry_point(call, name, out, release(call).version(), flags, detail)
}

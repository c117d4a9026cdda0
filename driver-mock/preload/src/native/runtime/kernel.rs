//! The runtime's launches, and what it says of a kernel.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use super::errors;
use super::registry::resolve;
use crate::native::Result;
use crate::native::call::Call;
use crate::native::driver::launch::{self, Arguments, Configuration, Dimensions};
use crate::native::pointers::{In, Out};
use model::{Function, Status, Stream};

thread_local! {
    /// What stood between `<<<` and `>>>`. An argument may launch a kernel too, so they nest.
    static PENDING: RefCell<ManuallyDrop<Vec<Configuration>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// `cudaLaunchConfig_t` up to its attributes, which are not read.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WideConfiguration {
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
}

/// The fields that `cudaFuncAttributes` has in every release.
#[repr(C)]
pub struct Attributes {
    sizes: [i64; 3],
    rest: [i32; 7],
}

pub fn get(call: &Call, out: Out<Function>, host: Function) -> Result {
    out.fill(|| call.model(|m, _| resolve(call, m, host)))
}

pub fn attributes(call: &Call, out: Out<Attributes>, function: Function) -> Result {
    call.model(|m, _| {
        let function = resolve(call, m, function)?;
        m.kernel(function)?;
        let get = |attribute| m.function_attribute(function, attribute).unwrap_or(0);
        out.set(Attributes {
            sizes: [1, 2, 3].map(get).map(i64::from),
            rest: [0, 4, 5, 6, 7, 8, 9].map(get),
        })
    })
}

fn configuration(
    grid: Dimensions,
    block: Dimensions,
    shared: u64,
    stream: Stream,
) -> Configuration {
    Configuration {
        grid,
        block,
        shared_bytes: shared.try_into().unwrap_or(u32::MAX),
        stream,
    }
}

pub fn push_configuration(
    _: &Call,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    PENDING
        .with_borrow_mut(|pending| pending.push(configuration(grid, block, shared_bytes, stream)));
    Ok(())
}

pub fn pop_configuration(
    _: &Call,
    grid: Out<Dimensions>,
    block: Out<Dimensions>,
    shared_bytes: Out<u64>,
    stream: Out<Stream>,
) -> Result {
    let how = PENDING.with_borrow_mut(|pending| {
        let top = pending.pop();
        // Nothing frees it when the thread ends.
        pending.shrink_to_fit();
        top.ok_or(errors::MISSING_CONFIGURATION)
    })?;
    grid.set(how.grid)?;
    block.set(how.block)?;
    shared_bytes.set(how.shared_bytes.into())?;
    stream.set(how.stream)
}

pub fn launch(
    call: &Call,
    function: Function,
    grid: Dimensions,
    block: Dimensions,
    each: In<In<u8>>,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    let how = configuration(grid, block, shared_bytes, stream);
    let extra = In::NULL;
    launch::run(call, function, how, Arguments { each, extra })
}

pub fn launch_configured(
    call: &Call,
    how: In<WideConfiguration>,
    function: Function,
    each: In<In<u8>>,
) -> Result {
    let how = how.get()?;
    launch(
        call,
        function,
        how.grid,
        how.block,
        each,
        how.shared_bytes,
        how.stream,
    )
}

/// Measured: release 12 has an error of its own for a grid or block that does not fit.
fn as_in_release_12(launched: Result) -> Result {
    match launched {
        Err(Status::INVALID_VALUE) => Err(errors::INVALID_CONFIGURATION),
        other => other,
    }
}

pub fn launch_12(
    call: &Call,
    function: Function,
    grid: Dimensions,
    block: Dimensions,
    each: In<In<u8>>,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    as_in_release_12(launch(
        call,
        function,
        grid,
        block,
        each,
        shared_bytes,
        stream,
    ))
}

pub fn launch_configured_12(
    call: &Call,
    how: In<WideConfiguration>,
    function: Function,
    each: In<In<u8>>,
) -> Result {
    as_in_release_12(launch_configured(call, how, function, each))
}

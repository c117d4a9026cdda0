//! The runtime's launches, and what it says of a kernel.

use model::{Function, Stream, runtime};

use super::{bind_to_fill, release};
use crate::native::Result;
use crate::native::argument::Dimensions;
use crate::native::call::Call;
use crate::native::driver::launch::{self, Arguments, Configuration};
use crate::native::pointers::{In, Out};

/// `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WideConfiguration {
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
    attributes: launch::Attributes,
}

/// The fields of `cudaFuncAttributes` that releases 12 and 13 fill.
#[repr(C, packed(4))]
pub struct Attributes {
    sizes: [i64; 3],
    rest: [i32; 13],
}

pub fn get(call: &Call, out: Out<Function>, host: Function) -> Result {
    out.fill(|| call.model(|m, _| m.runtime_kernel(host)))
}

/// With nowhere to put it, nothing is looked up.
pub fn function(call: &Call, out: Out<Function>, host: Function) -> Result {
    match out.is_null() {
        true => call.model(|m, _| m.runtime_kernel(host)).map(drop),
        false => out.set(call.model(|m, t| m.runtime_function_by_symbol(t, release(call), host))?),
    }
}

pub fn set_attribute(call: &Call, function: Function, attribute: u32, value: i32) -> Result {
    call.model(|m, t| m.runtime_set_attribute(t, release(call), function, (attribute, value)))
}

pub fn set_cache_preference(call: &Call, function: Function, preference: u32) -> Result {
    call.model(|m, t| m.runtime_set_cache_preference(t, release(call), function, preference))
}

pub fn attributes(call: &Call, out: Out<Attributes>, function: Function) -> Result {
    bind_to_fill(call, &out)?;
    call.model(|m, t| {
        let function = call.function(m, t, function)?;
        m.kernel(function)?;
        let device = m.function_device(t, function);
        let get = |attribute| {
            m.function_attribute(function, device, attribute)
                .unwrap_or(0)
        };
        out.set(Attributes {
            sizes: [1, 2, 3].map(get).map(i64::from),
            rest: [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14].map(get),
        })
    })
}

pub fn push_configuration(
    call: &Call,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    let (grid, block) = (grid.sizes, block.sizes);
    let how = runtime::Configuration {
        grid,
        block,
        shared_bytes,
        stream,
    };
    call.model(|m, t| m.push_configuration(t, how));
    Ok(())
}

pub fn pop_configuration(
    call: &Call,
    grid: Out<[u32; 3]>,
    block: Out<[u32; 3]>,
    shared_bytes: Out<u64>,
    stream: Out<Stream>,
) -> Result {
    let how = call.model(|m, t| m.pop_configuration(t))?;
    grid.set(how.grid)?;
    block.set(how.block)?;
    shared_bytes.set(how.shared_bytes)?;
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
    let attributes = launch::Attributes::NONE;
    run(
        call,
        WideConfiguration {
            grid,
            block,
            shared_bytes,
            stream,
            attributes,
        },
        function,
        each,
    )
}

fn run(call: &Call, how: WideConfiguration, function: Function, each: In<In<u8>>) -> Result {
    let how = Configuration {
        grid: how.grid,
        block: how.block,
        shared_bytes: how.shared_bytes.try_into().unwrap_or(u32::MAX),
        stream: how.stream,
        attributes: how.attributes,
    };
    let extra = In::NULL;
    launch::run(call, function, how, Arguments { each, extra })
}

pub fn launch_configured(
    call: &Call,
    how: In<WideConfiguration>,
    function: Function,
    each: In<In<u8>>,
) -> Result {
    run(call, how.get()?, function, each)
}

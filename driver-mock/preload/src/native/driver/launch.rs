//! Launches, and how many blocks would fit.

use std::ops::Range;

use model::{Function, Launch, Status, Stream};

use crate::native::argument::Dimensions;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Configuration {
    pub grid: Dimensions,
    pub block: Dimensions,
    pub shared_bytes: u32,
    pub stream: Stream,
    pub attributes: Attributes,
}

/// An array of `CUlaunchAttribute`, which the runtime's has the layout of too.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attributes(In<Attribute>, u32);

#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

const COOPERATIVE_CALLS: [&str; 2] = ["cuLaunchCooperative", "cudaLaunchCooperative"];
const COOPERATIVE: u32 = 2;
const CLUSTER_SIZE: u32 = 4;

impl Attributes {
    pub const NONE: Self = Self(In::NULL, 0);

    /// The start of an attribute's value.
    fn get(self, id: u32) -> Option<[u32; 3]> {
        let mut all = (0..self.1 as usize).map_while(|index| self.0.at(index).ok());
        all.find(|it| it.id == id)?.value.first_chunk().copied()
    }
}

/// A kernel's arguments: a pointer to each, or a list of options that holds them packed.
pub struct Arguments {
    pub each: In<In<u8>>,
    pub extra: In<In<u8>>,
}

impl Arguments {
    /// The arguments in one buffer, given where each lies in it.
    pub fn packed(&self, layout: &[Range<usize>]) -> Result<Vec<u8>> {
        const END: usize = 0;
        const BUFFER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        let mut packed = vec![0; layout.last().map_or(0, |last| last.end)];
        if self.extra.is_null() {
            for (index, place) in layout.iter().enumerate() {
                packed[place.clone()].copy_from_slice(self.each.at(index)?.bytes(place.len())?);
            }
            return Ok(packed);
        }
        let (mut buffer, mut size) = (In::NULL, 0);
        for index in (0..).step_by(2) {
            let value = || self.extra.at(index + 1);
            match self.extra.at(index)?.address() {
                END => break,
                BUFFER => buffer = value()?,
                BUFFER_SIZE => size = value()?.cast::<usize>().get()?.min(packed.len()),
                _ => return Err(Status::INVALID_VALUE),
            }
        }
        if size > 0 {
            packed[..size].copy_from_slice(buffer.bytes(size)?);
        }
        Ok(packed)
    }
}

/// Every launch passes through here.
pub fn run(call: &Call, function: Function, how: Configuration, arguments: Arguments) -> Result {
    valid(arguments.each.is_null() || arguments.extra.is_null())?;
    call.queue(how.stream, |m, t, stream| {
        let function = call.function(m, t, function)?;
        // A bad function is the launch's to refuse.
        let signature = m.signature_of(function);
        let launch = Launch {
            function,
            grid: how.grid.sizes,
            block: how.block.sizes,
            cluster: how.attributes.get(CLUSTER_SIZE),
            shared_bytes: how.shared_bytes,
            is_cooperative: COOPERATIVE_CALLS
                .iter()
                .any(|it| call.symbol.name.starts_with(it))
                || how.attributes.get(COOPERATIVE).is_some_and(|it| it[0] != 0),
            parameters: arguments.packed(signature.map_or(&[], |it| &it.parameters))?,
        };
        match call.symbol.release {
            Some(release) => m.runtime_launch(t, release, stream, launch),
            None => m.launch(t, stream, launch),
        }
    })
}

pub fn kernel(
    call: &Call,
    function: Function,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Stream,
    each: In<In<u8>>,
    extra: In<In<u8>>,
) -> Result {
    let how = Configuration {
        grid: Dimensions {
            sizes: [grid_x, grid_y, grid_z],
        },
        block: Dimensions {
            sizes: [block_x, block_y, block_z],
        },
        shared_bytes,
        stream,
        attributes: Attributes::NONE,
    };
    run(call, function, how, Arguments { each, extra })
}

#[rustfmt::skip]
pub fn cooperative(
    call: &Call, function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32,
    shared_bytes: u32, stream: Stream, each: In<In<u8>>,
) -> Result {
    kernel(call, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, each, In::NULL)
}

pub fn configured(
    call: &Call,
    how: In<Configuration>,
    function: Function,
    each: In<In<u8>>,
    extra: In<In<u8>>,
) -> Result {
    run(call, function, how.get()?, Arguments { each, extra })
}

pub fn active_blocks(
    call: &Call,
    out: Out<u32>,
    function: Function,
    threads: i32,
    shared_bytes: u64,
) -> Result {
    active_blocks_with_flags(call, out, function, threads, shared_bytes, 0)
}

pub fn active_blocks_with_flags(
    call: &Call,
    out: Out<u32>,
    function: Function,
    threads: i32,
    shared_bytes: u64,
    flags: u32,
) -> Result {
    call.model(|m, t| {
        let function = call.function(m, t, function)?;
        out.set(m.active_blocks(t, function, threads, shared_bytes, flags)?)
    })
}

pub fn best_block(
    call: &Call,
    grid: Out<u32>,
    block: Out<i32>,
    function: Function,
    shared_bytes_for: Option<extern "C" fn(i32) -> u64>,
    shared_bytes: u64,
    most_threads: i32,
) -> Result {
    let threads = call.model(|m, t| m.best_block_size(t, function, most_threads))?;
    // The program's function runs outside the lock.
    let shared_bytes = shared_bytes_for.map_or(shared_bytes, |bytes_for| bytes_for(threads));
    grid.set(call.model(|m, t| m.blocks_to_fill_device(t, function, threads, shared_bytes))?)?;
    block.set(threads)
}

//! Stream memory operations.

use model::{MemOp, Status, Stream};

use crate::native::call::Call;
use crate::native::pointers::In;
use crate::native::{Result, valid};

/// `CUstreamBatchMemOpParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    rest: [u64; 2],
}

pub fn decode_batch(all: In<Operation>, count: u32, flags: u32) -> Result<Vec<MemOp>> {
    valid(flags == 0 && count as usize <= MemOp::MAX_BATCH)?;
    let decoded = all.decode_all(
        count as usize,
        |Operation {
             kind,
             address,
             value,
             flags,
             ..
         }| match kind {
            1 => MemOp::wait(4, address, value, flags).map(Some),
            2 => MemOp::write(4, address, value, flags).map(Some),
            4 => MemOp::wait(8, address, value, flags).map(Some),
            5 => MemOp::write(8, address, value, flags).map(Some),
            // A flush of remote writes.
            3 => Err(Status::NOT_SUPPORTED),
            // A barrier, as each operation here is already.
            6 => Ok(None),
            _ => Err(Status::INVALID_VALUE),
        },
    )?;
    Ok(decoded.into_iter().flatten().collect())
}

fn run(call: &Call, stream: Stream, all: &[MemOp]) -> Result {
    call.queue(stream, |m, t, s| m.stream_mem_ops(t, s, all))
}

pub fn batch(call: &Call, stream: Stream, count: u32, all: In<Operation>, flags: u32) -> Result {
    run(call, stream, &decode_batch(all, count, flags)?)
}

pub fn write<const SIZE: u64>(
    call: &Call,
    stream: Stream,
    address: u64,
    value: u64,
    flags: u32,
) -> Result {
    run(call, stream, &[MemOp::write(SIZE, address, value, flags)?])
}

pub fn wait<const SIZE: u64>(
    call: &Call,
    stream: Stream,
    address: u64,
    value: u64,
    flags: u32,
) -> Result {
    run(call, stream, &[MemOp::wait(SIZE, address, value, flags)?])
}

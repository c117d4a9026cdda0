//! Lets a program tell the checker what the driver cannot see. docs/races.md has the C side.

use model::{Model, Result, Status, Stream, ThreadId};

use super::call::outside_cuda;
use super::machine::guard;

const KERNEL_READS: u32 = 1;
const KERNEL_WRITES: u32 = 2;
const POOL_REUSES: u32 = 3;
const HOST_READS: u32 = 4;
const HOST_WRITES: u32 = 5;

fn tell(
    model: &mut Model,
    thread: ThreadId,
    what: u32,
    address: u64,
    bytes: u64,
    stream: Stream,
) -> Result<()> {
    match what {
        KERNEL_READS => model.declare_kernel_read(thread, address, bytes),
        KERNEL_WRITES => model.declare_kernel_write(thread, address, bytes),
        POOL_REUSES => return model.declare_reuse(thread, address, bytes, stream),
        HOST_READS => model.declare_host_read(address, bytes),
        HOST_WRITES => model.declare_host_write(address, bytes),
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

pub fn declare(what: u32, address: u64, bytes: u64, stream: Stream) -> u32 {
    let result = guard(|| {
        outside_cuda("ctxcheck_declare", |model, thread| {
            tell(model, thread, what, address, bytes, stream)
        })
    });
    result.flatten().err().unwrap_or(Status::SUCCESS).0
}

//! Lets a program tell the checker what the driver cannot see. docs/races.md has the C side.

use super::process::{self, MACHINE};
use super::reporter::Visit;
use model::{Model, Result, Status, Stream, ThreadId};

const KERNEL_READS: u32 = 1;
const KERNEL_WRITES: u32 = 2;
const POOL_REUSES: u32 = 3;
const HOST_READS: u32 = 4;
const HOST_WRITES: u32 = 5;

fn declare(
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
        // It is in stream order, and the checker has already seen the work that comes after it.
        HOST_READS | HOST_WRITES if process::in_host_function() => {}
        HOST_READS => model.declare_host_read(address, bytes),
        HOST_WRITES => model.declare_host_write(address, bytes),
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

pub fn ctxcheck_declare(what: u32, address: u64, bytes: u64, stream: Stream) -> u32 {
    let result = std::panic::catch_unwind(|| {
        process::watch_thread();
        let visit = Visit::new("ctxcheck_declare", 0);
        let result = MACHINE.call(|model, thread| {
            visit.act(model, |model| {
                declare(model, thread, what, address, bytes, stream)
            })
        });
        visit.end();
        result
    });
    result
        .unwrap_or(Err(Status::UNKNOWN))
        .err()
        .unwrap_or(Status::SUCCESS)
        .0
}

//! What runs inside a process that has loaded the libraries.
//!
//! To answer another call, write its body under `driver/` or `runtime/` and name it in the call's
//! row under `symbols/`. A body takes the `Call`, then the C arguments in order.

mod argument;
mod call;
pub mod compilers;
pub mod cupti;
mod declare;
mod device_pages;
mod driver;
mod environment;
pub mod export;
mod hooks;
mod host_access;
mod injector;
pub mod libc_calls;
mod machine;
mod mapping;
mod memory;
mod messages;
mod nvml;
mod observer;
pub mod operator;
mod pointers;
pub mod preemption;
mod process;
mod protection;
mod python;
mod recorder;
mod reporter;
mod runtime;
mod segv;
mod settings;
mod shared_memory;
mod shim;
mod single_step;
mod spin_lock;
mod stacks;
mod system;

type Result<T = ()> = model::Result<T>;

/// Fails with invalid-value unless `holds`.
fn valid(holds: bool) -> Result {
    holds.then_some(()).ok_or(model::Status::INVALID_VALUE)
}

//! Running a subject in this process, on real threads.

mod affinity;
mod backend;
mod capture;
mod executor;
mod leftover_threads;
mod objects;
mod plan_memory;
mod recorder;
mod routing;
mod runner;
mod scheduler;
mod spawn;
mod thread_pool;
mod unwind;

pub(crate) use executor::Start;
pub(crate) use runner::{BYPASSES_DRIVER, InProcess};
pub(crate) use unwind::panic_message;

//! Finds wrong-device, wrong-stream and leaked-context bugs in CUDA host code, without a GPU.

pub mod ambient;
pub mod driver;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod conform;
#[cfg(feature = "harness")]
pub mod contract;
#[cfg(feature = "harness")]
pub mod dropin;
#[cfg(feature = "harness")]
pub mod finding;
#[cfg(feature = "harness")]
pub mod program;
#[cfg(feature = "harness")]
pub mod report;
#[cfg(feature = "harness")]
mod run;
#[cfg(feature = "harness")]
mod search;
#[cfg(feature = "harness")]
pub mod subject;
mod sync;

#[cfg(feature = "bench-baseline")]
#[doc(hidden)]
pub use run::baseline;
#[cfg(feature = "harness")]
pub use run::{Backend, Error};
#[cfg(feature = "harness")]
pub use search::{Check, ProgramTree, Programs};

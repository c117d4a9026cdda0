//! Finds wrong-device, wrong-stream and leaked-context bugs in CUDA host code, without a GPU.

pub mod ambient;
pub mod driver;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "harness")]
pub mod dropin;
#[cfg(feature = "harness")]
pub mod finding;
#[cfg(feature = "harness")]
pub mod program;
#[cfg(feature = "harness")]
pub mod report;

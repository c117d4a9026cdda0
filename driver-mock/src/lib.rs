//! A model of the CUDA driver, with as many devices as wanted and no GPU.
//!
//! This crate is a part of `ctxcheck`, which names its exact version. **Its API is no promise**, and
//! may change in any release.
//!
//! [`Model`] holds the rules. It is a plain value that never blocks. [`Machine`] shares one among
//! threads, runs its host functions and does its waiting.
//!
//! ```
//! use driver_mock::{Config, Device, Machine, Status};
//!
//! let machine = Machine::new(Config::with_devices(2));
//! machine.call(|model, thread| {
//!     model.init(0)?;
//!     assert_eq!(model.stream_create(thread, 0, 0), Err(Status::INVALID_CONTEXT));
//!     let context = model.primary_retain(Device(1))?;
//!     model.context_push(thread, context)?;
//!     assert_eq!(model.context_device(thread), Ok(Device(1)));
//!     Ok::<(), Status>(())
//! })?;
//! # Ok::<(), Status>(())
//! ```
//!
//! Copies and fills move real bytes. Kernels are ordered and checked, but not executed.

#[cfg(feature = "dropin")]
pub mod abi;
pub mod check;
mod machine;
mod model;

pub use machine::Machine;
pub use model::*;

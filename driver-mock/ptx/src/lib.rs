//! Finds the PTX in an image, parses it, works out what a kernel may touch, and executes it. It
//! knows nothing of the model.

#![deny(unsafe_code)]

mod byte_set;
mod compile;
pub mod cubin;
mod device;
mod execute;
pub mod fatbin;
mod fault;
mod float;
mod flow;
pub mod image;
mod instructions;
mod kernel;
mod link;
mod module;
mod parse;
mod syntax;

pub use byte_set::ByteSet;
pub use device::{Device, Region};
pub use execute::{Access, AccessKind, Execution, Launch, Progress};
pub use fault::{BadAccess, Fault, FaultKind, Location};
pub use kernel::{Kernel, Pointer, VariableUse};
pub use module::{Error, Module, Variable};
pub use syntax::Space;

#[cfg(test)]
mod tests;

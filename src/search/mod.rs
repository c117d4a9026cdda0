//! Generating programs, running them, and shrinking those that fail.

mod campaign;
mod cases;
mod check;
mod enumerate;
mod findings;
mod generate;
mod generator;
mod reduce;
mod replay;
mod routing;
mod schedules;
mod shrink;
mod signature;
mod store;
mod strategy;
#[cfg(test)]
mod tests;
mod variations;

pub use check::Check;
#[cfg(feature = "cli")]
pub(crate) use replay::replay_files;
pub use strategy::{ProgramTree, Programs};

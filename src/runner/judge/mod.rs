//! Walks through a program, and compares what the driver and the subject show with the contract.

mod adopt;
mod advance;
mod compare;
mod dropped;
mod handles;
mod history;
mod observe;
mod operation;
mod orders;
mod overlap;
mod qualify;
mod routing;
mod state;

pub(crate) use operation::EndOperation;
pub(super) use state::{Judge, Order};

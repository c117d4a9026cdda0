//! Checks what the model does for races and misused lifetimes.
//!
//! The model tells the checker what is ordered after what, so CUDA's rules are not repeated here.
//! [`Model::take_violations`](crate::Model::take_violations) gives the results.

mod access;
mod checker;
mod clock;
mod downloads;
mod flags;
mod gaps;
mod history;
mod layout;
mod ledger;
mod order;
mod races;
mod shadow;
mod summary;
mod violation;
mod watch;

pub(crate) use access::MemoryAccess;
pub(crate) use checker::{Checker, Queued, Source};
pub(crate) use downloads::{Download, LARGEST_FLAG};
pub(crate) use layout::Dimension;
pub use ledger::{LifetimeEvent, ObjectInContext};
pub(crate) use races::Executed;
pub use violation::{
    Access, Action, CallSite, Frame, HistoryEntry, KernelSite, Misuse, MisuseKind, Name, Object,
    ObjectKind, Operand, Operator, Race, Violation,
};

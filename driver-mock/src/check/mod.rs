//! Checks what the model does for races and misused lifetimes.
//!
//! The model tells the checker what is ordered after what, so CUDA's rules are not repeated here.
//! [`Model::take_violations`](crate::Model::take_violations) gives the results.

#![forbid(unsafe_code)]

mod checker;
mod codec;
mod history;
mod ledger;
mod order;
pub mod ptx;
mod shadow;
mod touch;
mod violation;
mod watch;

pub(crate) use checker::{Checker, Queued, Source};
pub(crate) use touch::Touch;
pub use violation::{
    Access, Action, Call, Frame, Misuse, MisuseKind, Moment, Name, Object, Race, Violation, What,
};

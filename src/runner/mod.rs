//! Running one program against a subject and the contract.
//!
//! The judge says what to do next, and compares what was seen with the contract. A [`Runner`] does
//! it, in this process or in another.

mod abilities;
mod capabilities;
mod coverage;
mod error;
mod in_process;
mod interface;
mod judge;
mod observation;
mod profile;
mod seen;
mod subprocess;
mod timeline;
mod watchdog;

pub(crate) use coverage::{Coverage, plural};
pub use error::Error;
pub(crate) use in_process::{BYPASSES_DRIVER, InProcess, Start, panic_message};
pub use interface::Backend;
pub(crate) use interface::{Run, Runner, Script};
pub(crate) use judge::EndOperation;
pub(crate) use profile::Profile;
pub(crate) use subprocess::{Settings, Subprocess};

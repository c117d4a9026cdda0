//! Running a subject in another process, with a fresh process for each program.

mod case;
mod request;
mod runner;
mod worker;

pub(crate) use runner::{Settings, Subprocess};

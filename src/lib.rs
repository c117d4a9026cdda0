//! Finds stream races, wrong devices and leaked contexts in CUDA code, without a GPU.
//!
//! CUDA keeps a stack of contexts for each thread, and libraries add a current stream. This crate
//! has a library that gets that state right, and a harness that finds where another does not.
//!
//! # Getting it right
//!
//! [`ambient`] has scopes that put back the context and the streams that they found. It loads the
//! driver at run time, so building needs no CUDA toolkit.
//!
//! ```no_run
//! use ctxcheck::ambient::Ambient;
//! use ctxcheck::driver::Device;
//!
//! let ambient = Ambient::cuda()?;
//! let stream = ambient.make_stream(Device(0), Default::default())?;
//! {
//!     let _scope = ambient.enter(&stream)?;
//!     assert_eq!(ambient.current_stream_handle()?, Some(stream.handle()));
//! }
//! assert_eq!(ambient.current_device()?, None);
//! # Ok::<(), ctxcheck::ambient::Error>(())
//! ```
//!
//! # Checking a library
//!
//! Implement [`Subject`](subject::Subject), and give it to [`Check`] in a `#[test]`. That runs
//! generated programs on a model of the driver, and shrinks each failure to a few steps.
//!
//! ```
//! # #[cfg(feature = "harness")] {
//! use std::sync::Arc;
//!
//! use ctxcheck::driver::{Device, Driver};
//! use ctxcheck::subject::{self, Subject};
//! use ctxcheck::{Check, finding::Kind};
//!
//! struct Library(Arc<dyn Driver>);
//!
//! impl Subject for Library {
//!     fn init(&self, device: Device) -> subject::Result {
//!         self.0.init()?;
//!         // The bug: this also makes the context current, and nothing pops it.
//!         self.0.create_context(device)?;
//!         Ok(())
//!     }
//! }
//!
//! let report = Check::new("my library", |driver| Ok(Library(driver))).cases(20).run()?;
//! // A test would call `report.assert_passed()`.
//! assert!(report.findings.iter().any(|finding| finding.kind == Kind::ContextChanged));
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For a library that calls cudarc or C, use [`Check::direct`]. [`OnMock`] runs the body of an ordinary
//! test on the mock, and finds its races. Other languages are checked by the `ctxcheck` command.
//!
//! # Features
//!
//! Each includes those above it.
//!
//! | Feature | Adds | For |
//! |---|---|---|
//! | none | [`ambient`] and [`driver`], on cudarc, libloading and thiserror alone | Production, with `default-features = false` |
//! | `model` | [`driver::Model`], a machine with any number of devices | Testing code that uses `ambient` |
//! | `harness` | [`Check`] and the other modules | Checking a library from `cargo test` |
//! | `cli` (default) | The `ctxcheck` command | `cargo install` |
//!
//! The model orders and checks work, and moves the bytes of copies and fills. It runs no kernels.

// The docs link to items of every feature.
#![cfg_attr(not(feature = "harness"), allow(rustdoc::broken_intra_doc_links))]

#[cfg(all(feature = "harness", not(unix)))]
compile_error!(
    "ctxcheck's harness and command need a Unix system; use WSL, or turn default features off \
     for `ambient` alone"
);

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
#[doc(hidden)]
pub mod dropin;
#[cfg(feature = "harness")]
pub mod finding;
#[cfg(feature = "harness")]
pub mod program;
#[cfg(feature = "harness")]
pub mod report;
#[cfg(feature = "harness")]
mod runner;
#[cfg(feature = "harness")]
mod search;
#[cfg(feature = "harness")]
pub mod subject;
mod sync;

#[cfg(feature = "harness")]
#[doc(inline)]
pub use dropin::OnMock;
#[cfg(feature = "harness")]
pub use runner::{Backend, Error};
#[cfg(feature = "harness")]
pub use search::{Check, ProgramTree, Programs};

//! A mock CUDA driver, with as many devices as wanted and no GPU: the model, and with the feature
//! `dropin` the libraries that put it behind CUDA's C interfaces.
//!
//! This crate is a part of `ctxcheck`, which names its exact version. **Its API is no promise**, and
//! may change in any release.

pub use model::*;

/// The drop-in libraries, and the records that they leave.
#[cfg(feature = "dropin")]
pub mod abi {
    pub use preload::*;

    /// The file name and bytes of each drop-in library. They belong in one folder.
    ///
    /// Empty except on Linux with glibc, on x86-64 or AArch64.
    pub static LIBRARIES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

    /// Of those bytes. Hashing them at each start would take longer than a short run does.
    pub const LIBRARIES_HASH: u64 = include!(concat!(env!("OUT_DIR"), "/hash.rs"));
}

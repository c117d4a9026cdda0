//! The model behind the C interfaces of libcuda, libcudart and NVML.
//!
//! `driver-mock` builds a shared library from [`export!`]. A process that loads it leaves
//! [`records`] for whoever started that process. No rule of CUDA is here: a body unpacks its
//! arguments and asks the model.

pub mod faults;
#[cfg(native)]
#[doc(hidden)]
pub mod native;
pub mod overlap;
pub mod records;

pub use model::Api;
use model::runtime::{Release, Setup};

/// Names the number of devices that a process sees; one if unset.
pub const DEVICES_VARIABLE: &str = "CTXCHECK_MOCK_DEVICES";

/// If set, every call that a finding could point back at keeps its whole stack.
pub const BACKTRACE_VARIABLE: &str = "CTXCHECK_MOCK_BACKTRACE";

/// If set, the program relies on what its kernels and operators compute.
pub const EXECUTE_VARIABLE: &str = "CTXCHECK_MOCK_EXECUTE";

/// Names the seconds that one kernel may take. If unset, there is no limit.
pub const TIMEOUT_VARIABLE: &str = "CTXCHECK_MOCK_KERNEL_TIMEOUT";

/// Names the folder with the hooks for Python libraries. If unset, they stay out.
pub const HOOKS_VARIABLE: &str = "CTXCHECK_MOCK_HOOKS";

/// If set, polls find work not ready at first.
pub const SLOW_VARIABLE: &str = "CTXCHECK_MOCK_SLOW";

/// If set, the pages of a download are protected until the host has waited for it.
pub const PROTECT_VARIABLE: &str = "CTXCHECK_MOCK_PROTECT";

/// The most devices that the libraries offer.
pub const MAX_DEVICES: usize = 64;

/// Every symbol of NVIDIA's that the libraries export.
pub static SYMBOLS: &[Symbol] = include!(concat!(env!("OUT_DIR"), "/symbols.rs"));

/// An exported function.
#[derive(Debug)]
#[cfg_attr(not(native), allow(dead_code))]
pub struct Symbol {
    /// Its full name, such as `cuMemcpyHtoD_v2_ptds`.
    pub name: &'static str,
    /// The interface that it belongs to.
    pub api: Api,
    /// Whether it does anything but return not-supported.
    pub modelled: bool,
    call: &'static str,
    since: u32,
    per_thread: bool,
    /// Whether a later finding can point back at it.
    is_evidence: bool,
    /// Of the runtime's releases that export it in this form, the newest.
    release: Option<Release>,
}

impl Symbol {
    /// The name by which source code calls it, such as `cuMemcpyHtoD`.
    pub fn call(&self) -> &'static str {
        self.call
    }

    /// Whether refusing it leaves work undone. Only a static runtime asks for the private tables,
    /// and neither a log callback nor NVML changes any work.
    pub fn is_needed(&self) -> bool {
        self.call != "cuGetExportTable" && !self.call.starts_with("cuLogs") && self.api != Api::Nvml
    }

    fn setup(&self) -> Setup {
        let release = self.release.filter(|_| self.modelled);
        release.map_or(Setup::Nothing, |_| Setup::of(self.call))
    }
}

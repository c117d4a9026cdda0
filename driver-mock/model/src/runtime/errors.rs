//! The runtime's last error, and its names for errors. It numbers them as the driver does.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use crate::{Model, Status, ThreadId};

pub const INVALID_CONFIGURATION: Status = Status(9);
pub const INVALID_PITCH: Status = Status(12);
pub const INVALID_SYMBOL: Status = Status(13);
pub const INVALID_DIRECTION: Status = Status(21);
pub const MISSING_CONFIGURATION: Status = Status(52);
pub const INVALID_FUNCTION: Status = Status(98);

/// The names that do not follow from the driver's.
const OWN_NAMES: [(Status, &str); 16] = [
    (Status::OUT_OF_MEMORY, "MemoryAllocation"),
    (Status::NOT_INITIALIZED, "InitializationError"),
    (Status::DEINITIALIZED, "CudartUnloading"),
    (INVALID_CONFIGURATION, "InvalidConfiguration"),
    (INVALID_PITCH, "InvalidPitchValue"),
    (INVALID_SYMBOL, "InvalidSymbol"),
    (INVALID_DIRECTION, "InvalidMemcpyDirection"),
    (Status::DEVICE_UNAVAILABLE, "DevicesUnavailable"),
    (MISSING_CONFIGURATION, "MissingConfiguration"),
    (INVALID_FUNCTION, "InvalidDeviceFunction"),
    (Status::INVALID_IMAGE, "InvalidKernelImage"),
    (Status::INVALID_CONTEXT, "DeviceUninitialized"),
    (Status::NO_BINARY_FOR_GPU, "NoKernelImageForDevice"),
    (Status::INVALID_HANDLE, "InvalidResourceHandle"),
    (Status::NOT_FOUND, "SymbolNotFound"),
    (Status::LAUNCH_FAILED, "LaunchFailure"),
];

impl Model {
    /// Measured: each thread has its own, a success leaves it alone, and not-ready is no error.
    pub(crate) fn set_last_error(&mut self, thread: ThreadId, error: Status) {
        if error != Status::NOT_READY {
            self.thread_mut(thread).runtime.last_error = Some(error);
        }
    }

    /// `cudaPeekAtLastError`. Measured: even this starts the driver. If that fails, the next real
    /// call says so.
    pub fn peek_last_error(&mut self, thread: ThreadId) -> Status {
        let _ = self.init(0);
        self.thread_mut(thread)
            .runtime
            .last_error
            .unwrap_or(Status::SUCCESS)
    }

    /// `cudaGetLastError`.
    pub fn take_last_error(&mut self, thread: ThreadId) -> Status {
        let last = self.peek_last_error(thread);
        self.thread_mut(thread).runtime.last_error = None;
        last
    }
}

fn spell(status: Status) -> Option<String> {
    if status == Status::SUCCESS {
        return Some("cudaSuccess".into());
    }
    if let Some((_, name)) = OWN_NAMES.iter().find(|(own, _)| *own == status) {
        return Some(format!("cudaError{name}"));
    }
    let words = status.short_name()?.split('_');
    let words = words.map(|word| format!("{}{}", &word[..1], word[1..].to_lowercase()));
    Some(format!("cudaError{}", words.collect::<String>()))
}

/// For `cudaGetErrorName`: none for a code that CUDA does not have.
pub fn error_name(status: Status) -> Option<&'static CStr> {
    static NAMES: LazyLock<Vec<Option<CString>>> = LazyLock::new(|| {
        let name = |code| CString::new(spell(Status(code))?).ok();
        (0..=Status::UNKNOWN.0).map(name).collect()
    });
    NAMES.get(status.0 as usize)?.as_deref()
}

/// For `cudaGetErrorString`, likewise.
pub fn error_text(status: Status) -> Option<&'static CStr> {
    status.c_text().or_else(|| error_name(status))
}

/// What those two calls give in place of none.
pub const UNRECOGNIZED_ERROR: &CStr = c"unrecognized error code";

//! The runtime's last error, and its names for errors. It numbers them as the driver does.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use crate::native::call::{Call, Plain};
use crate::native::driver::entry;
use model::Status;

pub const INVALID_CONFIGURATION: Status = Status(9);
pub const INVALID_PITCH: Status = Status(12);
pub const INVALID_SYMBOL: Status = Status(13);
pub const INVALID_DIRECTION: Status = Status(21);
pub const MISSING_CONFIGURATION: Status = Status(52);
pub const INVALID_FUNCTION: Status = Status(98);

const UNKNOWN: &CStr = c"unrecognized error code";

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

thread_local! {
    static LAST: Cell<u32> = const { Cell::new(0) };
}

/// Measured: each thread has its own, a success leaves it alone, and not-ready is no error.
pub fn remember(error: Status) {
    if error != Status::NOT_READY {
        LAST.set(error.0);
    }
}

pub fn take_last(call: &Call) -> Plain<u32> {
    let last = peek_last(call);
    LAST.set(0);
    last
}

/// Measured: even this starts the driver. If that fails, the next real call says so.
pub fn peek_last(call: &Call) -> Plain<u32> {
    let _ = call.model(|model, _| entry::start(model, 0));
    Plain(LAST.get())
}

pub fn spell(status: Status) -> Option<String> {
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

fn name_of(code: u32) -> &'static CStr {
    static NAMES: LazyLock<Vec<Option<CString>>> = LazyLock::new(|| {
        let name = |code| CString::new(spell(Status(code))?).ok();
        (0..=Status::UNKNOWN.0).map(name).collect()
    });
    let name = NAMES.get(code as usize).and_then(Option::as_deref);
    name.unwrap_or(UNKNOWN)
}

pub fn name(_: &Call, code: u32) -> Plain<*const c_char> {
    Plain(name_of(code).as_ptr())
}

pub fn text(_: &Call, code: u32) -> Plain<*const c_char> {
    let words = entry::words(Status(code));
    Plain(words.unwrap_or_else(|| name_of(code)).as_ptr())
}

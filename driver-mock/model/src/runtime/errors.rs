//! The runtime's last error, and its names for errors. It numbers them as the driver does.

use std::ffi::CStr;

use crate::error_texts::runtime_name_and_text;
use crate::{Model, Status, ThreadId};

pub const INVALID_CONFIGURATION: Status = Status(9);
pub const INVALID_PITCH: Status = Status(12);
pub const INVALID_SYMBOL: Status = Status(13);
pub const INVALID_DIRECTION: Status = Status(21);
pub const INCOMPATIBLE_CONTEXT: Status = Status(49);
pub const MISSING_CONFIGURATION: Status = Status(52);
pub const INVALID_FUNCTION: Status = Status(98);

impl Model {
    /// Measured: each thread has its own, a success leaves it alone, and not-ready is no error.
    /// Keeping one starts the driver.
    pub(crate) fn set_last_error(&mut self, thread: ThreadId, error: Status) {
        let _ = self.runtime_start();
        if error != Status::NOT_READY {
            self.thread_mut(thread).runtime.last_error = Some(error);
        }
    }

    /// `cudaPeekAtLastError`. Measured: even this starts the driver, and a failure to do so is never
    /// cleared.
    pub fn peek_last_error(&mut self, thread: ThreadId) -> Status {
        let last = self.thread_mut(thread).runtime.last_error;
        self.runtime_start()
            .err()
            .or(last)
            .unwrap_or(Status::SUCCESS)
    }

    /// `cudaGetLastError`.
    pub fn take_last_error(&mut self, thread: ThreadId) -> Status {
        let last = self.peek_last_error(thread);
        self.thread_mut(thread).runtime.last_error = None;
        last
    }
}

/// For `cudaGetErrorName`: none for a code that the runtime does not have.
pub fn error_name(status: Status) -> Option<&'static CStr> {
    runtime_name_and_text(status)?.0
}

/// For `cudaGetErrorString`, likewise.
pub fn error_text(status: Status) -> Option<&'static CStr> {
    runtime_name_and_text(status).and_then(|(name, text)| name.and(Some(text)))
}

/// What those two calls give in place of none.
pub const UNRECOGNIZED_ERROR: &CStr = c"unrecognized error code";

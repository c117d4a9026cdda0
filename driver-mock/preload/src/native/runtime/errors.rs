//! The runtime's last error, and its names for errors.

use std::ffi::CStr;

use model::Status;
use model::runtime::{UNRECOGNIZED_ERROR, error_name, error_text};

use crate::native::call::{Call, Plain};

pub fn take_last(call: &Call) -> Plain<u32> {
    Plain(call.model(|m, t| m.take_last_error(t)).0)
}

pub fn peek_last(call: &Call) -> Plain<u32> {
    Plain(call.model(|m, t| m.peek_last_error(t)).0)
}

pub fn name(_: &Call, code: u32) -> &'static CStr {
    error_name(Status(code)).unwrap_or(UNRECOGNIZED_ERROR)
}

pub fn text(call: &Call, code: u32) -> &'static CStr {
    let refusal = call.refusal_text(Status(code));
    refusal
        .or(error_text(Status(code)))
        .unwrap_or(UNRECOGNIZED_ERROR)
}

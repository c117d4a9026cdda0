//! Calling code that may panic.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::runner::observation::Outcome;
use crate::subject::{self, Error};

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").into()
}

pub(super) fn outcome(result: std::thread::Result<subject::Result>) -> Outcome {
    match result {
        Ok(Ok(())) => Outcome::Done,
        Ok(Err(Error::Unsupported)) => Outcome::Unsupported,
        Ok(Err(error)) => Outcome::Failed(error.to_string()),
        Err(panic) => Outcome::Panicked(panic_message(&*panic)),
    }
}

pub(super) fn attempt(call: impl FnOnce() -> subject::Result) -> Outcome {
    outcome(catch_unwind(AssertUnwindSafe(call)))
}

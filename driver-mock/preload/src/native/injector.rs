//! Fails the calls that the environment names.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{recorder, settings};
use crate::faults::{self, Fault};
use crate::records::Record;
use model::Status;

/// Each fault, with how often its function has been called.
static FAULTS: LazyLock<Vec<(Fault, AtomicU64)>> = LazyLock::new(|| {
    let text = settings::text(faults::VARIABLE).unwrap_or_default();
    text.split_whitespace()
        .flat_map(str::parse)
        .map(|fault| (fault, AtomicU64::new(0)))
        .collect()
});

/// Counts from zero, as each new process does.
pub fn start() {
    FAULTS.iter().for_each(|(_, calls)| calls.store(0, Relaxed));
}

/// Counts a call, and gives the error that it must return, if any.
pub fn fault_for(call: &str) -> Option<Status> {
    let mut status = None;
    for (fault, calls) in FAULTS.iter().filter(|(fault, _)| fault.call == call) {
        if calls.fetch_add(1, Relaxed) + 1 == fault.nth && status.is_none() {
            recorder::write(&Record::Injected(fault.to_string()));
            status = Some(fault.status);
        }
    }
    status
}

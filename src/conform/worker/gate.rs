//! Host functions that block their streams until they are released.

use crate::sync::lock;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

struct Gate {
    /// A host function passes once this exceeds its ticket.
    releases: u64,
    closed: bool,
    /// Host functions that are queued, and not in a graph.
    expected: u64,
}

static GATE: Mutex<Gate> = Mutex::new(Gate {
    releases: 0,
    closed: false,
    expected: 0,
});
static CHANGED: Condvar = Condvar::new();

fn gate() -> MutexGuard<'static, Gate> {
    lock(&GATE)
}

/// The argument of a host function that waits for the next release.
pub(super) fn ticket() -> u64 {
    gate().releases
}

/// Notes that a host function was queued or captured.
pub(super) fn close(captured: bool) {
    let mut gate = gate();
    gate.closed = true;
    gate.expected += u64::from(!captured);
}

/// Whether any stream may be blocked.
pub(super) fn is_closed() -> bool {
    gate().closed
}

/// Returns once the host functions have passed. They run one at a time, so a later one could
/// otherwise block one of them.
pub(super) fn release() {
    let mut gate = gate();
    gate.closed = false;
    gate.releases += 1;
    CHANGED.notify_all();
    drop(CHANGED.wait_timeout_while(gate, Duration::from_secs(5), |gate| gate.expected > 0));
}

pub(super) extern "C" fn host_function(ticket: u64) {
    let waited = CHANGED.wait_while(gate(), |gate| gate.releases <= ticket);
    let mut gate = waited.unwrap_or_else(PoisonError::into_inner);
    gate.expected = gate.expected.saturating_sub(1);
    CHANGED.notify_all();
}

pub(super) extern "C" fn callback(_stream: u64, _status: u32, ticket: u64) {
    host_function(ticket);
}

//! Fails the calls that the environment names, and those that a thread asks for.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use serde::Serialize;

use super::machine::{BesideModel, MACHINE, guard};
use super::{recorder, settings};
use crate::Symbol;
use crate::faults::{self, Fault};
use crate::records::Record;
use model::{Context, Model, Status, ThreadId};

/// Each fault, with how often its function has been called.
static FAULTS: LazyLock<Vec<(Fault, AtomicU64)>> = LazyLock::new(|| {
    let text = settings::text(faults::VARIABLE).unwrap_or_default();
    text.split_whitespace()
        .flat_map(str::parse)
        .map(|fault| (fault, AtomicU64::new(0)))
        .collect()
});

/// A call that failed because its thread had asked.
#[derive(Clone, Copy, Serialize)]
pub struct Failed {
    call: &'static str,
    /// Whether another context was current than when the thread asked.
    in_another_context: bool,
}

#[derive(Default)]
struct Asked {
    /// Which call from now on fails, or 0.
    nth: u32,
    context: Option<Context>,
    failed: Option<Failed>,
}

static ASKED: BesideModel<BTreeMap<ThreadId, Asked>> = BesideModel::new(BTreeMap::new());
static ANYONE_ASKS: AtomicBool = AtomicBool::new(false);

/// `ctxcheck_mock_fail`.
pub fn fail_call(nth: u32) {
    _ = guard(|| {
        let (model, thread) = (MACHINE.lock(), ThreadId::current());
        ANYONE_ASKS.store(true, Relaxed);
        let mut all = ASKED.get(&model);
        let asked = all.entry(thread).or_default();
        (asked.nth, asked.context) = (nth, model.stack(thread).last().copied());
    });
}

/// Whether a call has a number in its step.
pub fn is_counted(name: &str) -> bool {
    // These are how a library loads the driver and words its errors.
    const NOT_COUNTED: [&str; 8] = [
        "GetProcAddress",
        "GetDriverEntryPoint",
        "GetExportTable",
        "GetError",
        "GetVersion",
        "LastError",
        "nvml",
        "__cuda",
    ];
    !NOT_COUNTED.iter().any(|it| name.contains(it))
}

fn is_asked_for(symbol: &Symbol) -> bool {
    if !Fault::can_strike(symbol) || !is_counted(symbol.name) {
        return false;
    }
    let (model, thread) = (MACHINE.lock(), ThreadId::current());
    let mut all = ASKED.get(&model);
    let Some(asked) = all.get_mut(&thread).filter(|it| it.nth > 0) else {
        return false;
    };
    asked.nth -= 1;
    if asked.nth == 0 {
        asked.failed = Some(Failed {
            call: symbol.call(),
            in_another_context: model.stack(thread).last().copied() != asked.context,
        });
    }
    asked.nth == 0
}

pub fn failed_on(model: &Model, thread: ThreadId) -> Option<Failed> {
    ASKED.get(model).get(&thread)?.failed
}

pub fn forget(model: &Model, thread: ThreadId) {
    ASKED.get(model).remove(&thread);
}

/// Counts from zero, as each new process does.
pub fn start() {
    FAULTS.iter().for_each(|(_, calls)| calls.store(0, Relaxed));
}

/// Counts a call, and gives the error that it must return, if any.
pub fn fault_for(symbol: &Symbol) -> Option<Status> {
    let (call, mut status) = (symbol.call(), None);
    if ANYONE_ASKS.load(Relaxed) && is_asked_for(symbol) {
        status = Some(Status::UNKNOWN);
    }
    for (fault, calls) in FAULTS.iter().filter(|(fault, _)| fault.call == call) {
        if calls.fetch_add(1, Relaxed) + 1 == fault.nth && status.is_none() {
            recorder::write(&Record::Injected(fault.to_string()));
            status = Some(fault.status);
        }
    }
    status
}

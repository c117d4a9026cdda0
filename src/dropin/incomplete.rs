//! The work that a run could not check, as notes with their causes and cures.

use std::collections::BTreeSet;
use std::path::Path;

use driver_mock::abi::records::Records;

use super::children::may_use_cuda;
use super::pytest;
use crate::finding::{Finding, Kind};
use crate::runner::plural;

/// Labels a hook's remark on an operator that it could not run.
pub(super) const UNSUPPORTED: &str = "unsupported";

/// `may_all_fail` says that the user has asked for calls to fail.
pub(super) fn notes(records: &Records, may_all_fail: bool) -> Vec<Finding> {
    let mut notes = Vec::new();
    let mut note = |message: String, help: &str| {
        let mut finding = Finding::new(Kind::Incomplete, message);
        finding.add("mend", help);
        notes.push(finding);
    };
    if records.accesses.unknown > 0 {
        let kernels = plural(records.accesses.unknown, "kernel");
        note(
            format!("the accesses of {kernels} are unknown, so their races are not seen"),
            "include PTX in the build, or declare them; wait for each kernel before the exit",
        );
    }
    let refused = records
        .usage
        .iter()
        .filter(|it| it.refusals > 0 && it.symbol.is_needed());
    let refused: BTreeSet<_> = refused
        .map(|it| (it.symbol.call(), it.symbol.modelled))
        .collect();
    for (call, is_modelled) in refused {
        note(
            match is_modelled {
                true => format!("{call} is not modelled with these arguments, and failed"),
                false => format!("{call} is not modelled, and failed"),
            },
            "test that part on a GPU; docs/calls.md lists what is modelled",
        );
    }
    let skipped = pytest::skipped(records).count() as u64;
    if skipped > 0 {
        note(
            format!(
                "{} skipped, for what the mock lacks",
                plural(skipped, "test")
            ),
            "run them on a GPU; `pytest -rs` gives each reason",
        );
    }
    if pytest::ran(records) && records.calls() > 0 && !records.used_a_context() && !may_all_fail {
        note(
            "no test used a GPU".into(),
            "`pytest -rs` says why tests were skipped; some may need more `devices`",
        );
    }
    for file in &records.static_runtimes {
        note(
            format!("the static CUDA runtime in {file} was refused"),
            "the mock replaces only the shared libcudart 12 and 13\n\
             if it is yours, build with `nvcc -cudart shared`, or set\n\
             NVCC_APPEND_FLAGS='-cudart shared' when CMake configures; if not, test that part on a GPU",
        );
    }
    for (id, name) in &records.unfinished {
        match Path::new(&format!("/proc/{id}/exe")).exists() {
            true => note(
                format!("a process of `{name}` was still running when the command ended"),
                "have the command wait for it",
            ),
            false => note(
                format!("a process of `{name}` was killed or skipped its exit handlers"),
                "let it return from main, so that its leaks and pinned memory are checked",
            ),
        }
    }
    for program in records.lost_children.iter().filter(|it| may_use_cuda(it)) {
        note(
            format!("`{program}` was started without the variables that put it on the mock"),
            "pass LD_PRELOAD, LD_LIBRARY_PATH and CTXCHECK_* on to it",
        );
    }
    if records.was_unprotected {
        note(
            "a child had lost LD_PRELOAD, so its early reads of pinned memory are not seen".into(),
            "pass LD_PRELOAD and CTXCHECK_* on to it",
        );
    }
    if records.interrupted_exits > 0 {
        note(
            "a signal handler exited during a call, so the checks at exit were skipped".into(),
            "have the handler set a flag, and exit from the main loop",
        );
    }
    for (label, text) in &records.remarks {
        match label.as_str() {
            "not checked" => note(text.clone(), "see docs/pytorch.md"),
            "fell back" | UNSUPPORTED => note(text.clone(), "test that part on a GPU"),
            _ => {}
        }
    }
    if records.all_work_failed() && !may_all_fail {
        note(
            "every allocation, copy and launch failed".into(),
            "check the statuses that the other notes name",
        );
    }
    notes
}

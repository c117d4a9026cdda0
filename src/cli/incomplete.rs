//! The work that a run could not check, as notes with their causes and cures.

use std::collections::BTreeSet;
use std::path::Path;

use driver_mock::abi::records::Records;

use crate::finding::{Finding, Kind};
use crate::runner::plural;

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
    // Only a static runtime asks for the tables, and a log callback changes no work.
    let refused = records.usage.iter().filter(|usage| usage.refusals > 0);
    let refused: BTreeSet<_> = refused.map(|usage| usage.symbol.call()).collect();
    for call in refused {
        if call != "cuGetExportTable" && !call.starts_with("cuLogs") && !call.starts_with("nvml") {
            note(
                format!("{call} is not modelled, and failed"),
                "test that part on a GPU; docs/calls.md lists what is modelled",
            );
        }
    }
    for file in &records.static_runtimes {
        note(
            format!("the static CUDA runtime in {file} was refused"),
            "link it dynamically (nvcc -cudart shared), or test that part on a GPU",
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
    for (_, text) in records.remarks.iter().filter(|it| it.0 == "not checked") {
        note(text.clone(), "see docs/pytorch.md");
    }
    if records.all_work_failed() && !may_all_fail {
        note(
            "every allocation, copy and launch failed".into(),
            "check the statuses that the other notes name",
        );
    }
    notes
}

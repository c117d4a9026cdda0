//! The report of a command that ran on the mock.

use std::collections::BTreeSet;

use driver_mock::abi::faults::Fault;
use driver_mock::abi::records::Records;

use super::findings::findings;
use super::symbols::demangled;
use super::{RunSettings, incomplete, pytest};
use crate::finding::{Policy, fold};
use crate::report::{Report, Verdict};
use crate::runner::plural;

/// What came of a run of `subject`, which ended with `exit_code`.
pub(crate) fn report(
    subject: String,
    settings: &RunSettings,
    mut policy: Policy,
    records: &Records,
    exit_code: u8,
) -> Report {
    // A wrong marker has failed its test.
    pytest::apply_markers(records, &mut policy);
    let policy = &policy;
    let mut report = Report::new("run", subject);
    report.summary = format!(
        "{} on {}; {}",
        plural(records.calls(), "call"),
        plural(settings.devices.into(), "mock device"),
        match settings.execute {
            true => run_on_the_cpu(records),
            false => format!("{} not executed", plural(records.kernels, "kernel")),
        },
    );
    report.findings = findings(
        &records.violations,
        policy,
        &report.subject,
        settings.backtrace,
    );
    let has_struck = |fault: &Fault| records.injected.contains(&fault.to_string());
    let may_all_fail =
        settings.allow_unused || settings.devices == 0 || settings.fail.iter().any(has_struck);
    let notes = incomplete::notes(records, may_all_fail).into_iter();
    let notes = fold(notes.filter_map(|it| policy.judge(it, &report.subject)));
    report.findings.extend(notes);
    report.findings.sort_by_key(|finding| finding.severity);
    report.details.extend(policy.summary());
    if !settings.backtrace && report.verdict() == Verdict::Failed {
        report.add(
            "more",
            "add --backtrace for whole stacks, and --html FILE for a picture of each race",
        );
    }
    count_kernel_accesses(&mut report, records);
    if records.interrupted_exits > 0 {
        report.add(
            "not checked",
            "leaks and pinned memory at an exit from a signal handler during a call",
        );
    }
    for (label, text) in &records.remarks {
        if !pytest::is_own(label) && label != incomplete::UNSUPPORTED {
            report.add(label, text.as_str());
        }
    }
    let skipped: Vec<_> = pytest::skipped(records).collect();
    if !skipped.is_empty() {
        report.count("tests", "skipped", skipped.len() as u64);
    }
    let refused = records.refused_kernels.iter();
    let is_excused = |name| {
        skipped
            .iter()
            .any(|it| it.contains(&format!("kernel {name}: ")))
    };
    let refused = refused.filter(|(name, _)| !is_excused(name));
    let refused = refused.map(|(name, why)| format!("{}: {why}", demangled(name)));
    let refused = lines(&refused.collect());
    for fault in &records.injected {
        report.count("injected", fault, 1);
    }
    let missed = settings.fail.iter().find(|fault| !has_struck(fault));
    // The private tables are never given, and who asked for them is told below.
    for usage in records.usage.iter().filter(|usage| usage.refusals > 0) {
        if usage.symbol.name != "cuGetExportTable" {
            report.count("not modelled", usage.symbol.call(), usage.refusals);
        }
    }
    let static_runtimes = lines(&records.static_runtimes);
    if !static_runtimes.is_empty() {
        report.add("static runtime", static_runtimes.as_str());
    }
    if let Some(visible) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
        let setting = format!("CUDA_VISIBLE_DEVICES={}", visible.display());
        report.add("limited by", setting);
    }

    let panics = lines(&records.panics);
    report.unchecked = if !panics.is_empty() {
        Some(format!(
            "the mock failed, which is a bug in ctxcheck:\n{panics}"
        ))
    } else if records.lost > 0 {
        Some(format!(
            "the command could not write {}, so findings may be missing; its stderr has the cause",
            plural(records.lost, "record")
        ))
    } else if !static_runtimes.is_empty() && !records.used_a_context() {
        Some(STATIC_RUNTIME.into())
    } else if !refused.is_empty() {
        Some(format!(
            "--execute cannot run these kernels, so their launches failed:\n{refused}"
        ))
    } else if exit_code != 0 {
        Some(format!("the command exited with {exit_code}"))
    } else if records.calls() == 0 && !settings.allow_unused {
        Some(UNUSED.into())
    } else if !records.any_succeeded() && !may_all_fail {
        Some(ALL_FAILED.into())
    } else if let Some(Fault { call, nth, .. }) = missed.filter(|_| !settings.allow_unused) {
        Some(format!(
            "--fail did nothing, as no process made call {nth} of {call}"
        ))
    } else {
        None
    };
    if !static_runtimes.is_empty() && records.used_a_context() {
        report.add(
            "not checked",
            "calls through a static runtime, which all fail with 801",
        );
    }
    report
}

fn run_on_the_cpu(Records { accesses, .. }: &Records) -> String {
    let (kernels, operators) = (
        plural(accesses.executed, "kernel"),
        plural(accesses.declared, "operator"),
    );
    match (accesses.executed, accesses.declared) {
        (_, 0) => format!("{kernels} run on the CPU"),
        (0, _) => format!("{operators} run on the CPU"),
        _ => format!("{kernels} and {operators} run on the CPU"),
    }
}

fn count_kernel_accesses(report: &mut Report, Records { accesses, .. }: &Records) {
    let counts = [
        ("executed", accesses.executed),
        ("declared", accesses.declared),
        ("from PTX", accesses.inferred),
        ("unknown", accesses.unknown),
    ];
    for (name, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        report.count("kernel accesses", name, count);
    }
    if accesses.unknown > 0 {
        report.add(
            "not checked",
            "races with kernels whose accesses are unknown",
        );
    }
}

const STATIC_RUNTIME: &str = "a statically linked CUDA runtime cannot run on the mock\n\
    build with `nvcc -cudart shared`, or set NVCC_APPEND_FLAGS='-cudart shared' when CMake configures\n\
    for CuPy, use 14.3 or later; for other prebuilt code, `ctxcheck check --backend cuda` on a GPU";
const ALL_FAILED: &str = "no CUDA call succeeded, as when no device is visible or no call is modelled\n\
    if that is expected, add --allow-unused";
const UNUSED: &str = "the command never called CUDA; if that is expected, add --allow-unused";

fn lines(texts: &BTreeSet<String>) -> String {
    Vec::from_iter(texts.iter().map(String::as_str)).join("\n")
}

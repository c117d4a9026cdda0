//! `ctxcheck run`: an unmodified command on the mock.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

use driver_mock::abi::faults::{self, Fault};
use driver_mock::abi::records::Records;
use driver_mock::abi::{
    BACKTRACE_VARIABLE, EXECUTE_VARIABLE, HOOKS_VARIABLE, MAX_DEVICES, PROTECT_VARIABLE,
    SLOW_VARIABLE, TIMEOUT_VARIABLE,
};

use super::output::Output;
use super::policy::PolicyFlags;
use super::{CommandError, incomplete};
use crate::dropin::{
    DropIn, allow_ctrl_c, demangled, findings, run_forwarding_signals, unpack_hooks,
};
use crate::finding::{Policy, fold};
use crate::program::text::suggestion;
use crate::report::{Report, Verdict, shell_word};
use crate::runner::plural;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many GPUs the command sees
    #[arg(long, default_value_t = 4, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=MAX_DEVICES as i64))]
    devices: u32,
    /// Exit 0 even if the command never calls CUDA or no call succeeds, as a Cargo runner must
    #[arg(long)]
    allow_unused: bool,
    /// Make the Nth such call of each process fail, with UNKNOWN unless an error is named
    #[arg(long, value_name = "CALL@N[=ERROR]", value_parser = fault)]
    fail: Vec<Fault>,
    /// Show whole native and Python stacks, at some microseconds for each call
    #[arg(long)]
    backtrace: bool,
    /// Run kernels and PyTorch's operators on the CPU, for real values and exact accesses
    #[arg(long)]
    execute: bool,
    /// Stop a kernel that has not ended after this long, and report it; 0 for no limit
    #[arg(long, default_value_t = 60.0, value_name = "SECONDS", value_parser = seconds, requires = "execute")]
    kernel_timeout: f64,
    /// Leave Python libraries as they are, so that PyTorch's operators go unchecked
    #[arg(long)]
    no_hooks: bool,
    /// Do not catch the host's early reads of pinned memory, as under a debugger
    #[arg(long)]
    no_page_protection: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    output: Output,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn fault(text: &str) -> Result<Fault, String> {
    text.parse().map_err(|cause: String| {
        let name = text.split('@').next().unwrap_or_default();
        let is_the_cause = cause.starts_with(&format!("`{name}`"));
        let known = Fault::calls()
            .map(|(_, call)| call)
            .filter(|_| is_the_cause);
        cause + &suggestion(name, known)
    })
}

fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0);
    seconds.ok_or_else(|| "give a number of seconds that is not negative".into())
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, CommandError> {
    let policy = arguments.policy.load()?;
    let mock = DropIn::new(arguments.devices)?;
    let (program, rest) = arguments.command.split_first().ok_or("name a command")?;
    let mut command = Command::new(program);
    command.args(rest).envs(mock.environment());
    command.envs(mock.compiler_settings());
    let faults: Vec<_> = arguments.fail.iter().map(Fault::to_string).collect();
    command.env(faults::VARIABLE, faults.join(" "));
    let hooks = (!arguments.no_hooks).then(unpack_hooks).transpose()?;
    let timeout = Some(arguments.kernel_timeout).filter(|it| *it > 0.0);
    for (name, value) in [
        (BACKTRACE_VARIABLE, arguments.backtrace.then(|| "1".into())),
        (EXECUTE_VARIABLE, arguments.execute.then(|| "1".into())),
        (TIMEOUT_VARIABLE, timeout.map(|it| it.to_string().into())),
        (HOOKS_VARIABLE, hooks),
        (SLOW_VARIABLE, Some("1".into())),
        (
            PROTECT_VARIABLE,
            (!arguments.no_page_protection).then(|| "1".into()),
        ),
    ] {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    mock.keep_settings(&mut command)?;
    let exit_code = run_forwarding_signals(&mut command)
        .map_err(|error| format!("cannot run `{}`: {error}", program.display()))?;

    let records = mock.records()?;
    // Naming the frames of a large library is slow, and stderr may be stuck.
    drop(mock);
    allow_ctrl_c();
    let report = report(arguments, &policy, &records, exit_code);
    let own_code = arguments.output.finish(&report, std::io::stderr());
    Ok(match exit_code {
        0 => own_code,
        failed => failed.into(),
    })
}

fn report(arguments: &Arguments, policy: &Policy, records: &Records, exit_code: u8) -> Report {
    let words = arguments.command.iter();
    let words: Vec<_> = words.map(|it| shell_word(&it.to_string_lossy())).collect();
    let mut report = Report::new("run", words.join(" "));
    report.summary = format!(
        "{} on {}; {}",
        plural(records.calls(), "call"),
        plural(arguments.devices.into(), "mock device"),
        match arguments.execute {
            true => run_on_the_cpu(records),
            false => format!("{} not executed", plural(records.kernels, "kernel")),
        },
    );
    report.findings = findings(
        &records.violations,
        policy,
        &report.subject,
        arguments.backtrace,
    );
    let has_struck = |fault: &Fault| records.injected.contains(&fault.to_string());
    let may_all_fail =
        arguments.allow_unused || arguments.devices == 0 || arguments.fail.iter().any(has_struck);
    let notes = incomplete::notes(records, may_all_fail).into_iter();
    let notes = fold(notes.filter_map(|it| policy.judge(it, &report.subject)));
    report.findings.extend(notes);
    report.findings.sort_by_key(|finding| finding.severity);
    report.details.extend(policy.summary());
    if !arguments.backtrace && report.verdict() == Verdict::Failed {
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
        report.add(label, text.as_str());
    }
    let refused = records.refused_kernels.iter();
    let refused = refused.map(|(name, why)| format!("{}: {why}", demangled(name)));
    let refused = lines(&refused.collect());
    for fault in &records.injected {
        report.count("injected", fault, 1);
    }
    let missed = arguments.fail.iter().find(|fault| !has_struck(fault));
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
    } else if records.calls() == 0 && !arguments.allow_unused {
        Some(UNUSED.into())
    } else if !records.any_succeeded() && !may_all_fail {
        Some(ALL_FAILED.into())
    } else if let Some(Fault { call, nth, .. }) = missed.filter(|_| !arguments.allow_unused) {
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

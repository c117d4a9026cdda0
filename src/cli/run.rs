//! `ctxcheck run`: an unmodified command on the mock.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use driver_mock::abi::MAX_DEVICES;
use driver_mock::abi::faults::Fault;

use super::CommandError;
use super::judge_test::{self, TestSettings};
use super::output::Output;
use super::policy::PolicyFlags;
use super::project::Project;
use crate::dropin::{RunSettings, allow_ctrl_c, report, run_forwarding_signals};
use crate::program::text::suggestion;
use crate::report::shell_word;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many GPUs the command sees [default: 4]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=MAX_DEVICES as i64))]
    devices: Option<u32>,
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
    #[arg(long, overrides_with = "no_execute")]
    execute: bool,
    /// Do not, whatever the project's settings say
    #[arg(long)]
    no_execute: bool,
    /// Under pytest, skip a test that fails for something that the mock lacks
    #[arg(long, overrides_with = "no_skip_unsupported")]
    skip_unsupported: bool,
    /// Do not, whatever the project's settings say
    #[arg(long)]
    no_skip_unsupported: bool,
    /// Stop a kernel that has not ended after this long, and report it; 0 for no limit [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    kernel_timeout: Option<f64>,
    /// Leave Python libraries as they are, so that PyTorch's operators go unchecked
    #[arg(long)]
    no_hooks: bool,
    /// Do not catch the host's early reads of pinned memory, as under a debugger
    #[arg(long)]
    no_page_protection: bool,
    /// Where `pytest --ctxcheck` has found the project
    #[arg(long, hide = true)]
    settings_in: Option<PathBuf>,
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

fn settings(arguments: &Arguments, project: &Project) -> Result<RunSettings, CommandError> {
    let execute = arguments.execute || project.execute && !arguments.no_execute;
    if arguments.kernel_timeout.is_some() && !execute {
        return Err("--kernel-timeout needs --execute".into());
    }
    let default = RunSettings::default();
    Ok(RunSettings {
        devices: arguments
            .devices
            .or(project.devices)
            .unwrap_or(default.devices),
        allow_unused: arguments.allow_unused,
        fail: arguments.fail.clone(),
        backtrace: arguments.backtrace,
        execute,
        kernel_timeout: arguments
            .kernel_timeout
            .or(project.kernel_timeout)
            .unwrap_or(default.kernel_timeout),
        hooks: !arguments.no_hooks,
        page_protection: !arguments.no_page_protection,
    })
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, CommandError> {
    let project = match &arguments.settings_in {
        Some(folder) => Project::find_from(folder)?,
        None => Project::find()?,
    };
    let flags = arguments.policy.over(&project);
    let (policy, settings) = (flags.load()?, settings(arguments, &project)?);
    let words = arguments.command.iter();
    let words: Vec<_> = words.map(|it| shell_word(&it.to_string_lossy())).collect();
    let for_tests = TestSettings {
        program: std::env::current_exe()?.to_string_lossy().into(),
        skip_unsupported: arguments.skip_unsupported
            || project.skip_unsupported && !arguments.no_skip_unsupported,
        folder: std::env::current_dir().unwrap_or_default(),
        // A variable holds 128 KiB at most, and a command may name thousands of tests.
        subject: words.join(" ").chars().take(10_000).collect(),
        backtrace: arguments.backtrace,
        policy: flags,
    };
    let (program, rest) = arguments.command.split_first().ok_or("name a command")?;
    let mut command = Command::new(program);
    // Only a path that is not UTF-8 fails this, and then findings still fail the run as a whole.
    command
        .args(rest)
        .envs(serde_json::to_string(&for_tests).map(|it| (judge_test::VARIABLE, it)));
    let mock = settings.apply_to(&mut command)?;
    let exit_code = run_forwarding_signals(&mut command)
        .map_err(|error| format!("cannot run `{}`: {error}", program.display()))?;

    let records = mock.records()?;
    // Naming the frames of a large library is slow, and stderr may be stuck.
    drop(mock);
    allow_ctrl_c();
    let mut report = report(words.join(" "), &settings, policy, &records, exit_code);
    project.describe(&mut report);
    let own_code = arguments.output.finish(&report, std::io::stderr());
    Ok(match exit_code {
        0 => own_code,
        failed => failed.into(),
    })
}

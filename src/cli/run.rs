//! `ctxcheck run`: an unmodified command on the mock.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use driver_mock::abi::MAX_DEVICES;
use driver_mock::abi::faults::Fault;

use super::CommandError;
use super::output::Output;
use super::policy::PolicyFlags;
use crate::dropin::{RunSettings, allow_ctrl_c, report, run_forwarding_signals};
use crate::program::text::suggestion;
use crate::report::shell_word;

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
    let settings = RunSettings {
        devices: arguments.devices,
        allow_unused: arguments.allow_unused,
        fail: arguments.fail.clone(),
        backtrace: arguments.backtrace,
        execute: arguments.execute,
        kernel_timeout: arguments.kernel_timeout,
        hooks: !arguments.no_hooks,
        page_protection: !arguments.no_page_protection,
    };
    let (program, rest) = arguments.command.split_first().ok_or("name a command")?;
    let mut command = Command::new(program);
    let mock = settings.apply_to(command.args(rest))?;
    let exit_code = run_forwarding_signals(&mut command)
        .map_err(|error| format!("cannot run `{}`: {error}", program.display()))?;

    let records = mock.records()?;
    // Naming the frames of a large library is slow, and stderr may be stuck.
    drop(mock);
    allow_ctrl_c();
    let words = arguments.command.iter();
    let words: Vec<_> = words.map(|it| shell_word(&it.to_string_lossy())).collect();
    let report = report(words.join(" "), &settings, &policy, &records, exit_code);
    let own_code = arguments.output.finish(&report, std::io::stderr());
    Ok(match exit_code {
        0 => own_code,
        failed => failed.into(),
    })
}

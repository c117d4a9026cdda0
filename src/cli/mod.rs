//! The command line, with one file for each command.

mod check;
mod conform;
mod judge_test;
mod list;
mod output;
mod policy;
mod project;
mod replay;
mod run;
mod subject;

use std::io::Write;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};

use crate::report::{Verdict, printable};
use crate::subject::process::cudarc;

/// Why a command could not check: one line for stderr, and exit code 2.
type CommandError = Box<dyn std::error::Error>;

/// Finds stream races, wrong devices and leaked contexts in CUDA code, without a GPU.
#[derive(Parser)]
#[command(name = "ctxcheck", version)]
#[command(after_help = "Exit codes: 0 nothing found, 1 a finding, 2 could not check.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Search for a library's bugs with generated programs
    Check(check::Arguments),
    /// Run saved or hand-written programs
    Replay(replay::Arguments),
    /// Run any command on mock GPUs
    Run(run::Arguments),
    /// Compare the mock with a real driver, or with its recorded answers
    Conform(conform::Arguments),
    /// List the subjects and the kinds of finding
    List(list::Arguments),
    #[command(name = cudarc::COMMAND, hide = true)]
    HostCudarc,
    #[command(hide = true)]
    JudgeTest(judge_test::Arguments),
}

/// Reads one of some names. Deriving this on a public enum would make clap a part of the API.
fn one_of<T: Copy + Send + Sync>(values: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|&(name, _)| name)).try_map(move |given| {
        let found = values
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&given));
        found.map(|&(_, value)| value).ok_or("no such value")
    })
}

/// Runs the `ctxcheck` command.
pub fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Check(arguments) => check::execute(&arguments),
        Command::Replay(arguments) => replay::execute(&arguments),
        Command::Run(arguments) => run::execute(&arguments),
        Command::Conform(arguments) => conform::execute(&arguments),
        Command::List(arguments) => list::execute(&arguments),
        Command::JudgeTest(arguments) => judge_test::execute(&arguments),
        Command::HostCudarc => cudarc::serve(),
    };
    result.unwrap_or_else(|error| {
        // With stderr gone there is nobody left to tell.
        let _ = writeln!(
            std::io::stderr(),
            "error: {}",
            printable(&error.to_string())
        );
        Verdict::Unchecked.exit_code().into()
    })
}

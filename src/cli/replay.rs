//! `ctxcheck replay`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::Refusal;
use super::output::Output;
use super::subject::{SubjectFlags, watch_for_interrupts};
use crate::search::replay_files;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Programs, or folders with *.ctx files anywhere in them
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// The library under test [default: the one that each file names, or else ambient]
    #[arg(long)]
    subject: Option<String>,
    #[command(flatten)]
    flags: SubjectFlags,
    #[command(flatten)]
    output: Output,
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, Refusal> {
    let interrupted = watch_for_interrupts()?;
    let report = replay_files(&arguments.paths, |named| {
        let name = arguments.subject.as_deref().or(named).unwrap_or("ambient");
        arguments.flags.check(name, &interrupted)
    })?;
    Ok(arguments.output.finish(&report, std::io::stdout()))
}

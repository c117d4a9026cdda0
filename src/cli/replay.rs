//! `ctxcheck replay`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::CommandError;
use super::output::Output;
use super::project::Project;
use super::subject::SubjectFlags;
use crate::Error;
use crate::report::shell_word;
use crate::search::replay_files;
use crate::subject::process::Adapter;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Programs, or folders with *.ctx files anywhere in them
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// The library under test [default: the one that each file names, or else ambient]
    #[arg(long)]
    subject: Option<String>,
    /// Write a standalone script for each finding on a Python library into this folder
    #[arg(long, value_name = "DIR")]
    scripts: Option<PathBuf>,
    #[command(flatten)]
    flags: SubjectFlags,
    #[command(flatten)]
    output: Output,
}

pub(super) fn execute(arguments: &Arguments) -> Result<ExitCode, CommandError> {
    let project = Project::find()?;
    let check = arguments.flags.checks(&project)?;
    let mut report = replay_files(&arguments.paths, arguments.scripts.as_deref(), |named| {
        match (&arguments.subject, named) {
            (Some(name), _) => check(name),
            // Programs get pasted from bug reports, and must not choose what code is run.
            (None, Some(file)) if Adapter::is_file(file) => Err(Error::new(format!(
                "it names an adapter file; if you trust that, run it with --subject {}",
                shell_word(file)
            ))),
            (None, named) => check(named.unwrap_or("ambient")),
        }
    })?;
    project.describe(&mut report);
    Ok(arguments.output.finish(&report, std::io::stdout()))
}

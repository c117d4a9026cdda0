//! `ctxcheck list`.

use std::process::ExitCode;

use super::{CommandError, output};
use crate::finding::Kind;
use crate::subject::process::LIBRARIES;
use crate::subject::registry::BUILT_IN;

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn execute(_: &Arguments) -> Result<ExitCode, CommandError> {
    let mut text = String::from("Subjects:\n");
    for subject in BUILT_IN {
        text += &format!("  {:38} {}\n", subject.name, subject.summary);
    }
    for library in LIBRARIES {
        text += &format!("  {:38} {}\n", library.name, library.summary);
    }
    text += &format!(
        "  {:38} {}\n",
        "./adapter.py", "Your own library, through an adapter that you write"
    );
    text += "\nKinds of finding:\n";
    for kind in Kind::ALL {
        text += &format!("  {kind:24} {:5}  {}\n", kind.severity(), kind.summary());
    }
    output::write(std::io::stdout(), &text)?;
    Ok(ExitCode::SUCCESS)
}

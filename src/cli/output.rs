//! Writing a report where the user will see it.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Refusal;
use crate::report::{Format, Report, printable};

/// The flags of every command that has a report.
#[derive(clap::Args)]
pub(super) struct Output {
    /// How the report is written
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub(super) format: Format,
    /// Also write the report to this file, as a page that draws each race
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Output {
    /// Writes the report, and gives its exit code.
    pub(super) fn finish(&self, report: &Report, to: impl Write + IsTerminal) -> ExitCode {
        let rendered = report.render_styled(self.format, wants_colour(&to));
        let mut code = report.verdict().exit_code();
        if let Err(error) = write(to, &rendered) {
            // A full disk must lose no finding, and a lost report is no pass.
            let _ = write(std::io::stderr(), &format!("{report}error: {error}\n"));
            code = if code == 0 { 2 } else { code };
        }
        if let Some(path) = &self.html
            && let Err(error) = std::fs::write(path, report.render(Format::Html))
        {
            let line = printable(&format!(
                "error: cannot write {}: {error}\n",
                path.display()
            ));
            let _ = write(std::io::stderr(), &line);
            code = if code == 0 { 2 } else { code };
        }
        code.into()
    }
}

/// A reader that stops early, as `head` does, is no error.
pub(super) fn write(mut to: impl Write, text: &str) -> Result<(), Refusal> {
    match to.write_all(text.as_bytes()).and_then(|()| to.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

pub(super) fn wants_colour(stream: &impl IsTerminal) -> bool {
    let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    stream.is_terminal() && !declined && !dumb
}

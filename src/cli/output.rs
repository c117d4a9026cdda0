//! Writing a report where the user will see it.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{CommandError, one_of};
use crate::report::{Format, Report, TextStyle, printable};

const FORMATS: &[(&str, Format)] = &[
    ("text", Format::Text),
    ("json", Format::Json),
    ("junit", Format::Junit),
    ("html", Format::Html),
];

/// The flags of every command that has a report.
#[derive(clap::Args)]
pub(super) struct Output {
    /// How the report is written
    #[arg(long, value_parser = one_of(FORMATS), default_value = "text", ignore_case = true)]
    pub(super) format: Format,
    /// Write the report to this file in that format, and print it as text
    #[arg(long = "output", value_name = "FILE")]
    report_file: Option<PathBuf>,
    /// Also write the report to this file, as a page that draws each race
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print every count, and every note whole
    #[arg(long, short)]
    verbose: bool,
}

impl Output {
    /// Writes the report, and gives its exit code.
    pub(super) fn finish(&self, report: &Report, to: impl Write + IsTerminal) -> ExitCode {
        let file = self.report_file.as_ref();
        let saved = file.map(|path| save(path, &report.render(self.format)));
        let format = match saved {
            Some(Ok(())) => Format::Text,
            _ => self.format,
        };
        let style = TextStyle {
            colour: wants_colour(&to),
            verbose: self.verbose,
            errors_last: to.is_terminal(),
        };
        let rendered = report.render_styled(format, style);
        // A full disk must lose no finding.
        let printed = write(to, &rendered).map_err(|error| format!("{report}error: {error}\n"));
        let page = self.html.as_ref();
        let page = page.map(|path| save(path, &report.render(Format::Html)));
        let mut code = report.verdict().exit_code();
        for error in [Some(printed), saved, page]
            .into_iter()
            .filter_map(|it| it?.err())
        {
            let _ = write(std::io::stderr(), &error);
            // A lost report is no pass.
            code = if code == 0 { 2 } else { code };
        }
        code.into()
    }
}

/// The error is a line for stderr.
fn save(path: &Path, text: &str) -> Result<(), String> {
    std::fs::write(path, text).map_err(|error| {
        printable(&format!(
            "error: cannot write {}: {error}\n",
            path.display()
        ))
    })
}

/// A reader that stops early, as `head` does, is no error.
pub(super) fn write(mut to: impl Write, text: &str) -> Result<(), CommandError> {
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

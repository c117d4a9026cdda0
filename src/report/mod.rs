//! What a command found and what it covered, as text, JSON, JUnit or HTML.
//!
//! ```
//! use ctxcheck::report::{Format, Verdict};
//! use ctxcheck::{Check, finding::Kind};
//!
//! let mut report = Check::named("specimen:use-lost")?.cases(100).run()?;
//! assert_eq!(report.verdict(), Verdict::Failed);
//! assert!(report.render(Format::Junit).contains("<failure"));
//!
//! // To fail only on new bugs, take out the known ones.
//! report.findings.retain(|finding| finding.kind != Kind::StreamNotRestored);
//! report.assert_passed();
//! # Ok::<(), ctxcheck::Error>(())
//! ```

mod html;
mod junit;
mod summary;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub(crate) use text::TextStyle;

use crate::finding::{Detail, Finding};

/// The version of the JSON report. Fields are added without changing it.
const JSON_VERSION: u32 = 1;

/// How a report is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people.
    #[default]
    Text,
    /// One versioned JSON object.
    Json,
    /// JUnit XML, for CI systems.
    Junit,
    /// One self-contained page, which draws each race.
    Html,
}

/// How a command came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// Something was checked, and there is no error.
    Passed,
    /// There is an error.
    Failed,
    /// There is no error, but too little was checked to call it a pass.
    Unchecked,
}

impl Verdict {
    /// 0, 1 or 2.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Unchecked => 2,
        }
    }
}

/// What a command found and what it covered. `Display` gives the text format, and `{:#}` adds what
/// `--verbose` does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use = "a report does not fail a test by itself: call `assert_passed`"]
#[non_exhaustive]
pub struct Report {
    /// The command, such as `check`.
    pub command: String,
    /// What was checked, and on what.
    pub subject: String,
    /// How much was checked, in one line.
    pub summary: String,
    /// Why this is no pass even without a finding.
    pub unchecked: Option<String>,
    /// Errors and notes.
    pub findings: Vec<Finding>,
    /// What else the reader should know, such as what was not checked.
    pub details: Vec<Detail>,
    /// Named tables of counts, such as the steps taken by kind. Text leaves out an empty one.
    pub counts: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Report {
    pub(crate) fn new(command: &str, subject: impl Into<String>) -> Self {
        Self {
            command: command.to_owned(),
            subject: subject.into(),
            summary: String::new(),
            unchecked: None,
            findings: Vec::new(),
            details: Vec::new(),
            counts: BTreeMap::new(),
        }
    }

    pub(crate) fn add(&mut self, label: &str, text: impl Into<String>) {
        self.details.push(Detail::new(label, text));
    }

    pub(crate) fn count(&mut self, table: &str, name: &str, count: u64) {
        let table = self.counts.entry(table.to_owned()).or_default();
        *table.entry(name.to_owned()).or_default() += count;
    }

    /// How the command came out.
    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(Finding::is_error) {
            Verdict::Failed
        } else if self.unchecked.is_some() {
            Verdict::Unchecked
        } else {
            Verdict::Passed
        }
    }

    /// For a `#[test]`.
    ///
    /// # Panics
    /// With the report as its message, unless the verdict is a pass.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.verdict() == Verdict::Passed, "\n{self}");
    }

    /// The report in a format, without colour.
    pub fn render(&self, format: Format) -> String {
        self.render_styled(format, TextStyle::default())
    }

    pub(crate) fn render_styled(&self, format: Format, style: TextStyle) -> String {
        match format {
            Format::Text => text::report(self, style),
            Format::Json => self.json(),
            Format::Junit => junit::report(self),
            Format::Html => html::report(self),
        }
    }

    fn json(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            verdict: Verdict,
            #[serde(flatten)]
            report: &'a Report,
        }
        let versioned = Versioned {
            version: JSON_VERSION,
            verdict: self.verdict(),
            report: self,
        };
        serde_json::to_string_pretty(&versioned).expect("every key is a string") + "\n"
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = TextStyle {
            verbose: f.alternate(),
            ..TextStyle::default()
        };
        f.write_str(&text::report(self, style))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::finding(self, false))
    }
}

/// Spells out control characters other than newlines. In a user's text they could drive a
/// terminal, and XML cannot hold them.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Text as it must be written in XML or HTML, in an element or an attribute.
fn escaped(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

/// A word as it must be typed in a POSIX shell.
pub(crate) fn shell_word(word: &str) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(word).unwrap_or_default().into_owned()
}

//! Something wrong, with its evidence. Every command reports this one type.
//!
//! ```
//! use ctxcheck::{Check, finding::Kind};
//!
//! let report = Check::named("specimen:use-lost")?.cases(100).run()?;
//! let finding = &report.findings[0];
//! assert_eq!(finding.kind, Kind::StreamNotRestored);
//! let shrunk = &finding.trace.as_ref().unwrap().program;
//! assert_eq!(shrunk.steps().len(), 3);
//! # Ok::<(), ctxcheck::Error>(())
//! ```

mod evidence;
mod fold;
mod kind;
mod policy;
mod race;
mod suppression;
#[cfg(test)]
mod tests;
mod violation;

pub(crate) use evidence::Frame;
#[cfg(test)]
pub(crate) use evidence::{Access, TimelineEntry};
pub(crate) use evidence::{Race, Site};
pub(crate) use fold::fold;
pub use kind::{Kind, Severity, UnknownKind};
pub(crate) use policy::Policy;
// For the fuzz targets.
#[doc(hidden)]
pub use suppression::Suppressions;
pub(crate) use violation::Stacks;

use serde::{Serialize, Serializer};

use crate::program::Program;

/// Something wrong, with its evidence. `Display` gives all of it, as a text report does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of thing is wrong.
    pub kind: Kind,
    /// Whether it fails the run.
    pub severity: Severity,
    /// What is wrong, in one line.
    pub message: String,
    /// The kind of step, the library's operation or the driver call that is to blame.
    pub operation: Option<String>,
    /// How many times it was seen.
    pub count: u64,
    /// The program that shows it.
    pub trace: Option<Trace>,
    /// The driver calls that have a part in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) sites: Vec<Site>,
    /// The accesses and their streams, if it is a race.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) race: Option<Box<Race>>,
    /// The tests that were running.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tests: Vec<String>,
    /// Further evidence, and what to do next.
    pub details: Vec<Detail>,
}

/// A labelled line of a finding or a report. The text may have several lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Detail {
    /// A word or two, such as `replay`. Advice is `mend` here and in JSON, and `help` in text.
    pub label: String,
    /// What it says.
    pub text: String,
}

/// A failing program, and where it fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// The program.
    #[serde(serialize_with = "as_text")]
    pub program: Program,
    /// The index of the step after which it showed, or `None` for outside all steps.
    pub step: Option<usize>,
    /// What `values` are, such as "current stream of t0".
    pub(crate) heading: String,
    /// One for each step up to `step`, or none at all. The last is the one that was seen.
    pub(crate) values: Vec<String>,
    /// What stands beside that step, such as "expected a, set at step 1".
    pub(crate) remark: String,
}

fn as_text<S: Serializer>(program: &Program, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(program)
}

impl Finding {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            severity: kind.severity(),
            message: message.into(),
            operation: None,
            count: 1,
            trace: None,
            sites: Vec::new(),
            race: None,
            tests: Vec::new(),
            details: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, label: &str, text: impl Into<String>) {
        self.details.push(Detail::new(label, text));
    }

    /// Where the user's code made its calls, as an ending for the message. It is empty if unknown.
    pub(crate) fn places(&self) -> String {
        let to_blame = self
            .sites
            .iter()
            .take(if self.race.is_some() { 2 } else { 1 });
        let places: Vec<_> = to_blame
            .filter_map(|site| Some(site.callers().first()?.to_string()))
            .collect();
        match places.is_empty() {
            true => String::new(),
            false => format!(", from {}", places.join(" and ")),
        }
    }

    /// Whether it fails the run.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Detail {
    pub(crate) fn new(label: &str, text: impl Into<String>) -> Self {
        let (label, text) = (label.to_owned(), text.into());
        Self { label, text }
    }
}

//! Which findings the user wants to fail a run, to be told of, or not to hear of.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::{Detail, Finding, Kind, Severity, Suppressions};

/// Moves kinds between error and note, and drops what a suppression covers.
#[derive(Debug, Default)]
pub struct Policy {
    severities: BTreeMap<Kind, Severity>,
    files: Vec<(String, Suppressions)>,
    /// How many findings each rule has covered, by file and line.
    uses: Mutex<BTreeMap<(usize, usize), u64>>,
}

impl Policy {
    /// Gives findings of `kind` this severity.
    pub fn set(&mut self, kind: Kind, severity: Severity) {
        self.severities.insert(kind, severity);
    }

    /// Adds rules. Reports call their file `name`.
    pub fn suppress(&mut self, name: &str, suppressions: Suppressions) {
        self.files.push((name.to_owned(), suppressions));
    }

    /// The finding with its final severity, or nothing if it is suppressed.
    pub fn judge(&self, mut finding: Finding, subject: &str) -> Option<Finding> {
        let mut files = self.files.iter().enumerate();
        if let Some(rule) = files
            .find_map(|(file, (_, rules))| Some((file, rules.line_covering(&finding, subject)?)))
        {
            let mut uses = self.uses.lock().unwrap_or_else(PoisonError::into_inner);
            *uses.entry(rule).or_default() += finding.count;
            return None;
        }
        finding.severity = *self
            .severities
            .get(&finding.kind)
            .unwrap_or(&finding.severity);
        Some(finding)
    }

    /// Whether the finding would fail a run. Asking does not count as a use of any rule.
    pub(crate) fn fails(&self, finding: &Finding, subject: &str) -> bool {
        let mut files = self.files.iter();
        let severity = self
            .severities
            .get(&finding.kind)
            .unwrap_or(&finding.severity);
        *severity == Severity::Error
            && files.all(|(_, rules)| rules.line_covering(finding, subject).is_none())
    }

    /// For a report: how often each rule was used so far, so that stale ones show.
    pub fn summary(&self) -> Option<Detail> {
        let uses = self.uses.lock().unwrap_or_else(PoisonError::into_inner);
        let mut lines = Vec::new();
        for (file, (name, rules)) in self.files.iter().enumerate() {
            lines.extend(rules.lines().map(|line| match uses.get(&(file, line)) {
                Some(count) => format!("{count} by {name}:{line}"),
                None => format!("nothing by {name}:{line}"),
            }));
        }
        (!lines.is_empty()).then(|| Detail::new("suppressed", lines.join("\n")))
    }
}

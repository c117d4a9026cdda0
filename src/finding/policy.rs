//! Which findings the user wants to fail a run, to be told of, or not to hear of.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::{Detail, Finding, Kind, Severity, Suppressions};
use crate::sync::lock;

/// A file's index, and a line in it.
type RuleId = (usize, usize);

/// Moves kinds between error and note, and drops what a suppression covers.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    severities: BTreeMap<Kind, Severity>,
    files: Vec<(String, Suppressions)>,
    /// How many findings each rule has covered.
    uses: Mutex<BTreeMap<RuleId, u64>>,
    /// What a test's own marker says, which comes first.
    tests: BTreeMap<String, Policy>,
}

impl Policy {
    /// The error is a kind that is in both lists.
    pub(crate) fn new(allow: &[Kind], deny: &[Kind]) -> Result<Self, Kind> {
        if let Some(&kind) = deny.iter().find(|kind| allow.contains(kind)) {
            return Err(kind);
        }
        let notes = allow.iter().map(|&kind| (kind, Severity::Note));
        let errors = deny.iter().map(|&kind| (kind, Severity::Error));
        Ok(Self {
            severities: notes.chain(errors).collect(),
            ..Self::default()
        })
    }

    /// Gives findings of `kind` this severity.
    pub(crate) fn set(&mut self, kind: Kind, severity: Severity) {
        self.severities.insert(kind, severity);
    }

    /// Adds rules. Reports call their file `name`.
    pub(crate) fn suppress(&mut self, name: &str, suppressions: Suppressions) {
        self.files.push((name.to_owned(), suppressions));
    }

    pub(crate) fn set_for_test(&mut self, test: String, policy: Self) {
        self.tests.insert(test, policy);
    }

    /// The finding with its final severity, or nothing if it is suppressed.
    pub(crate) fn judge(&self, mut finding: Finding, subject: &str) -> Option<Finding> {
        if let Some(rule) = self.rule_covering(&finding, subject) {
            *self.uses().entry(rule).or_default() += finding.count;
            return None;
        }
        finding.severity = self.severity(&finding);
        match finding.tests.first().and_then(|test| self.tests.get(test)) {
            Some(own) => own.judge(finding, subject),
            None => Some(finding),
        }
    }

    /// Whether the finding would fail a run. Asking does not count as a use of any rule.
    pub(crate) fn fails(&self, finding: &Finding, subject: &str) -> bool {
        self.severity(finding) == Severity::Error && self.rule_covering(finding, subject).is_none()
    }

    fn severity(&self, finding: &Finding) -> Severity {
        let kinds = [finding.kind, finding.kind.general()];
        let moved = kinds.iter().find_map(|kind| self.severities.get(kind));
        moved.copied().unwrap_or(finding.severity)
    }

    fn rule_covering(&self, finding: &Finding, subject: &str) -> Option<RuleId> {
        let mut files = self.files.iter().enumerate();
        files.find_map(|(file, (_, rules))| Some((file, rules.line_covering(finding, subject)?)))
    }

    fn uses(&self) -> MutexGuard<'_, BTreeMap<RuleId, u64>> {
        lock(&self.uses)
    }

    /// For a report: how often each rule was used so far, so that stale ones show.
    pub(crate) fn summary(&self) -> Option<Detail> {
        let uses = self.uses();
        let mut lines = Vec::new();
        for (file, (name, rules)) in self.files.iter().enumerate() {
            lines.extend(rules.lines().map(|(line, warning)| {
                match (uses.get(&(file, line)), warning) {
                    (Some(count), _) => format!("{count} by {name}:{line}"),
                    (None, None) => format!("nothing by {name}:{line}"),
                    (None, Some(why)) => {
                        format!("nothing by {name}:{line}, which can never match: {why}")
                    }
                }
            }));
        }
        for (test, own) in &self.tests {
            let count: u64 = own.uses().values().sum();
            lines.extend((count > 0).then(|| format!("{count} by the marker of {test}")));
        }
        (!lines.is_empty()).then(|| Detail::new("suppressed", lines.join("\n")))
    }
}

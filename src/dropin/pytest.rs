//! What the pytest plugin leaves among the records: tests' markers, and tests that it skipped.

use driver_mock::abi::records::Records;
use serde::Deserialize;

use crate::finding::{Kind, Policy, Severity};

const MARKER: &str = "marker";
const SKIPPED: &str = "skipped";

/// `@pytest.mark.ctxcheck(...)`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Marker {
    allow: Vec<Kind>,
    deny: Vec<Kind>,
    suppress: Vec<String>,
}

/// Whether a remark is one of these, and so no line of the report.
pub(super) fn is_own(label: &str) -> bool {
    [MARKER, SKIPPED].contains(&label)
}

fn labelled<'a>(
    records: &'a Records,
    label: &'a str,
) -> impl Iterator<Item = (String, serde_json::Value)> {
    let remarks = records.remarks.iter().filter(move |(own, _)| own == label);
    remarks.filter_map(|(_, text)| serde_json::from_str(text).ok())
}

/// The reason for each.
pub(super) fn skipped(records: &Records) -> impl Iterator<Item = String> {
    labelled(records, SKIPPED).map(|(_, reason)| reason.as_str().unwrap_or_default().to_owned())
}

/// Gives each test whose marker is wrong, with the cause.
pub(crate) fn apply_markers(records: &Records, policy: &mut Policy) -> Vec<(String, String)> {
    let mut wrong = Vec::new();
    for (test, marker) in labelled(records, MARKER) {
        match policy_of(marker) {
            Ok(own) => policy.set_for_test(test, own),
            Err(cause) => wrong.push((test, cause)),
        }
    }
    wrong
}

fn policy_of(marker: serde_json::Value) -> Result<Policy, String> {
    let marker = Marker::deserialize(marker).map_err(|error| error.to_string())?;
    let mut policy = Policy::default();
    marker
        .allow
        .into_iter()
        .for_each(|kind| policy.set(kind, Severity::Note));
    marker
        .deny
        .into_iter()
        .for_each(|kind| policy.set(kind, Severity::Error));
    let rules = marker.suppress.join("\n").parse();
    policy.suppress(MARKER, rules.map_err(|error| format!("suppress:{error}"))?);
    Ok(policy)
}

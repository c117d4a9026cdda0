//! What the pytest plugin leaves among the records: tests' markers, and tests that it skipped.

use driver_mock::abi::records::Records;
use serde::Deserialize;

use crate::finding::{Kind, Policy, Suppressions};

const MARKER: &str = "marker";
const SKIPPED: &str = "skipped";
const RAN: &str = "pytest";
/// These show when a thread, a process or the run ends.
const OF_A_RUN: [Kind; 4] = [
    Kind::Leak,
    Kind::IdleContext,
    Kind::UnpoppedContext,
    Kind::Incomplete,
];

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
    [MARKER, SKIPPED, RAN].contains(&label)
}

pub(super) fn ran(records: &Records) -> bool {
    records.remarks.iter().any(|(label, _)| label == RAN)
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
    let Marker { allow, deny, .. } = &marker;
    let mut policy =
        Policy::new(allow, deny).map_err(|kind| format!("`{kind}` is both allowed and denied"))?;
    let rules = marker.suppress.join("\n").parse::<Suppressions>();
    let rules = rules.map_err(|error| format!("suppress:{error}"))?;
    if let Some(why) = rules.lines().find_map(|(_, why)| why) {
        return Err(format!("a rule can never match: {why}"));
    }
    let named = allow.iter().chain(deny).copied();
    if let Some(kind) = named.chain(rules.kinds()).find(|it| OF_A_RUN.contains(it)) {
        return Err(format!(
            "`{kind}` belongs to the whole run, not to a test; use the settings"
        ));
    }
    policy.suppress(MARKER, rules);
    Ok(policy)
}

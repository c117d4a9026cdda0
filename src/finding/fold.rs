//! Folds the repeats of one bug into one finding.

use std::collections::HashMap;

use super::evidence::Frame;
use super::{Finding, Kind, Severity};

/// The text of a finding names this many of its tests.
const TESTS_SHOWN: usize = 10;

/// The same calls from the same lines, whichever objects, threads, processes and tests.
#[derive(PartialEq, Eq, Hash)]
struct DedupKey {
    kind: Kind,
    /// A test's marker may have moved it.
    severity: Severity,
    /// Left out where it names an object.
    message: Option<String>,
    sites: Vec<(String, Vec<Frame>)>,
}

impl DedupKey {
    fn of(finding: &Finding) -> Self {
        // A loop over both sides of a race meets it in both orders, and each needs its own wait.
        let to_blame = finding
            .sites
            .iter()
            .take(if finding.race.is_some() { 2 } else { 1 });
        let names_object =
            finding.race.is_none() && finding.sites.iter().any(|site| site.role == "made");
        Self {
            kind: finding.kind,
            severity: finding.severity,
            message: (!names_object || finding.kind == Kind::IdleContext)
                .then(|| finding.message.clone()),
            sites: to_blame
                .map(|site| {
                    (
                        site.call.clone(),
                        site.callers().into_iter().cloned().collect(),
                    )
                })
                .collect(),
        }
    }
}

/// The first of each bug, with the counts and tests of all. Errors come before notes.
pub(crate) fn fold(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let (mut folded, mut places) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let place = *places.entry(DedupKey::of(&finding)).or_insert(folded.len());
        match folded.get_mut(place) {
            None => folded.push(finding),
            Some(first) => {
                first.count = first.count.saturating_add(finding.count);
                first.tests.extend(finding.tests);
            }
        }
    }
    for finding in folded
        .iter_mut()
        .filter(|finding| !finding.tests.is_empty())
    {
        finding.tests.sort();
        finding.tests.dedup();
        let (shown, others) = finding.tests.split_at(TESTS_SHOWN.min(finding.tests.len()));
        let more = if others.is_empty() {
            String::new()
        } else {
            format!("\nand {} more", others.len())
        };
        finding.add("test", shown.join("\n") + &more);
    }
    folded.sort_by_key(|finding| finding.severity);
    folded
}

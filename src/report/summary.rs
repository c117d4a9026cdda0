//! What the text format shows without `--verbose`.

use std::collections::BTreeMap;

use super::{Report, text};
use crate::finding::{Detail, Finding, Kind};

/// A folded note lists this many others of its kind.
const OTHERS_SHOWN: usize = 3;
const NOT_CHECKED: &str = "not checked";

/// The first note of each kind, which lists the others. Each `incomplete` has a cure of its own.
pub(super) fn with_notes_folded(findings: &[Finding]) -> Vec<Finding> {
    let (mut shown, mut others) = (Vec::new(), BTreeMap::<Kind, Vec<_>>::new());
    let folds = |finding: &Finding| !finding.is_error() && finding.kind != Kind::Incomplete;
    for finding in findings {
        match others.get_mut(&finding.kind).filter(|_| folds(finding)) {
            Some(others) => others.push(finding),
            None => {
                others.extend(folds(finding).then(|| (finding.kind, Vec::new())));
                shown.push(finding.clone());
            }
        }
    }
    for first in shown.iter_mut().filter(|it| folds(it)) {
        let others = &others[&first.kind];
        let one_line = |it: &&Finding| text::headline(it) + &it.places();
        let mut lines: Vec<_> = others.iter().take(OTHERS_SHOWN).map(one_line).collect();
        if others.len() > OTHERS_SHOWN {
            lines.push(format!(
                "and {} more, which --verbose shows",
                others.len() - OTHERS_SHOWN
            ));
        }
        if !lines.is_empty() {
            first.add("also", lines.join("\n"));
        }
    }
    shown
}

/// What stands under the verdict of `check` or `replay`: a line for each label, and no counts.
pub(super) fn of_search(report: &Report) -> Option<Vec<Detail>> {
    if !["check", "replay"].contains(&report.command.as_str()) {
        return None;
    }
    let mut lines: Vec<_> = report
        .unchecked
        .iter()
        .map(|why| Detail::new("why", why))
        .collect();
    let gaps = never_ran(report).map(|text| Detail::new(NOT_CHECKED, text));
    for detail in report
        .details
        .iter()
        .filter(|it| it.label != "settings")
        .chain(&gaps)
    {
        let text = detail.text.replace(";\n", "; ").replace('\n', "; ");
        match lines.iter_mut().find(|line| line.label == detail.label) {
            Some(line) => line.text += &format!("; {text}"),
            None => lines.push(Detail::new(&detail.label, text)),
        }
    }
    Some(lines)
}

/// What the counts show was never put to the test.
fn never_ran(report: &Report) -> Option<String> {
    let table = |name| report.counts.get(name).into_iter().flatten();
    let has_run = |kind: &String| table("steps").any(|(ran, _)| ran == kind);
    let skipped = table("skipped").filter(|(kind, _)| !has_run(kind));
    let mut gaps: Vec<_> = skipped.map(|(kind, _)| format!("`{kind}`")).collect();
    // An adapter's own list of them is more exact.
    if report
        .details
        .iter()
        .any(|it| it.text.ends_with("never ran"))
    {
        gaps.retain(|kind| {
            !report
                .details
                .iter()
                .any(|it| it.text.contains(kind.trim_end_matches('`')))
        });
    }
    let unmet = table("rules").filter(|(_, count)| **count == 0).count();
    if unmet > 0 {
        gaps.push(format!(
            "{unmet} of {} rules (see --verbose)",
            table("rules").count()
        ));
    }
    (!gaps.is_empty()).then(|| gaps.join(", "))
}

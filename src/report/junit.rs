//! JUnit XML: a test case for each finding, and one for the run as a whole.

use std::collections::HashMap;

use super::{Report, escaped, text};
use crate::finding::Finding;

/// GitLab shows only the first of the cases that have one name.
fn names(findings: &[Finding]) -> Vec<String> {
    let plain = |it: &Finding| format!("{}: {}", it.kind, it.message);
    let (mut plain_names, mut given) = (HashMap::<_, u32>::new(), HashMap::<_, u32>::new());
    findings
        .iter()
        .for_each(|it| *plain_names.entry(plain(it)).or_default() += 1);
    let name = |finding: &Finding| {
        let mut name = plain(finding);
        if plain_names[&name] > 1 {
            name += &finding.places();
        }
        let count = given.entry(name.clone()).or_default();
        *count += 1;
        match *count {
            1 => name,
            count => format!("{name} ({count})"),
        }
    };
    findings.iter().map(name).collect()
}

pub(super) fn report(report: &Report) -> String {
    let class = escaped(&format!("ctxcheck.{}", report.command));
    let case = |name: &str, body: String| {
        let name = escaped(name);
        format!("    <testcase classname=\"{class}\" name=\"{name}\">\n{body}    </testcase>\n")
    };
    let output = |text: &str| format!("      <system-out>{}</system-out>\n", escaped(text));

    let mut cases = String::new();
    for (finding, name) in report.findings.iter().zip(names(&report.findings)) {
        let (kind, shown) = (finding.kind, text::finding(finding, false));
        let body = if finding.is_error() {
            let (message, shown) = (escaped(&finding.message), escaped(&shown));
            format!("      <failure type=\"{kind}\" message=\"{message}\">{shown}</failure>\n")
        } else {
            output(&shown)
        };
        cases += &case(&name, body);
    }
    let error = |why: &String| format!("      <error message=\"{}\"/>\n", escaped(why));
    let mut body: String = report.unchecked.iter().map(error).collect();
    body += &output(&format!("{}\n{}", report.summary, text::coverage(report)));
    cases += &case(&report.subject, body);

    let tests = report.findings.len() + 1;
    let failures = report.findings.iter().filter(|one| one.is_error()).count();
    let errors = report.unchecked.iter().count();
    let totals = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\"");
    let suite = escaped(&report.subject);
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"ctxcheck\" {totals}>\n  \
         <testsuite name=\"{suite}\" {totals}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

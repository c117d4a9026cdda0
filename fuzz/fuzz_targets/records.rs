//! Any text, as the mock's record of a violation and as a suppression file.

#![no_main]

use ctxcheck::finding::{Finding, Suppressions};
use driver_mock::check::Violation;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (record, rules) = text.split_once('\n').unwrap_or((text, text));
    let rules = rules.parse::<Suppressions>();
    if let Ok(violation) = serde_json::from_str::<Violation>(record) {
        let finding = Finding::from(&violation);
        assert!(finding.to_string().contains(finding.kind.name()));
        rules.unwrap_or_default().line_covering(&finding, text);
    }
});

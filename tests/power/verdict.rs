//! What counts as caught, and as a clean fix.
//!
//! A case depends only on the seed and its index, so a shorter search is the start of the default
//! one, and what it finds, that finds too.

use ctxcheck::Check;
use ctxcheck::finding::Kind;
use ctxcheck::report::Verdict;

pub const FEW: u64 = 100;

/// Searches no further than it must.
#[track_caller]
pub fn assert_finds(check: Check, kind: Kind) {
    let (short, to_first_error) = (check.clone().cases(FEW), check.clone().fail_fast(true));
    let ever_longer = [short, check.clone().cases(5 * FEW), to_first_error, check];
    let is_found = ever_longer.iter().any(|check| {
        let report = check.run().unwrap();
        println!("{report}");
        report.findings.iter().any(|found| found.kind == kind)
    });
    assert!(is_found, "no {kind}");
}

/// Not even a note. `CTXCHECK_WHOLE_SEARCH` asks for all of the default search.
#[track_caller]
pub fn assert_clean(check: Check) {
    let report = match std::env::var_os("CTXCHECK_WHOLE_SEARCH") {
        Some(_) => check.run().unwrap(),
        None => check.cases(FEW).run().unwrap(),
    };
    assert!(
        report.verdict() == Verdict::Passed && report.findings.is_empty(),
        "\n{report}"
    );
}

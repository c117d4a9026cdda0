//! What `cargo mutants` runs: the generated search and nothing else.

use ctxcheck::Check;

#[test]
fn the_search_finds_nothing() {
    for name in ["ambient-api", "ambient-private", "ambient"] {
        let check = Check::named(name).unwrap().cases(3_000).fail_fast(true);
        let report = check.run().unwrap();
        report.assert_passed();
        assert!(report.findings.is_empty(), "{report}");
    }
}

//! What `cargo mutants` runs: generated programs and nothing else. It does not shrink.

use ctxcheck::Check;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

#[test]
fn generated_programs_find_nothing() {
    let checks = ["ambient", "ambient-private"].map(|name| Check::named(name).unwrap());
    let strategies = checks.each_ref().map(|check| check.programs().unwrap());
    let mut runner = TestRunner::deterministic();
    for (check, programs) in checks.iter().zip(&strategies).cycle().take(2_000) {
        let program = programs.new_tree(&mut runner).unwrap().current();
        let report = check.replay(&program).unwrap();
        assert!(report.findings.is_empty(), "{report}");
    }
}

//! Generated programs on `ambient`, against the contract. The input is the generator's randomness.

#![no_main]

use std::sync::LazyLock;

use ctxcheck::{Check, Programs};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

static CHECKS: LazyLock<[(Check, Programs); 3]> = LazyLock::new(|| {
    ["ambient", "ambient-private", "ambient-api"].map(|name| {
        let check = Check::named(name).unwrap();
        let programs = check.programs().unwrap();
        (check, programs)
    })
});

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (check, programs) = &CHECKS[usize::from(input.0) % CHECKS.len()];
    // The generator draws again after a senseless step, so it cannot be left with only zeros.
    let mut bytes = input.1.to_vec();
    bytes.extend(
        (0..1u64 << 13).flat_map(|n| (n * n).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes()),
    );
    let rng = TestRng::from_seed(RngAlgorithm::PassThrough, &bytes);
    let tree = programs.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng));
    let report = check.replay(&tree.unwrap().current()).unwrap();
    assert!(report.findings.is_empty(), "{report}");
});

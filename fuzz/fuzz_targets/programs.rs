//! The program parser: what it accepts prints and reads back the same, and `ambient` passes it.

#![no_main]

use ctxcheck::Check;
use ctxcheck::program::Program;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(program) = text.parse::<Program>() else {
        return;
    };
    let again: Program = program.to_string().parse().unwrap();
    assert_eq!(again.steps(), program.steps());
    assert_eq!(again.to_string(), program.to_string());
    // A program that makes no sense is refused, and one that does is survived.
    if let Ok(report) = Check::named("ambient").unwrap().replay(&program) {
        assert!(report.findings.is_empty(), "{report}");
    }
});

//! Random search finds each bug in NPP contexts and routing.

use ctxcheck::Check;
use ctxcheck::finding::Kind;

/// `CTXCHECK_SEEDS=100` is the full measurement.
fn found_for_every_seed(name: &str, kind: Kind) {
    let seeds = std::env::var("CTXCHECK_SEEDS").map_or(5, |count| count.parse().unwrap());
    let check = Check::named(&format!("specimen:{name}")).unwrap();
    let steps = (0..seeds).map(|seed| {
        let report = check.clone().seed(seed).fail_fast(true).run().unwrap();
        let kinds: Vec<_> = report.findings.iter().map(|finding| finding.kind).collect();
        assert_eq!(kinds, [kind], "{report}");
        let steps = report.findings[0]
            .trace
            .as_ref()
            .unwrap()
            .program
            .steps()
            .len();
        assert!(steps <= 6, "{report}");
        steps
    });
    println!("{name}: {seeds} seeds, at most {:?} steps", steps.max());
}

#[test]
fn npp_shared_across_devices() {
    found_for_every_seed("npp-shared-across-devices", Kind::WrongNppContext);
}

#[test]
fn npp_stale_stream() {
    found_for_every_seed("npp-stale-stream", Kind::WrongNppContext);
}

#[test]
fn copy_not_routed() {
    found_for_every_seed("copy-not-routed", Kind::WrongRoute);
}

#[test]
fn inplace_allreduce_not_routed() {
    found_for_every_seed("inplace-allreduce-not-routed", Kind::WrongRoute);
}

#[test]
fn launch_before_routing() {
    found_for_every_seed("launch-before-routing", Kind::Race);
}

#[test]
fn npp_breaks_capture() {
    found_for_every_seed("npp-breaks-capture", Kind::BrokenCapture);
}

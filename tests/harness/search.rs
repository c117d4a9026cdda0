use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ctxcheck::Check;
use ctxcheck::ambient::{self, Ambient};
use ctxcheck::contract::Options;
use ctxcheck::driver::{Device, Driver};
use ctxcheck::finding::Kind;
use ctxcheck::program::Program;
use ctxcheck::report::{Format, Report, Verdict};
use ctxcheck::subject::{self, Subject};
use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};

use crate::seeds;

fn named(name: &str) -> Check {
    Check::named(name).unwrap()
}

fn only_program(report: &Report) -> &Program {
    assert_eq!(report.findings.len(), 1, "{report}");
    &report.findings[0].trace.as_ref().unwrap().program
}

fn kinds(program: &Program) -> Vec<&'static str> {
    program.steps().iter().map(|step| step.kind()).collect()
}

#[test]
fn ambient_passes_with_every_step_and_rule_exercised() {
    // The frozen sample has every form of step that the format has.
    let every_form: Program = include_str!("../formats/program-v1.ctx").parse().unwrap();
    for name in ["ambient", "ambient-private"] {
        let report = named(name).cases(600).jobs(2).run().unwrap();
        report.assert_passed();
        assert_eq!(report.findings, [], "not even a note");
        assert!(report.to_string().lines().count() <= 6, "{report}");
        assert!(report.counts["total"]["steps"] >= 20 * 600, "{report}");
        assert!(
            report.counts["rules"].values().all(|&count| count > 0),
            "{report}"
        );
        assert!(report.counts["total"]["overlaps"] >= 100, "{report}");
        assert!(report.counts["total"]["captures"] >= 500, "{report}");
        // `ambient` has no operations of its own to call.
        for kind in kinds(&every_form)
            .into_iter()
            .filter(|&kind| kind != "call")
        {
            assert!(
                report.counts["steps"].contains_key(kind),
                "no {kind} in {report}"
            );
        }
    }
}

#[test]
fn the_rest_of_ambients_api_passes_with_every_operation_run() {
    let report = named("ambient-api").cases(400).jobs(2).run().unwrap();
    report.assert_passed();
    assert_eq!(report.findings, [], "not even a note");
    assert_eq!(report.counts["operations"].len(), 8, "{report}");
}

#[test]
fn a_stream_kept_past_its_last_use_is_noted_only_if_the_library_promises_otherwise() {
    struct Pooling(Ambient, Mutex<Vec<ambient::Stream>>, bool);
    impl Subject for Pooling {
        fn contract(&self) -> Options {
            let mut options = Options::default();
            options.frees_promptly = self.2;
            options
        }

        fn make_stream(&self, device: Device) -> subject::Result<subject::Stream> {
            let stream = self.0.make_stream(device, Default::default())?;
            self.1.lock().unwrap().push(stream.clone());
            Ok(subject::Stream::new(stream.handle(), stream))
        }
    }
    let program = "ctxcheck 1\nstream a on gpu0\nt0: drop a".parse().unwrap();
    let kinds = [false, true].map(|promises| {
        let start = move |driver| {
            let ambient = Ambient::builder().build(driver)?;
            Ok(Pooling(ambient, Mutex::default(), promises))
        };
        let report = Check::new("pool", start).replay(&program).unwrap();
        Vec::from_iter(report.findings.iter().map(|finding| finding.kind))
    });
    assert_eq!(kinds, [vec![], vec![Kind::Leak]]);
}

#[test]
fn a_misspelt_operation_is_refused_and_another_librarys_is_skipped() {
    let replay = |operation| {
        let text = format!("ctxcheck 1\nt0: use gpu0\nt0: call {operation}");
        named("specimen:decode-not-awaited").replay(&text.parse().unwrap())
    };
    let refusal = replay("decod").unwrap_err().to_string();
    assert!(refusal.ends_with("did you mean `decode`?"), "{refusal}");
    assert_eq!(replay("upload").unwrap().counts["skipped"]["call"], 1);
}

#[test]
fn each_specimen_is_found_and_shrunk_for_every_seed() {
    let specimens: [(_, _, &[_]); 3] = [
        (
            "specimen:use-lost",
            Kind::StreamNotRestored,
            &["use", "with", "end"],
        ),
        (
            "specimen:init-leaves-context",
            Kind::ContextChanged,
            &["init"],
        ),
        ("specimen:decode-not-awaited", Kind::Race, &["use", "call"]),
    ];
    for (name, kind, steps) in specimens {
        for seed in seeds() {
            let report = named(name).seed(seed).fail_fast(true).run().unwrap();
            let program = only_program(&report);
            assert_eq!(report.findings[0].kind, kind, "{report}");
            // Foreign code can give the thread its context as well as `use` can.
            let shrunk = kinds(program).join(" ").replace("foreign set", "use");
            assert_eq!(shrunk, steps.join(" "), "{report}");
            let text = program.to_string();
            assert!(!text.contains("t1") && !text.contains("gpu1"), "{report}");
        }
    }
}

#[test]
fn the_ways_in_which_one_bug_shows_fold_into_one_finding() {
    let report = named("specimen:use-lost").cases(500).run().unwrap();
    assert_eq!(kinds(only_program(&report)), ["use", "with", "end"]);
    assert!(report.findings[0].count > 5, "{report}");
}

#[test]
fn a_report_depends_on_the_seed_and_not_on_the_jobs() {
    for name in ["specimen:use-lost", "specimen:decode-not-awaited"] {
        let json = |seed, jobs| {
            let report = named(name).cases(150).seed(seed).jobs(jobs).run();
            report.unwrap().render(Format::Json)
        };
        assert_eq!(json(7, 1), json(7, 3));
        assert_ne!(json(7, 1), json(8, 1));
    }
}

#[test]
fn shards_add_up_to_one_run() {
    let check = named("specimen:use-lost").cases(200);
    let whole = check.run().unwrap();
    let shards = [1, 2, 3].map(|index| check.clone().shard(index, 3).run().unwrap());
    let steps = |report: &Report| report.counts["total"]["steps"];
    assert_eq!(shards.iter().map(steps).sum::<u64>(), steps(&whole));
    let found = |reports: &[Report]| -> (BTreeSet<_>, u64) {
        let all = || reports.iter().flat_map(|report| &report.findings);
        (
            all().map(|one| one.kind).collect(),
            all().map(|one| one.count).sum(),
        )
    };
    assert_eq!(found(&shards), found(&[whole]));
}

#[test]
fn the_enumeration_finds_a_bug_at_its_depth_and_not_before() {
    let search = |depth| {
        let check = named("specimen:use-lost").devices(1).threads(1);
        check.exhaustive(depth).run().unwrap()
    };
    search(2).assert_passed();
    assert_eq!(kinds(only_program(&search(3))), ["use", "with", "end"]);
}

#[test]
fn reused_threads_take_the_same_steps_as_fresh_ones() {
    let steps = |name| {
        let report = named(name)
            .devices(2)
            .threads(2)
            .exhaustive(2)
            .run()
            .unwrap();
        report.assert_passed();
        let tables = ["steps", "skipped"].map(|table| report.counts.get(table));
        tables
            .into_iter()
            .flatten()
            .flat_map(|table| table.values())
            .sum::<u64>()
    };
    // Only `ambient` is run on reused threads.
    assert_eq!(steps("ambient"), steps("specimen:use-lost"));
}

#[test]
fn the_strategy_shrinks_under_proptest() {
    let check = named("specimen:use-lost");
    let config = Config {
        cases: 2000,
        max_shrink_iters: 10_000,
        failure_persistence: None,
        ..Config::default()
    };
    let rng = proptest::test_runner::TestRng::deterministic_rng(config.rng_algorithm);
    let result =
        TestRunner::new_with_rng(config, rng).run(
            &check.programs().unwrap(),
            |program| match check.replay(&program).unwrap().verdict() {
                Verdict::Failed => Err(TestCaseError::fail("a finding")),
                _ => Ok(()),
            },
        );
    let Err(TestError::Fail(_, program)) = result else {
        panic!("{result:?}");
    };
    assert_eq!(kinds(&program), ["use", "with", "end"]);
}

#[test]
fn a_subject_that_takes_no_step_does_not_pass() {
    struct Idle;
    impl Subject for Idle {}
    let report = Check::new("idle", |_| Ok(Idle)).cases(20).run().unwrap();
    assert_eq!(report.verdict(), Verdict::Unchecked, "{report}");
    assert!(report.counts["skipped"]["use"] > 0);
}

#[test]
fn a_subject_that_will_not_start_is_no_finding() {
    struct Never;
    impl Subject for Never {}
    let start = |_| Err::<Never, _>(subject::Error::Failed("no licence".into()));
    let error = Check::new("never", start).run().unwrap_err();
    assert_eq!(error.to_string(), "the subject would not start: no licence");
}

#[test]
fn a_failure_that_does_not_repeat_is_neither_a_finding_nor_a_pass() {
    struct Once(Arc<AtomicBool>);
    impl Subject for Once {
        fn init(&self, _: Device) -> subject::Result {
            match self.0.swap(true, Ordering::Relaxed) {
                true => Ok(()),
                false => Err(subject::Error::Failed("only the first time".into())),
            }
        }
    }
    let failed = Arc::<AtomicBool>::default();
    let start = move |driver: Arc<dyn Driver>| Ok(driver.init().map(|()| Once(failed.clone()))?);
    let report = Check::new("once", start)
        .faults(false)
        .cases(20)
        .run()
        .unwrap();
    assert_eq!(report.verdict(), Verdict::Unchecked, "{report}");
}

#[test]
fn the_deepest_nesting_runs() {
    let text = format!(
        "ctxcheck 1\n{}",
        "t0: with gpu0\nt0: with gpu1\n".repeat(500)
    );
    let report = named("ambient").replay(&text.parse().unwrap()).unwrap();
    report.assert_passed();
    let deeper = named("ambient").replay(&(text + "t0: push gpu0").parse().unwrap());
    assert_eq!(
        deeper.unwrap_err().to_string(),
        "step 1001: scopes nest at most 1000 deep"
    );
}

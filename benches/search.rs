//! Steps a second of `check ambient` on one job, beside proptest-state-machine with channels.
//!
//! `cargo bench --bench search --features bench-baseline`

use std::hint::black_box;
use std::time::{Duration, Instant};

use ctxcheck::{Check, baseline};
use proptest::strategy::Strategy;
use proptest::test_runner::TestRunner;

const ROUNDS: usize = 5;
const PROGRAMS: usize = 1_000;

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

fn main() -> Result<(), ctxcheck::Error> {
    let check = Check::named("ambient")?;
    let strategy = check.programs()?;
    let (mut usual, mut same, mut own) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let mut runner = TestRunner::deterministic();
        let mut time = Duration::ZERO;
        let programs = timed(&mut time, || {
            let programs = std::iter::repeat_with(|| baseline::draw(&mut runner));
            let programs: Vec<_> = programs.flatten().take(PROGRAMS).collect();
            assert!(programs.iter().all(baseline::passes));
            programs
        });
        let steps = programs.iter().map(|one| one.steps().len()).sum::<usize>() as f64;
        usual.push(steps / time.as_secs_f64());

        // The very same programs, and the cost of drawing as many of the harness's own.
        let mut time = Duration::ZERO;
        timed(&mut time, || {
            (0..PROGRAMS).for_each(|_| drop(black_box(strategy.new_tree(&mut runner))));
            assert!(programs.iter().all(baseline::passes_in_the_harness));
        });
        same.push(steps / time.as_secs_f64());

        let mut time = Duration::ZERO;
        let search = check.clone().cases(PROGRAMS as u64).seed(round as u64);
        let report = timed(&mut time, || search.run())?;
        report.assert_passed();
        own.push(report.counts["total"]["steps"] as f64 / time.as_secs_f64());
    }
    let (usual, same, own) = (median(usual), median(same), median(own));
    println!("proptest-state-machine and channels {usual:8.0} steps/s");
    println!(
        "the harness, on the same programs   {same:8.0} steps/s, {:.1} times",
        same / usual
    );
    println!(
        "check ambient --jobs 1              {own:8.0} steps/s, {:.1} times",
        own / usual
    );
    Ok(())
}

//! Every schedule of a program's last two steps, up to a number of preemptions.
//!
//! How many calls a step makes depends on the schedule, so each run says whether to go further.

use crate::program::{Preemption, Program};
use crate::runner::{Error, Run, Runner};

/// Runs them all, as one program of the search. It stops at the first that has an error.
pub(super) fn run_all(
    runner: &dyn Runner,
    program: &Program,
    devices: u32,
    most_preemptions: u32,
) -> Result<Run, Error> {
    let mut all = Run::default();
    let mut program = program.clone();
    program
        .steps
        .iter_mut()
        .for_each(|step| step.preemptions.clear());
    let run = |program: &Program| runner.run(program, devices);
    add_preemption(&mut program, 0..most_preemptions as usize, &run, &mut all)?;
    all.coverage.programs = 1;
    Ok(all)
}

/// The two steps take turns at being preempted.
fn add_preemption(
    program: &mut Program,
    mut turns: std::ops::Range<usize>,
    run: &impl Fn(&Program) -> Result<Run, Error>,
    all: &mut Run,
) -> Result<(), Error> {
    let Some(turn) = turns.next() else {
        return Ok(());
    };
    let index = program.steps.len() - 2 + turn % 2;
    let earlier = program.steps[index].preemptions.clone();
    for point in earlier.last().map_or(0, |last| last.0) + 1.. {
        program.steps[index].preemptions = [&earlier[..], &[Preemption(point)]].concat();
        let Run { findings, coverage } = run(program)?;
        let took_place = coverage.overlaps > 0
            && coverage.unpreempted.is_empty()
            && coverage.unsupported.is_empty();
        all.coverage.add(coverage);
        for finding in findings {
            if !all.findings.iter().any(|known| known.kind == finding.kind) {
                all.findings.push(finding);
            }
        }
        if !took_place || all.findings.iter().any(|it| it.is_error()) {
            break;
        }
        add_preemption(program, turns.clone(), run, all)?;
    }
    program.steps[index].preemptions = earlier;
    Ok(())
}

//! Asks a GPU for its answers to generated programs. GPU time is dear, so nothing that goes wrong
//! loses the answers so far.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::calls::Api;
use super::recording::Recording;
use super::runner::{ProgramRunner, WorkerConfig};
use super::step::{Argument, LOST, Program, SKIPPED, Step};
use super::{Conform, generate};
use crate::report::Report;

/// Which programs to ask about.
#[derive(Clone, Copy)]
pub(crate) struct RecordOptions {
    pub seed: u64,
    pub cases: u64,
    /// None for both, in turn.
    pub api: Option<Api>,
    /// No program is started after this long.
    pub time: Option<Duration>,
}

impl RecordOptions {
    fn api_of(&self, index: u64) -> Api {
        self.api
            .unwrap_or([Api::Driver, Api::Runtime][index as usize % 2])
    }
}

pub(super) struct RecordingRun {
    pub recording: Recording,
    /// Why jobs stopped early.
    pub failures: BTreeSet<String>,
    options: RecordOptions,
    took: Duration,
    contexts: u64,
    unsteady: u64,
    /// The steps at which the driver crashed or hung.
    lost: Vec<String>,
}

enum Asked {
    Answered(Program),
    Flaky,
    TooLate,
}

/// A call, and which of its arguments are null.
fn nulls(step: &Step) -> (&'static str, Vec<bool>) {
    let nulls = step
        .arguments
        .iter()
        .map(|argument| *argument == Argument::Null);
    (step.call.name, nulls.collect())
}

impl RecordingRun {
    pub(super) fn take(
        gpu: &WorkerConfig,
        conform: &Conform,
        options: RecordOptions,
        blank: Recording,
    ) -> Self {
        let start = Instant::now();
        let mut survey = Self {
            recording: blank,
            failures: BTreeSet::new(),
            options,
            took: Duration::ZERO,
            contexts: 0,
            unsteady: 0,
            lost: Vec::new(),
        };
        let (contexts, fatal_nulls) = (AtomicU64::new(0), Mutex::new(BTreeSet::new()));
        // Making a context stalls other processes, whose calls would then seem to block.
        let (own, sharing): (Vec<_>, Vec<_>) = (0..options.cases)
            .partition(|index| generate::has_own_process(options.api_of(*index), *index));
        for (indices, share_of_time) in [(sharing, 0.65), (own, 1.0)] {
            let ask = |runner: &mut ProgramRunner, index: &u64| {
                if options
                    .time
                    .is_some_and(|time| start.elapsed() > time.mul_f64(share_of_time))
                {
                    return Ok(Asked::TooLate);
                }
                let mut program = generate::program(options.api_of(*index), options.seed, *index);
                let fatal = || fatal_nulls.lock().expect("no job panics");
                program.retain(|step| !fatal().contains(&nulls(step)));

                let answered = runner.ask(&program);
                contexts.fetch_add(std::mem::take(&mut runner.contexts), Ordering::Relaxed);
                let Some(answered) = answered? else {
                    return Ok(Asked::Flaky);
                };
                // Each crash costs a new worker, so a null that caused one is not passed again.
                let crash = answered
                    .last()
                    .filter(|step| step.answer == LOST)
                    .map(nulls);
                fatal().extend(crash.filter(|(_, nulls)| nulls.contains(&true)));
                Ok(Asked::Answered(answered))
            };
            for (position, asked) in conform.each(gpu, &indices, 2 * options.cases, ask) {
                match asked {
                    Ok(Asked::Answered(program)) => survey.keep(indices[position], program),
                    Ok(Asked::Flaky) => survey.unsteady += 1,
                    Ok(Asked::TooLate) => {}
                    Err(reason) => _ = survey.failures.insert(reason),
                }
            }
        }
        Self {
            took: start.elapsed(),
            contexts: contexts.into_inner(),
            ..survey
        }
    }

    fn keep(&mut self, index: u64, mut program: Program) {
        let lost = program.pop_if(|step| step.answer == LOST);
        self.lost
            .extend(lost.map(|step| format!("case {index}, {step}")));
        program.retain(|step| step.answer != SKIPPED);
        let name = format!("case {index} of seed {}", self.options.seed);
        self.recording.programs.push((name, program));
    }

    pub(super) fn describe(&self, report: &mut Report) {
        let Self {
            options,
            took,
            contexts,
            unsteady,
            ..
        } = self;
        report.add("seed", options.seed.to_string());
        report.add(
            "cost",
            format!(
                "{} s on the GPU, with at most {contexts} contexts made",
                took.as_secs()
            ),
        );
        if *unsteady > 0 {
            report.add("unsteady", format!("{unsteady} programs were left out, as the GPU's answers changed from run to run"));
        }
        let missed = options.cases - unsteady - self.recording.programs.len() as u64;
        if missed > 0 {
            report.add("not run", format!("{missed} of {} programs", options.cases));
        }
        for reason in &self.failures {
            report.add("job lost", reason);
        }
        if !self.lost.is_empty() {
            report.add("cut short", self.lost.join("\n"));
        }
    }
}

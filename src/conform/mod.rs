//! Holds the model to a real driver's answers.
//!
//! Programs of raw driver calls run through the C interface of both drivers, each in worker
//! processes, and every status and value is compared.

mod calls;
mod difference;
mod generate;
mod record;
mod recording;
mod runner;
mod step;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use std::{env, thread};

use crate::dropin::DropIn;
use crate::report::Report;
use crate::runner::plural;
use difference::Difference;
pub(crate) use record::RecordOptions;
use record::RecordingRun;
use recording::Recording;
use runner::{ProgramRunner, WorkerConfig};
use step::{Step, needs_own_process};
pub(crate) use worker::serve;

/// A thinned recording keeps each outcome of each call this often.
const OCCURRENCES: u64 = 20;
/// Only so many differences are shrunk, as each try costs GPU time.
const MAX_SHRUNK: usize = 5;
/// Shrinking one difference asks the GPU at most this often.
const MAX_ATTEMPTS: usize = 300;
/// Each try of a program with a process of its own makes contexts.
const MAX_COSTLY_ATTEMPTS: usize = 12;

/// What both ways of comparing need.
pub(crate) struct Conform<'a> {
    /// A `ctxcheck` binary, to serve as the workers.
    pub executable: PathBuf,
    /// How many workers run at once.
    pub jobs: usize,
    /// Told of each program that has been run on either driver, and of how many runs there are.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl Conform<'_> {
    /// Generates programs and compares the model with this machine's GPU.
    pub(crate) fn with_gpu(
        &self,
        options: RecordOptions,
        record: Option<&Path>,
    ) -> Result<Report, String> {
        let gpu = self.gpu();
        let described = gpu.describe()?;
        let driver = described.strip_prefix(worker::REAL).ok_or(
            "the driver here is ctxcheck's own mock, whose answers prove nothing: use a GPU, or --against FILE",
        )?;
        record.map(Recording::check_writable).transpose()?;

        let run = RecordingRun::take(&gpu, self, options, driver);
        if run.recording.programs.is_empty() {
            return Err(run
                .failures
                .into_iter()
                .next()
                .unwrap_or("no program was run in time".into()));
        }
        record.map(|path| run.recording.save(path)).transpose()?;
        // Shrinking asks the GPU again, which a time limit leaves no room for.
        let shrink_on = options.time.is_none().then_some(&gpu);
        let mut report = self.compare(&run.recording, shrink_on, 2 * options.cases)?;
        run.describe(&mut report);
        Ok(report)
    }

    /// Compares the model with a recording, and may save the part of it that is worth keeping.
    pub(crate) fn with_recording(
        &self,
        path: &Path,
        thinned: Option<&Path>,
    ) -> Result<Report, String> {
        let mut recording = Recording::load(path)?;
        if let Some(thinned) = thinned {
            recording.thin(OCCURRENCES);
            recording.save(thinned)?;
        }
        self.compare(&recording, None, recording.programs.len() as u64)
    }

    fn gpu(&self) -> WorkerConfig {
        let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_else(|_| "0".into());
        let first = visible.split(',').next().unwrap_or_default();
        WorkerConfig {
            executable: self.executable.clone(),
            environment: vec![("CUDA_VISIBLE_DEVICES", first.into())],
        }
    }

    /// Runs `task` on the items. A job ends at its first error, and the others go on.
    fn each<I: Sync, O: Send>(
        &self,
        driver: &WorkerConfig,
        items: &[I],
        runs: u64,
        task: impl Fn(&mut ProgramRunner, &I) -> Result<O, String> + Sync,
    ) -> BTreeMap<usize, Result<O, String>> {
        let next = AtomicUsize::new(0);
        let job = || {
            let (mut runner, mut done) = (ProgramRunner::new(driver), Vec::new());
            while !matches!(done.last(), Some((_, Err(_)))) {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(index) else { break };
                done.push((index, task(&mut runner, item)));
                (self.progress)(runs);
            }
            done
        };
        thread::scope(|scope| {
            let jobs: Vec<_> = (0..self.jobs).map(|_| scope.spawn(job)).collect();
            jobs.into_iter()
                .flat_map(|job| job.join().expect("a job does not panic"))
                .collect()
        })
    }

    fn compare(
        &self,
        recording: &Recording,
        gpu: Option<&WorkerConfig>,
        runs: u64,
    ) -> Result<Report, String> {
        // Its folder for records goes at once, so that Ctrl-C leaves nothing behind.
        let environment = DropIn::new(1)
            .map_err(|error| error.to_string())?
            .environment();
        let mut model = WorkerConfig {
            executable: self.executable.clone(),
            environment,
        };
        model.environment.push(("CUDA_VISIBLE_DEVICES", "0".into()));
        if !model.describe()?.starts_with(worker::MOCK) {
            return Err("the mock could not be put in front of this machine's driver".into());
        }
        let differ = |runner: &mut ProgramRunner, expected: &[Step]| {
            Ok(Difference::between(expected, &runner.run(expected)?))
        };
        let differences = self.each(&model, &recording.programs, runs, |runner, (_, program)| {
            differ(runner, program)
        });
        let differences: Vec<_> = differences.into_values().collect::<Result<_, _>>()?;

        let mut report = Report::new("conform", format!("the model against {}", recording.driver));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let mut agreed = 0;
        for ((name, program), difference) in recording.programs.iter().zip(differences) {
            let same = difference
                .as_ref()
                .map_or(program.len(), |found| found.program.len() - 1);
            for step in program[..same].iter().filter(|step| step.reached_driver()) {
                agreed += 1;
                report.count("statuses", &recording::outcome(step).1, 1);
            }
            if let Some(found) = difference {
                groups
                    .entry(found.signature())
                    .or_default()
                    .push((name, found));
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|alike| std::cmp::Reverse(alike.len()));
        let mut runners = gpu.map(|gpu| (ProgramRunner::new(gpu), ProgramRunner::new(&model)));
        for (rank, alike) in groups.iter().enumerate() {
            let (name, shortest) = alike
                .iter()
                .min_by_key(|(_, found)| found.program.len())
                .expect("a group is not empty");
            let mut finding = match runners.as_mut().filter(|_| rank < MAX_SHRUNK) {
                Some((gpu, model)) => {
                    let own = needs_own_process(&shortest.program);
                    let retry = |program: &[Step]| match gpu.ask(program)? {
                        Some(expected) => differ(model, &expected),
                        None => Ok(None),
                    };
                    let shrunk = shortest.clone().shrink(
                        retry,
                        if own {
                            MAX_COSTLY_ATTEMPTS
                        } else {
                            MAX_ATTEMPTS
                        },
                    )?;
                    shrunk.finding(&format!(
                        "{name}, shrunk from {} steps",
                        shortest.program.len()
                    ))
                }
                None => shortest.finding(name),
            };
            finding.count = alike.len() as u64;
            report.findings.push(finding);
        }
        let differing: usize = groups.iter().map(Vec::len).sum();
        let programs = plural(recording.programs.len() as u64, "program");
        report.summary =
            format!("{agreed} driver calls agree, in {programs}, of which {differing} differ");
        report.unchecked = (agreed == 0).then(|| "no driver call was compared".into());
        Ok(report)
    }
}

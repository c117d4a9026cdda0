//! Holds the model to a real driver's answers.
//!
//! Programs of raw driver and runtime calls run through the C interfaces of both, each in worker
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
pub(crate) use calls::Api;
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

/// The files that may hold the runtime, if the user names none.
const RUNTIMES: [&str; 2] = ["libcudart.so.13", "libcudart.so.12"];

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
        mut options: RecordOptions,
        cudart: Option<&Path>,
        record: Option<&Path>,
    ) -> Result<Report, String> {
        let mut gpu = self.gpu();
        let described = gpu.inquire(worker::DESCRIBE)?;
        let driver = described.strip_prefix(worker::REAL).ok_or(
            "the driver here is ctxcheck's own mock, whose answers prove nothing: use a GPU, or --against FILE",
        )?;
        record.map(Recording::check_writable).transpose()?;

        let mut blank = Recording {
            driver: driver.into(),
            ..Recording::default()
        };
        let mut no_runtime = None;
        if options.api != Some(Api::Driver) {
            match find_runtime(&gpu, cudart) {
                Ok((file, version)) => (gpu.runtime, blank.runtime) = (Some(file), Some(version)),
                Err(reason) if options.api.is_some() || cudart.is_some() => return Err(reason),
                Err(reason) => (options.api, no_runtime) = (Some(Api::Driver), Some(reason)),
            }
        }

        let run = RecordingRun::take(&gpu, self, options, blank);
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
        if let Some(reason) = no_runtime {
            report.add("no runtime", reason);
        }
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
            runtime: None,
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
            runtime: (recording.runtime)
                .map(|version| format!("libcudart.so.{}", version / 1000).into()),
        };
        model.environment.push(("CUDA_VISIBLE_DEVICES", "0".into()));
        if !model.inquire(worker::DESCRIBE)?.starts_with(worker::MOCK) {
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
        let (mut agreed, mut of_runtime) = (0, 0);
        for ((name, program), difference) in recording.programs.iter().zip(differences) {
            let same = difference
                .as_ref()
                .map_or(program.len(), |found| found.program.len() - 1);
            for step in program[..same].iter().filter(|step| step.reached_cuda()) {
                agreed += 1;
                of_runtime += u64::from(step.call.is_runtimes());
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
        let mut calls = format!("{} driver calls", agreed - of_runtime);
        if let Some(version) = recording.runtime {
            calls = format!("{of_runtime} runtime calls and {calls}");
            report.add(
                "runtime",
                format!("libcudart {}.{}", version / 1000, version % 1000 / 10),
            );
        }
        report.summary = format!("{calls} agree, in {programs}, of which {differing} differ");
        report.unchecked = (agreed == 0).then(|| "no driver call was compared".into());
        Ok(report)
    }
}

/// The first libcudart that a worker can use, and its version.
fn find_runtime(gpu: &WorkerConfig, named: Option<&Path>) -> Result<(PathBuf, u32), String> {
    let mut reasons = Vec::new();
    for file in named.map_or(RUNTIMES.map(Path::new).into(), |file| vec![file]) {
        let config = WorkerConfig {
            runtime: Some(file.into()),
            ..gpu.clone()
        };
        let version = config.inquire(worker::RUNTIME_VERSION);
        match version.and_then(|it| it.parse().map_err(|_| format!("`{it}` is no version"))) {
            Ok(version) => return Ok((file.into(), version)),
            Err(reason) => reasons.push(reason),
        }
    }
    Err(format!(
        "{}; name a libcudart with --cudart FILE",
        reasons.join(", and ")
    ))
}

//! A whole search: saved failures, then generated or enumerated programs, then the report.

use std::ops::ControlFlow;
use std::path::PathBuf;

use super::cases::{self, Case};
use super::check::{Check, DEFAULT_DEVICES};
use super::enumerate::{Enumeration, STREAMS_PER_DEVICE};
use super::findings::Findings;
use super::reduce::Reducer;
use super::schedules;
use super::signature::signature;
use super::store;
use crate::finding::Finding;
use crate::program::Program;
use crate::report::{Report, shell_word};
use crate::runner::{Backend, Coverage, Error, Run, Runner, plural};

impl Check {
    /// Searches, and shrinks each distinct finding. An `Err` means that nothing could be checked.
    pub fn run(&self) -> Result<Report, Error> {
        let runner = &*self.runner()?;
        let mut report = Report::new("check", self.title(runner, self.devices));
        let saved = self.run_saved(runner, &mut report);
        let reducer = Reducer::new(runner, self.devices, self.jobs, &self.interrupted);
        let save = |finding: &Finding, ending: &str| self.save_as_found(finding, ending);
        let mut findings = Findings::new(reducer, &save);
        let mut coverage = Coverage::default();
        let (cases, total) = self.own_cases(runner);
        let searched = match self.fail_fast && !saved.is_empty() {
            true => Ok(()),
            false => self.search(runner, (cases, total), &mut findings, &mut coverage),
        };
        coverage.describe(&mut report);
        coverage.describe_unused(runner.profile(), &mut report);
        self.describe(runner, &mut report);

        // A symptom that no rule covers may have shrunk to a cause that one does.
        for mut finding in self.wanted(findings.distinct) {
            finding.add("subject", &report.subject);
            self.save_finding(runner, &mut finding);
            report.findings.push(finding);
        }
        // The search's account of a bug stands in for a saved one's, so that the same seed gives
        // the same report whatever earlier runs have saved.
        let found: Vec<_> = report.findings.iter().map(signature).collect();
        let others = saved
            .into_iter()
            .filter(|one| !found.contains(&signature(one)));
        report.findings.extend(others);
        report.details.extend(self.policy.summary());

        let mut flakes = findings.unrepeatable.iter();
        if let Some((finding, origin)) = flakes.find(|(one, _)| !found.contains(&signature(one))) {
            let (kind, message) = (finding.kind, &finding.message);
            report.unchecked = Some(format!(
                "{origin} failed, but not again from a fresh start; does the subject keep state \
                 in statics?\n{kind}: {message}"
            ));
        }
        if coverage.programs < total {
            let cause = match searched {
                Err(error) if report.findings.is_empty() => return Err(error),
                Err(error) => error.0,
                Ok(()) if self.is_interrupted() => "interrupted".into(),
                Ok(()) => "stopped at the first error".into(),
            };
            let done = coverage.programs;
            report.unchecked = Some(format!(
                "cut short after {done} of {total} programs: {cause}"
            ));
        } else if total == 0 {
            report.unchecked = Some("this shard has no programs".into());
        }
        Ok(report)
    }

    /// The errors that this subject's saved programs still show.
    fn run_saved(&self, runner: &dyn Runner, report: &mut Report) -> Vec<Finding> {
        let mut errors = Vec::new();
        let Some(folder) = self.save.as_ref().filter(|folder| folder.is_dir()) else {
            return errors;
        };
        let mut pass_over = |error: Error| report.add("passed over", error.0);
        for file in store::find(folder)
            .map_err(&mut pass_over)
            .unwrap_or_default()
        {
            let Ok(program) = store::load(&file).map_err(&mut pass_over) else {
                continue;
            };
            if program.subject.as_ref() != Some(&self.name) || self.is_interrupted() {
                continue;
            }
            let named = |error| Error(format!("{}: {error}", file.display()));
            let run = self.run_as_it_is(runner, &program).map_err(named);
            let Ok(run) = run.map_err(&mut pass_over) else {
                continue;
            };
            for mut finding in run.findings.into_iter().filter(Finding::is_error) {
                finding.add("saved", file.display().to_string());
                errors.push(finding);
            }
        }
        errors
    }

    /// This shard's cases, and their number.
    fn own_cases(&self, runner: &dyn Runner) -> (Box<dyn Iterator<Item = Case> + Send>, u64) {
        let (first, stride) = (self.shard.0 - 1, self.shard.1);
        let share = |total: u64| total.saturating_sub(first).div_ceil(stride);
        let Some(depth) = self.exhaustive else {
            let total = self.cases.unwrap_or(runner.default_cases());
            let indices = (first..total).step_by(stride as usize);
            let cases = indices.map(|index| Case {
                index,
                program: None,
            });
            return (Box::new(cases), share(total));
        };
        let all = Enumeration::new(self.devices, self.threads, depth);
        let overlaps = self.enumerates_overlaps(runner);
        let overlaps = overlaps.then(|| all.clone().overlaps(runner.profile().clone()));
        let overlaps = overlaps.into_iter().flatten();
        let total = all.total() + overlaps.clone().count() as u64;
        let cases = (0..)
            .zip(all.chain(overlaps).map(Some))
            .map(|(index, program)| Case { index, program });
        let own = cases.skip(first as usize).step_by(stride as usize);
        (Box::new(own), share(total))
    }

    fn enumerates_overlaps(&self, runner: &dyn Runner) -> bool {
        self.most_preemptions() > 0 && runner.profile().capabilities.overlaps
    }

    fn search(
        &self,
        runner: &dyn Runner,
        (cases, total): (impl Iterator<Item = Case> + Send, u64),
        findings: &mut Findings<'_>,
        coverage: &mut Coverage,
    ) -> Result<(), Error> {
        let shape = self.shape(runner);
        let run = |cases: Vec<Case>| {
            let enumerated: Vec<_> = cases
                .iter()
                .filter_map(|case| case.program.as_ref())
                .collect();
            let has_schedules =
                |it: &Program| self.exhaustive.is_some() && !it.overlaps().is_empty();
            let is_quick = !enumerated.is_empty()
                && !enumerated.iter().any(|it| has_schedules(it))
                && !self.is_interrupted();
            let passed = is_quick.then(|| runner.run_enumerated(&enumerated, self.devices));
            let mut passed = passed.flatten().into_iter().flatten();
            let run_one = |Case { index, program }| {
                let program = program.unwrap_or_else(|| cases::draw(&shape, self.seed, index));
                let run = || match has_schedules(&program) {
                    true => schedules::run_all(runner, &program, self.devices, shape.preemptions),
                    false => runner.run(&program, self.devices),
                };
                let afresh = || (!self.is_interrupted()).then(run);
                let run = passed.next().map(Ok).or_else(afresh);
                (index, program, run)
            };
            cases.into_iter().map(run_one).collect()
        };
        let mut outcome = Ok(());
        let consume = |(index, program, run): (u64, _, Option<Result<_, _>>)| {
            let Some(run) = run else {
                return ControlFlow::Break(());
            };
            outcome = run.and_then(|run: Run| {
                for finding in self.wanted(run.findings) {
                    // Of a program with many schedules, it has the one that failed.
                    let failing = finding
                        .trace
                        .as_ref()
                        .map_or(&program, |it| &it.program)
                        .clone();
                    findings.add(&failing, finding, &self.origin(index))?;
                }
                coverage.add(run.coverage);
                Ok(())
            });
            if let Some(progress) = &self.progress {
                progress(coverage.programs, total);
            }
            let fails = |finding: &Finding| self.policy.fails(finding, &self.name);
            let has_failed = findings.distinct.iter().any(fails);
            match outcome.is_err() || self.fail_fast && has_failed {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        // Quick programs go in batches, so that handing them out does not cost more than they do.
        let batch = (runner.default_cases() / if self.exhaustive.is_some() { 150 } else { 300 })
            .max(1) as usize;
        cases::in_order(
            cases,
            (self.jobs.min(runner.most_jobs()), batch),
            run,
            consume,
        );
        outcome
    }

    fn origin(&self, index: u64) -> String {
        match self.exhaustive {
            Some(_) => format!("program {index} of the enumeration"),
            None => format!("case {index} of seed {}", self.seed),
        }
    }

    fn describe(&self, runner: &dyn Runner, report: &mut Report) {
        let threads = plural(self.threads.into(), "thread");
        let mut search = match self.exhaustive {
            None => format!("seed {}, up to {threads}", self.seed),
            Some(depth) => format!(
                "every program of use, with, end, push and pop to depth {depth}, up to symmetry;\n\
                 {threads}, {STREAMS_PER_DEVICE} streams on each device"
            ),
        };
        if self.exhaustive.is_some() && self.enumerates_overlaps(runner) {
            let most = plural(self.most_preemptions().into(), "preemption");
            search +=
                &format!(";\nthe last two steps also overlap, in every way with up to {most}");
        }
        if let (index, count @ 2..) = self.shard {
            search += &format!(", shard {index}/{count}");
        }
        report.add("search", search);
        runner.describe(self.devices, report);
    }

    fn add_header(&self, program: &mut Program) {
        program.subject = Some(self.name.clone());
        program.devices = Some(self.devices).filter(|&count| count != DEFAULT_DEVICES);
    }

    /// So that a search which is killed loses nothing. If it fails, `save_finding` says why.
    fn save_as_found(&self, finding: &Finding, ending: &str) -> Option<PathBuf> {
        let folder = self
            .save
            .as_ref()
            .filter(|_| self.policy.fails(finding, &self.name))?;
        let mut program = finding.trace.as_ref()?.program.clone();
        self.add_header(&mut program);
        store::save(folder, &format!("{}{ending}", finding.kind), &program).ok()
    }

    /// A finding that cannot be saved is still reported, with its whole program.
    fn save_finding(&self, runner: &dyn Runner, finding: &mut Finding) {
        let (is_error, kind) = (finding.is_error(), finding.kind);
        let script = is_error
            .then(|| runner.script(finding, self.devices))
            .flatten();
        let Some(trace) = &mut finding.trace else {
            return;
        };
        self.add_header(&mut trace.program);
        let Some(folder) = self.save.as_ref().filter(|_| is_error) else {
            return;
        };
        let has_faults = trace.program.steps.iter().any(|it| it.fault.is_some());
        let saved = store::save(folder, kind.name(), &trace.program);
        match &saved {
            Ok(file) if self.has_command => {
                let (flags, file) = (self.replay_flags(), file.to_string_lossy());
                let not_a_flag = if file.starts_with('-') { "./" } else { "" };
                let file = shell_word(&format!("{not_a_flag}{file}"));
                finding.add("replay", format!("ctxcheck replay {flags}{file}"));
                // Only the mock can fail a call of another process.
                let needs_mock = has_faults && runner.library().is_some();
                if self.backend == Backend::Model && !needs_mock {
                    finding.add("confirm", "add --backend cuda on a machine with a GPU");
                }
            }
            Ok(file) => finding.add("saved", file.display().to_string()),
            Err(error) => {
                let text = format!("{}: {error}\n{}", folder.display(), trace.program);
                finding.add("not saved", text);
            }
        }
        if let Some(script) = script {
            store::attach(finding, script, saved.map(|file| file.with_extension("py")));
        }
    }
}

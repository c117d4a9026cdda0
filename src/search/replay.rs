//! Running given programs as they are.

use super::check::Check;
use crate::contract::Contract;
use crate::finding::{Finding, Kind, Trace};
use crate::program::{Action, Line, Program, text};
use crate::report::Report;
use crate::runner::{Coverage, Error, Run, Runner, plural};

impl Check {
    /// Runs one program, with no shrinking and no saving.
    ///
    /// ```
    /// use ctxcheck::{Check, finding::Kind};
    ///
    /// let text = "ctxcheck 1\nstream a on gpu0\nt0: use a\nt0: with a\nt0: end";
    /// let report = Check::named("specimen:use-lost")?.replay(&text.parse()?)?;
    /// assert_eq!(report.findings[0].kind, Kind::StreamNotRestored);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn replay(&self, program: &Program) -> Result<Report, Error> {
        let runner = self.runner()?;
        let devices = self.devices_for(program);
        let run = self.replay_on(&*runner, program)?;
        let mut report = Report::new("replay", self.title(&*runner, devices));
        report.findings = run.findings;
        run.coverage.describe(&mut report);
        runner.describe(devices, &mut report);
        Ok(report)
    }

    fn devices_for(&self, program: &Program) -> u32 {
        let asked = program.devices.unwrap_or(self.devices);
        asked.max(program.devices_needed())
    }

    /// A saved failure must not pass just because its failing step was never taken.
    fn replay_on(&self, runner: &dyn Runner, program: &Program) -> Result<Run, Error> {
        let mut run = self.run_as_it_is(runner, program)?;
        if !run.findings.iter().any(Finding::is_error) {
            run.findings
                .extend(self.wanted(incomplete(&run.coverage, program)));
        }
        Ok(run)
    }

    pub(super) fn run_as_it_is(
        &self,
        runner: &dyn Runner,
        program: &Program,
    ) -> Result<Run, Error> {
        // Whether foreign code may release a context depends on which ones the subject uses.
        if let Err((line, invalid)) = Contract::validate(program, runner.profile().options) {
            let (what, index) = match line {
                Line::Declaration(index) => ("declaration", index),
                Line::Step(index) => ("step", index),
            };
            return Err(Error(format!("{what} {}: {}", index + 1, invalid.cause)));
        }
        refuse_misspelt_calls(runner, program)?;
        let devices = self.devices_for(program);
        let mut run = runner.replay(program, devices)?;
        run.findings = self.wanted(run.findings);
        let title = self.title(runner, devices);
        let name_subject = |finding: &mut Finding| finding.add("subject", &title);
        run.findings.iter_mut().for_each(name_subject);
        Ok(run)
    }
}

fn incomplete(coverage: &Coverage, program: &Program) -> Vec<Finding> {
    let note = |step: Option<usize>, message: String, help: &str| {
        let mut note = Finding::new(Kind::Incomplete, message);
        note.operation = step.map(|it| program.steps[it].kind().into());
        note.trace = Some(Trace {
            program: program.clone(),
            step,
            heading: String::new(),
            values: Vec::new(),
            remark: "not checked".into(),
        });
        note.add("mend", help);
        note
    };
    let about = |steps: &[usize], what: &str, help: &str| {
        let (first, others) = steps.split_first()?;
        let rest = match others.len() {
            0 => String::new(),
            count => format!(", nor {}", plural(count as u64, "later step")),
        };
        Some(note(
            Some(*first),
            format!("{what} step {}{rest}", first + 1),
            help,
        ))
    };
    let too_large = || "the program needs more devices than there are".into();
    let notes = [
        about(
            &coverage.unsupported,
            "the subject did not take",
            "replay it on a subject that can",
        ),
        about(
            &coverage.unstruck,
            "no driver call was made to fail in",
            "lower the call's number, or replay it on a subject whose calls can be made to fail",
        ),
        about(
            &coverage.unpreempted,
            "a preemption did not take place in",
            "lower the call's number; on a GPU, an adapter needs NVIDIA's libcupti",
        ),
        (coverage.too_large > 0).then(|| note(None, too_large(), "replay it on the model")),
    ];
    notes.into_iter().flatten().collect()
}

/// Another library's operation is skipped and counted, but a typo must not pass.
fn refuse_misspelt_calls(runner: &dyn Runner, program: &Program) -> Result<(), Error> {
    let profile = runner.profile();
    for (number, step) in (1..).zip(&program.steps) {
        if let Action::Call { operation, .. } = step.action
            && profile.operation(operation).is_none()
        {
            let known = profile.operations.iter().map(|(name, _)| name.as_str());
            let hint = text::suggestion(operation.as_str(), known);
            if !hint.is_empty() {
                let cause = format!("step {number}: the subject has no operation `{operation}`");
                return Err(Error(cause + &hint));
            }
        }
    }
    Ok(())
}

/// Replays files and folders. `check_for` is given the subject that a file names, if it names one.
#[cfg(feature = "cli")]
pub(crate) fn replay_files(
    paths: &[std::path::PathBuf],
    scripts: Option<&std::path::Path>,
    check_for: impl Fn(Option<&str>) -> Result<Check, Error>,
) -> Result<Report, Error> {
    use super::store;

    // A bad file stops the command before any has run.
    let mut programs = Vec::new();
    for path in paths {
        let files = store::find(path)?;
        if files.is_empty() {
            return Err(Error(format!("{}: no .ctx files in it", path.display())));
        }
        for file in files {
            let program = store::load(&file)?;
            let check = check_for(program.subject.as_deref());
            let check = check.map_err(|error| Error(format!("{}: {error}", file.display())))?;
            programs.push((file, program, check));
        }
    }

    let mut report = Report::new("replay", "");
    let mut runners = std::collections::BTreeMap::new();
    let mut coverage = Coverage::default();
    let mut most_devices = 1;
    let mut scripts_named = std::collections::BTreeMap::new();
    for (file, program, check) in &programs {
        if check.is_interrupted() {
            report.unchecked = Some("interrupted".into());
            break;
        }
        if !runners.contains_key(&check.name) {
            runners.insert(check.name.clone(), check.runner()?);
        }
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let file = file.display();
        let mut run = match check.replay_on(&*runners[&check.name], program) {
            Ok(run) => run,
            Err(error) if report.findings.iter().all(|it| it.kind == Kind::Incomplete) => {
                return Err(Error(format!("{file}: {error}")));
            }
            Err(error) => {
                report.unchecked = Some(format!("{file}: {error}"));
                continue;
            }
        };
        let has_found = run.findings.iter().any(|it| it.kind != Kind::Incomplete);
        if run.coverage.checked + run.coverage.too_large == 0 && !has_found {
            report.unchecked = Some(format!("{} took none of the steps of {file}", check.name));
        }
        for finding in &mut run.findings {
            finding.add("program", file.to_string());
            if let Some(folder) = scripts.filter(|_| finding.kind != Kind::Incomplete)
                && let Some(script) =
                    runners[&check.name].script(finding, check.devices_for(program))
            {
                // Programs in different folders may have one name, and each has many findings.
                let count = scripts_named.entry(stem.to_string()).or_insert(0);
                *count += 1;
                let name = match *count {
                    1 => format!("{stem}.py"),
                    _ => format!("{stem}.{count}.py"),
                };
                store::attach(
                    finding,
                    script,
                    std::fs::create_dir_all(folder).map(|()| folder.join(name)),
                );
            }
        }
        report.findings.append(&mut run.findings);
        coverage.add(run.coverage);
        most_devices = most_devices.max(check.devices_for(program));
    }
    report
        .findings
        .sort_by_key(|it| it.kind == Kind::Incomplete);
    let unchecked = report.unchecked.take();
    coverage.describe(&mut report);
    report.unchecked = unchecked.or(report.unchecked);
    // Which rules a search reached says something; which ones a given program has does not.
    report.counts.remove("rules");
    report.details.extend(
        programs
            .first()
            .and_then(|(.., check)| check.policy.summary()),
    );
    if let Some(runner) = runners.values().next() {
        let names: Vec<_> = runners
            .iter()
            .map(|(name, it)| it.library().unwrap_or(name))
            .collect();
        report.subject = format!("{} on {}", names.join(", "), runner.backend());
        runner.describe(most_devices, &mut report);
    }
    Ok(report)
}

//! Running given programs as they are.

use super::check::Check;
use crate::contract::Contract;
use crate::finding::Finding;
use crate::program::{Action, Line, Program, text};
use crate::report::Report;
use crate::runner::{Error, Run, Runner};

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
        let run = self.run_as_it_is(&*runner, program)?;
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
    let mut coverage = crate::runner::Coverage::default();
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
        let mut run = match check.run_as_it_is(&*runners[&check.name], program) {
            Ok(run) => run,
            Err(error) if report.findings.is_empty() => {
                return Err(Error(format!("{file}: {error}")));
            }
            Err(error) => {
                report.unchecked = Some(format!("{file}: {error}"));
                continue;
            }
        };
        if run.coverage.checked + run.coverage.too_large == 0 && run.findings.is_empty() {
            report.unchecked = Some(format!("{} took none of the steps of {file}", check.name));
        }
        for finding in &mut run.findings {
            finding.add("program", file.to_string());
            if let Some(folder) = scripts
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

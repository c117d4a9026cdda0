//! Turning failing cases into distinct, minimal findings.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use super::shrink::{Shrinker, bold_cuts};
use crate::finding::{Finding, Kind};
use crate::program::{Action, Exit, Program};
use crate::run::{Error, Runner, plural};

/// What makes a finding distinct.
pub(super) type Signature = (Kind, Option<String>);

pub(super) fn signature(finding: &Finding) -> Signature {
    (finding.kind, finding.operation.clone())
}

/// One fault shows in many ways, and most shrink to the same program. A way that did so gets this
/// many tries, in case a second fault shows in that way too.
const TRIES_FOR_A_SYMPTOM: u32 = 3;

/// A sighting that does not happen again must not stand for all the later ones.
const TRIES_FOR_A_FLAKE: u32 = 20;

#[derive(Default)]
struct Sighting {
    tries: u32,
    /// The index of the distinct finding that it last shrank to.
    cause: Option<usize>,
}

pub(super) struct Findings<'a> {
    runner: &'a dyn Runner,
    devices: u32,
    jobs: usize,
    interrupted: &'a AtomicBool,
    sightings: BTreeMap<Signature, Sighting>,
    /// What each attempt showed, where an attempt costs a process. Shrinking repeats many.
    attempts: RefCell<HashMap<Program, Vec<Finding>>>,
    pub(super) distinct: Vec<Finding>,
    /// Failures that did not happen again from a fresh start, with where they came from.
    pub(super) unrepeatable: Vec<(Finding, String)>,
}

/// A program, the finding that it is kept for, and the signatures of all that it shows.
struct Failure {
    program: Program,
    finding: Finding,
    shows: Vec<Signature>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        runner: &'a dyn Runner,
        devices: u32,
        jobs: usize,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            jobs: jobs.min(runner.most_jobs()),
            runner,
            devices,
            interrupted,
            sightings: BTreeMap::new(),
            attempts: RefCell::default(),
            distinct: Vec::new(),
            unrepeatable: Vec::new(),
        }
    }

    /// Counts a finding, and shrinks it if it may be new. `origin` says which case it was.
    pub(super) fn add(
        &mut self,
        program: &Program,
        seen: Finding,
        origin: &str,
    ) -> Result<(), Error> {
        let shown_as = signature(&seen);
        let sighting = self.sightings.entry(shown_as.clone()).or_default();
        sighting.tries += 1;
        let (tries, mut cause) = (sighting.tries, sighting.cause);
        let is_settled = cause.is_some_and(|cause| signature(&self.distinct[cause]) == shown_as);
        // Where each attempt costs a process, there is time for one.
        let most_tries = match cause {
            None => TRIES_FOR_A_FLAKE,
            Some(_) if self.runner.profile().is_remote() => 1,
            Some(_) => TRIES_FOR_A_SYMPTOM,
        };
        if !is_settled && tries <= most_tries {
            let minimal = match self.with_plain_ends(program, &seen) {
                Ok(Some((program, finding))) => {
                    return self.add_for(shown_as, &program, finding, origin);
                }
                Ok(None) => self.minimal(program, &shown_as),
                Err(error) => Err(error),
            };
            match minimal.inspect_err(|_| self.keep_as_seen(seen.clone(), origin))? {
                Some(minimal) => cause = Some(self.keep(minimal, program, origin)),
                None => self.unrepeatable.push((seen, origin.into())),
            }
            self.sightings.entry(shown_as).or_default().cause = cause;
        }
        if let Some(cause) = cause {
            self.distinct[cause].count += 1;
        }
        Ok(())
    }

    /// The same finding, if it does not need its scopes to be left by an error or a panic. This
    /// spares a subject in another process two more rounds of shrinking for each scope's fault.
    fn with_plain_ends(
        &self,
        program: &Program,
        seen: &Finding,
    ) -> Result<Option<(Program, Finding)>, Error> {
        let operation = seen.operation.as_deref().unwrap_or_default();
        if !self.runner.profile().is_remote() || !operation.starts_with("end by ") {
            return Ok(None);
        }
        let mut plain = program.clone();
        for step in &mut plain.steps {
            if let Action::End(exit) = &mut step.action {
                *exit = Exit::Normal;
            }
        }
        let operation = operation.replace(" by error", "").replace(" by panic", "");
        let wanted = (seen.kind, Some(operation));
        let failure = self.attempt(plain, &|finding| signature(finding) == wanted)?;
        Ok(failure.map(|failure| (failure.program, failure.finding)))
    }

    /// Adds a finding in place of one that showed otherwise, and has the same cause.
    fn add_for(
        &mut self,
        shown_as: Signature,
        program: &Program,
        seen: Finding,
        origin: &str,
    ) -> Result<(), Error> {
        let plain = signature(&seen);
        self.add(program, seen, origin)?;
        self.sightings.entry(shown_as).or_default().cause = self.sightings[&plain].cause;
        Ok(())
    }

    fn keep(&mut self, mut minimal: Finding, from: &Program, origin: &str) -> usize {
        let same = |known: &Finding| signature(known) == signature(&minimal);
        self.distinct.iter().position(same).unwrap_or_else(|| {
            let steps = plural(from.steps.len() as u64, "step");
            let how = match self.interrupted.load(Ordering::Relaxed) {
                true => "in part, ",
                false => "",
            };
            minimal.add("shrunk", format!("{how}from {steps}; {origin}"));
            minimal.count = 0;
            self.distinct.push(minimal);
            self.distinct.len() - 1
        })
    }

    /// The search is ending, by Ctrl-C or an error, and that must not cost a finding.
    fn keep_as_seen(&mut self, mut seen: Finding, origin: &str) {
        if !self
            .distinct
            .iter()
            .any(|it| signature(it) == signature(&seen))
        {
            seen.add("not shrunk", format!("nor run again; {origin}"));
            self.distinct.push(seen);
        }
    }

    fn minimal(&self, program: &Program, shown_as: &Signature) -> Result<Option<Finding>, Error> {
        let same = |finding: &Finding| signature(finding) == *shown_as;
        let Some(mut failure) = self.attempt(program.clone(), &same)? else {
            return Ok(None);
        };
        let profile = self.runner.profile();
        let step = failure.finding.trace.as_ref().and_then(|trace| trace.step);
        if let Some(step) = step.filter(|_| profile.is_remote()) {
            let mut cuts = bold_cuts(program, step, profile.options).into_iter();
            failure = cuts
                .find_map(|cut| self.attempt(cut, &same).ok()?)
                .unwrap_or(failure);
        }
        // First as it showed, so that it cannot slip into another fault that the case also has.
        let failure = self.shrink(failure, |_, _, _| false);
        let besides = failure.shows.clone();
        let is_cause = |best: &Failure, candidate: &Program, finding: &Finding| {
            !besides.contains(&signature(finding)) && self.explains(best, candidate, finding)
        };
        Ok(Some(self.shrink(failure, is_cause).finding))
    }

    /// Whether a failure is only a symptom of what a smaller program shows. It is if the fault
    /// came earlier in the same steps, or if plainer steps go wrong in the same way. With an
    /// earlier step gone the state is another, and a fault in it may be another too.
    fn explains(&self, failure: &Failure, smaller: &Program, finding: &Finding) -> bool {
        let program = &failure.program;
        // A real library's scope and setter are separate code: neither is the other's cause.
        let is_other_code = self.runner.profile().is_remote() && uses(smaller) > uses(program);
        // What is inside a scope only tells the manner of its end.
        let is_at_end = |it: &Finding| {
            it.operation
                .as_ref()
                .is_some_and(|it| it.starts_with("end"))
        };
        let is_plainer = finding.kind == failure.finding.kind
            && (smaller.steps.len() == program.steps.len()
                || is_at_end(finding) && is_at_end(&failure.finding))
            && !is_other_code;
        // A context becomes stray when the steps that name its device are cut.
        let is_earlier =
            program.steps.starts_with(&smaller.steps) && finding.kind != Kind::StrayContext;
        failure.finding.is_error() && finding.is_error() && (is_earlier || is_plainer)
    }

    fn attempt(
        &self,
        program: Program,
        wanted: &dyn Fn(&Finding) -> bool,
    ) -> Result<Option<Failure>, Error> {
        let known = self.attempts.borrow().get(&program).cloned();
        let findings = match known {
            Some(findings) => findings,
            None => self.runner.run(&program, self.devices)?.findings,
        };
        if self.runner.profile().is_remote() {
            self.attempts
                .borrow_mut()
                .insert(program.clone(), findings.clone());
        }
        let shows = findings.iter().map(signature).collect();
        let finding = findings.into_iter().find(wanted);
        Ok(finding.map(|finding| Failure {
            program,
            finding,
            shows,
        }))
    }

    /// Runs a candidate together with those that would follow if it passed, as most do. This only
    /// fills `attempts`, so the number of jobs makes no difference to the result.
    fn run_ahead(&self, candidate: &Program, shrinker: &Shrinker) {
        let is_new = |program: &Program| !self.attempts.borrow().contains_key(program);
        if self.jobs == 1 || !self.runner.profile().is_remote() || !is_new(candidate) {
            return;
        }
        let mut shrinker = shrinker.clone();
        let later = std::iter::from_fn(|| shrinker.propose()).filter(is_new);
        let programs: Vec<_> = [candidate.clone()]
            .into_iter()
            .chain(later)
            .take(self.jobs)
            .collect();
        let (runner, devices) = (self.runner, self.devices);
        let runs = std::thread::scope(|threads| {
            let start = |program| threads.spawn(move || runner.run(program, devices));
            let running: Vec<_> = programs.iter().map(start).collect();
            Vec::from_iter(running.into_iter().map(|thread| thread.join()))
        });
        for (program, run) in programs.into_iter().zip(runs) {
            if let Ok(Ok(run)) = run {
                self.attempts.borrow_mut().insert(program, run.findings);
            }
        }
    }

    /// A candidate must show the same finding, or one that `is_cause` takes in its place.
    fn shrink(
        &self,
        mut best: Failure,
        is_cause: impl Fn(&Failure, &Program, &Finding) -> bool,
    ) -> Failure {
        let mut shrinker = Shrinker::new(best.program.clone(), self.runner.profile().options);
        while let Some(candidate) = shrinker.propose() {
            if self.interrupted.load(Ordering::Relaxed) {
                break;
            }
            self.run_ahead(&candidate, &shrinker);
            let wanted = &|finding: &Finding| {
                signature(finding) == signature(&best.finding)
                    || is_cause(&best, &candidate, finding)
            };
            // A candidate that cannot be run must not cost the failure that is in hand.
            if let Ok(Some(smaller)) = self.attempt(candidate.clone(), wanted) {
                shrinker.accept(smaller.program.clone());
                best = smaller;
            }
        }
        best
    }
}

fn uses(program: &Program) -> usize {
    let steps = program.steps.iter();
    steps
        .filter(|step| matches!(step.action, Action::Use(_)))
        .count()
}

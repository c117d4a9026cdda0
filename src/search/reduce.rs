//! Running the shrinker's proposals, to find a failure's smallest program and its cause.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::shrink::{Shrinker, aggressive_cuts};
use super::signature::{Signature, signature};
use crate::finding::{Finding, Kind};
use crate::program::{Action, Exit, Program};
use crate::runner::{EndOperation, Error, Runner};

pub(super) struct Reducer<'a> {
    runner: &'a dyn Runner,
    devices: u32,
    jobs: usize,
    interrupted: &'a AtomicBool,
    /// What each attempt showed, where an attempt costs a process. Shrinking repeats many.
    attempts: RefCell<HashMap<Program, Vec<Finding>>>,
}

/// A program, the finding that it is kept for, and the signatures of all that it shows.
struct Failure {
    program: Program,
    finding: Finding,
    shows: Vec<Signature>,
}

impl<'a> Reducer<'a> {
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
            attempts: RefCell::default(),
        }
    }

    pub(super) fn is_costly(&self) -> bool {
        self.runner.profile().capabilities.has_costly_programs
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// The same finding, if it does not need its scopes to be left by an error or a panic. This
    /// spares a subject in another process two more rounds of shrinking for each scope's bug.
    pub(super) fn with_plain_ends(
        &self,
        program: &Program,
        seen: &Finding,
    ) -> Result<Option<(Program, Finding)>, Error> {
        let is_unwinding = |end: &EndOperation<'_>| end.exit != Exit::Normal;
        let Some(end) = EndOperation::of(seen).filter(|end| self.is_costly() && is_unwinding(end))
        else {
            return Ok(None);
        };
        let mut plain = program.clone();
        for step in &mut plain.steps {
            if let Action::End(exit) = &mut step.action {
                *exit = Exit::Normal;
            }
        }
        let wanted = (seen.kind, Some(end.with_normal_exit()));
        let failure = self.attempt(plain, &|finding| signature(finding) == wanted)?;
        Ok(failure.map(|failure| (failure.program, failure.finding)))
    }

    /// `None` if the program does not fail in that way again.
    pub(super) fn minimal(
        &self,
        program: &Program,
        shown_as: &Signature,
    ) -> Result<Option<Finding>, Error> {
        let same = |finding: &Finding| signature(finding) == *shown_as;
        let Some(mut failure) = self.attempt(program.clone(), &same)? else {
            return Ok(None);
        };
        let profile = self.runner.profile();
        let step = failure.finding.trace.as_ref().and_then(|trace| trace.step);
        if let Some(step) = step.filter(|_| self.is_costly()) {
            let mut cuts = aggressive_cuts(program, step, profile.options).into_iter();
            failure = cuts
                .find_map(|cut| self.attempt(cut, &same).ok()?)
                .unwrap_or(failure);
        }
        // First as it showed, so that it cannot slip into another bug that the case also has.
        let failure = self.shrink(failure, |_, _, _| false);
        let besides = failure.shows.clone();
        let is_cause = |best: &Failure, candidate: &Program, finding: &Finding| {
            !besides.contains(&signature(finding)) && self.explains(best, candidate, finding)
        };
        Ok(Some(self.shrink(failure, is_cause).finding))
    }

    /// Whether a failure is only a symptom of what a smaller program shows. It is if the bug
    /// came earlier in the same steps, or if simpler steps go wrong in the same way. With an
    /// earlier step gone the state is another, and a bug in it may be another too.
    fn explains(&self, failure: &Failure, smaller: &Program, finding: &Finding) -> bool {
        let program = &failure.program;
        // A real library's scope and setter are separate code: neither is the other's cause.
        let is_other_code = self.runner.profile().capabilities.qualifies_operations
            && uses(smaller) > uses(program);
        // What is inside a scope only tells the manner of its end.
        let is_at_end = |it: &Finding| EndOperation::of(it).is_some();
        let is_simpler = finding.kind == failure.finding.kind
            && (smaller.steps.len() == program.steps.len()
                || is_at_end(finding) && is_at_end(&failure.finding))
            && !is_other_code;
        // A context becomes stray when the steps that name its device are cut.
        let is_earlier = program.declarations == smaller.declarations
            && program.steps.starts_with(&smaller.steps)
            && finding.kind != Kind::StrayContext;
        failure.finding.is_error() && finding.is_error() && (is_earlier || is_simpler)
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
        if self.is_costly() {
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
        if self.jobs == 1 || !self.is_costly() || !is_new(candidate) {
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
        let options = self.runner.profile().options;
        let mut shrinker = Shrinker::new(best.program.clone(), options);
        while let Some(candidate) = shrinker.propose() {
            if self.is_interrupted() {
                break;
            }
            self.run_ahead(&candidate, &shrinker);
            let wanted = &|finding: &Finding| {
                signature(finding) == signature(&best.finding)
                    || is_cause(&best, &candidate, finding)
            };
            // A candidate that cannot be run must not cost the failure that is in hand.
            if let Ok(Some(smaller)) = self.attempt(candidate.clone(), wanted) {
                match signature(&smaller.finding) == signature(&best.finding) {
                    true => shrinker.accept(smaller.program.clone()),
                    // What did not show the old finding may show the new one.
                    false => shrinker = Shrinker::new(smaller.program.clone(), options),
                }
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

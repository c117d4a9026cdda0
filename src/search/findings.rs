//! Which findings are distinct, and how often each was seen.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::reduce::Reducer;
use super::signature::{Signature, signature};
use crate::finding::Finding;
use crate::program::Program;
use crate::runner::{Error, plural};

/// One bug shows in many ways, and most shrink to the same program. A way that did so gets this
/// many tries, in case a second bug shows in that way too.
const TRIES_FOR_A_SYMPTOM: u32 = 3;

/// A failure that does not happen again must not stand for all the later ones.
const TRIES_FOR_A_FLAKE: u32 = 20;

/// One way in which a bug shows, before shrinking.
#[derive(Default)]
struct Symptom {
    tries: u32,
    /// The index of the distinct finding that it last shrank to.
    cause: Option<usize>,
}

/// Saves a finding's program if the user wants it, with this ending to its name. Gives the file.
pub(super) type Save<'a> = &'a dyn Fn(&Finding, &str) -> Option<PathBuf>;

pub(super) struct Findings<'a> {
    reducer: Reducer<'a>,
    save: Save<'a>,
    symptoms: BTreeMap<Signature, Symptom>,
    pub(super) distinct: Vec<Finding>,
    /// Failures that did not happen again from a fresh start, with where they came from.
    pub(super) unrepeatable: Vec<(Finding, String)>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(reducer: Reducer<'a>, save: Save<'a>) -> Self {
        Self {
            reducer,
            save,
            symptoms: BTreeMap::new(),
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
        let symptom = self.symptoms.entry(shown_as.clone()).or_default();
        symptom.tries += 1;
        let (tries, cause) = (symptom.tries, symptom.cause);
        let is_settled = cause.is_some_and(|cause| signature(&self.distinct[cause]) == shown_as);
        // Where each attempt costs a process, there is time for one.
        let most_tries = match cause {
            None => TRIES_FOR_A_FLAKE,
            Some(_) if self.reducer.is_costly() => 1,
            Some(_) => TRIES_FOR_A_SYMPTOM,
        };
        if !is_settled && tries <= most_tries {
            // Shrinking can take minutes, and the process may be killed meanwhile.
            let unshrunk = (self.save)(&seen, "-unshrunk");
            let shrunk = self.shrink(program, seen, origin);
            if let Some(file) = unshrunk {
                let _ = std::fs::remove_file(file);
            }
            return shrunk;
        }
        if let Some(cause) = cause {
            self.distinct[cause].count += 1;
        }
        Ok(())
    }

    fn shrink(&mut self, program: &Program, seen: Finding, origin: &str) -> Result<(), Error> {
        let shown_as = signature(&seen);
        let minimal = match self.reducer.with_plain_ends(program, &seen) {
            Ok(Some((program, finding))) => {
                return self.add_for(shown_as, &program, finding, origin);
            }
            Ok(None) => self.reducer.minimal(program, &shown_as),
            Err(error) => Err(error),
        };
        let mut cause = self.symptoms[&shown_as].cause;
        match minimal.inspect_err(|_| self.keep_as_seen(seen.clone(), origin))? {
            Some(minimal) => cause = Some(self.keep(minimal, program, origin)),
            None => self.unrepeatable.push((seen, origin.into())),
        }
        self.symptoms.entry(shown_as).or_default().cause = cause;
        if let Some(cause) = cause {
            self.distinct[cause].count += 1;
        }
        Ok(())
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
        self.symptoms.entry(shown_as).or_default().cause = self.symptoms[&plain].cause;
        Ok(())
    }

    fn keep(&mut self, mut minimal: Finding, from: &Program, origin: &str) -> usize {
        let same = |known: &Finding| signature(known) == signature(&minimal);
        self.distinct.iter().position(same).unwrap_or_else(|| {
            let steps = plural(from.steps.len() as u64, "step");
            let how = match self.reducer.is_interrupted() {
                true => "in part, ",
                false => "",
            };
            minimal.add("shrunk", format!("{how}from {steps}; {origin}"));
            minimal.count = 0;
            (self.save)(&minimal, "");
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
            (self.save)(&seen, "");
            self.distinct.push(seen);
        }
    }
}

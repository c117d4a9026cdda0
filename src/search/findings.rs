//! Which findings are distinct, and how often each was seen.

use std::collections::BTreeMap;

use super::reduce::Reducer;
use crate::finding::{Finding, Kind};
use crate::program::Program;
use crate::runner::{Error, plural};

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
    reducer: Reducer<'a>,
    sightings: BTreeMap<Signature, Sighting>,
    pub(super) distinct: Vec<Finding>,
    /// Failures that did not happen again from a fresh start, with where they came from.
    pub(super) unrepeatable: Vec<(Finding, String)>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(reducer: Reducer<'a>) -> Self {
        Self {
            reducer,
            sightings: BTreeMap::new(),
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
            Some(_) if self.reducer.is_costly() => 1,
            Some(_) => TRIES_FOR_A_SYMPTOM,
        };
        if !is_settled && tries <= most_tries {
            let minimal = match self.reducer.with_plain_ends(program, &seen) {
                Ok(Some((program, finding))) => {
                    return self.add_for(shown_as, &program, finding, origin);
                }
                Ok(None) => self.reducer.minimal(program, &shown_as),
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
            let how = match self.reducer.is_interrupted() {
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
}

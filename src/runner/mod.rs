//! Running one program against a subject and the contract.
//!
//! The [`Judge`] says what to do next and weighs what was seen. A [`Runner`] does it.

mod abilities;
mod in_process;
mod judge;
mod observation;
mod subprocess;
mod tally;
mod timeline;

pub(crate) use in_process::{Local, Start};
pub(crate) use judge::{Judge, Order};
pub(crate) use observation::{
    Effect, Getters, Made, Observation, Outcome, Routed, SeenContext, Stack,
};
pub(crate) use subprocess::{Remote, Settings};
pub(crate) use tally::{Tally, plural};

use crate::contract::Options;
use crate::finding::Finding;
use crate::program::{Name, Program};
use crate::report::Report;
use crate::subject::Operation;

/// Which driver the subject runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The model, which needs no GPU.
    #[default]
    Model,
    /// The real driver. One GPU can stand in for several.
    Cuda,
}

/// Why a check could not be made. It is never a finding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// What a subject says of itself, before any program runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) options: Options,
    pub(crate) operations: Vec<(Name, Operation)>,
    pub(crate) has_router: bool,
    /// The steps that a subject in another process can take, in the protocol's words.
    pub(crate) abilities: Option<Vec<String>>,
}

impl Profile {
    pub(crate) fn new(options: Options, operations: Vec<Operation>) -> Result<Self, Error> {
        let named = |operation: Operation| match Name::new(&operation.name) {
            Ok(name) => Ok((name, operation)),
            Err(cause) => Err(Error(format!(
                "the subject has a misnamed operation: {cause}"
            ))),
        };
        let operations = operations
            .into_iter()
            .map(named)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            options,
            operations,
            has_router: false,
            abilities: None,
        })
    }

    pub(crate) fn operation(&self, name: Name) -> Option<&Operation> {
        let found = self.operations.iter().find(|(known, _)| *known == name);
        found.map(|(_, operation)| operation)
    }
}

/// What came of one program.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub(crate) findings: Vec<Finding>,
    pub(crate) tally: Tally,
}

/// A finding's program in the library's own language.
pub(crate) struct Script {
    pub(crate) text: String,
    /// Whether it was run, and failed as the finding says.
    pub(crate) confirmed: bool,
}

/// A subject on a backend.
pub(crate) trait Runner: Sync {
    fn profile(&self) -> &Profile;

    /// Runs a valid program from a fresh start, on a machine with this many devices.
    fn run(&self, program: &Program, devices: u32) -> Result<Run, Error>;

    /// Runs programs of the core steps in a quicker way, if there is one and they all pass.
    /// Otherwise each must be run from a fresh start.
    fn run_enumerated(&self, _programs: &[&Program], _devices: u32) -> Option<Vec<Run>> {
        None
    }

    /// Runs a program that the user chose, for which there is time to do more.
    fn replay(&self, program: &Program, devices: u32) -> Result<Run, Error> {
        self.run(program, devices)
    }

    /// Names the driver, as in "the model".
    fn backend(&self) -> String;

    /// Adds what the reader must know about this way of running, such as what it cannot see.
    fn describe(&self, devices: u32, report: &mut Report);

    /// How many programs a search runs unless it is told.
    fn default_cases(&self) -> u64;

    /// How many programs can usefully run at once.
    fn most_jobs(&self) -> usize {
        usize::MAX
    }

    /// How many devices a program can name.
    fn most_devices(&self) -> u32 {
        u32::MAX
    }

    /// The library's name and version, where the subject says them.
    fn library(&self) -> Option<&str> {
        None
    }

    fn script(&self, _finding: &Finding, _devices: u32) -> Option<Script> {
        None
    }
}

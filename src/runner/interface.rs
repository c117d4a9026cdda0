//! What a search needs of a runner, wherever the subject runs.

use super::coverage::Coverage;
use super::error::Error;
use super::profile::Profile;
use crate::finding::Finding;
use crate::program::Program;
use crate::report::Report;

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

/// What came of one program.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub(crate) findings: Vec<Finding>,
    pub(crate) coverage: Coverage,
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

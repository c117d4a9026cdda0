//! The hidden command by which the pytest plugin asks for one test's errors.

use std::path::PathBuf;
use std::process::ExitCode;

use driver_mock::abi::records;
use serde::{Deserialize, Serialize};

use super::CommandError;
use super::output::write;
use super::policy::PolicyFlags;
use crate::dropin::{apply_markers, findings};

/// Holds [`TestSettings`] as JSON.
pub(super) const VARIABLE: &str = "CTXCHECK_MOCK_TESTS";

/// What `run` tells the plugin, and through it this command.
#[derive(Serialize, Deserialize)]
pub(super) struct TestSettings {
    pub(super) program: String,
    pub(super) skip_unsupported: bool,
    /// Paths start here, wherever a test has gone.
    pub(super) folder: PathBuf,
    pub(super) subject: String,
    pub(super) backtrace: bool,
    pub(super) policy: PolicyFlags,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many of the test's records are new
    count: usize,
    test: String,
}

pub(super) fn execute(Arguments { count, test }: &Arguments) -> Result<ExitCode, CommandError> {
    let settings: TestSettings = serde_json::from_str(&std::env::var(VARIABLE)?)?;
    let mut records = records::read(std::env::var(records::VARIABLE)?.as_ref())?;
    std::env::set_current_dir(&settings.folder)?;
    let mut policy = settings.policy.load()?;
    let wrong = apply_markers(&records, &mut policy);
    if let Some((_, cause)) = wrong.iter().find(|(marked, _)| marked == test) {
        return Err(format!("the ctxcheck marker is wrong: {cause}").into());
    }
    records.violations.retain(|it| it.test == *test);
    let new = &records.violations[records.violations.len().saturating_sub(*count)..];
    let findings = findings(new, &policy, &settings.subject, settings.backtrace);
    for error in findings.iter().filter(|it| it.is_error()) {
        write(std::io::stdout(), &format!("{error}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

//! The flags that say which findings matter.

use std::path::PathBuf;

use super::CommandError;
use crate::finding::{Kind, Policy, Severity, Suppressions};

#[derive(clap::Args)]
pub(super) struct PolicyFlags {
    /// Make findings of this kind errors (`ctxcheck list` names the kinds)
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    deny: Vec<Kind>,
    /// Make findings of this kind notes, which do not fail the run
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow: Vec<Kind>,
    /// Leave out the findings that this file's rules cover
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
}

impl PolicyFlags {
    pub(super) fn load(&self) -> Result<Policy, CommandError> {
        if let Some(kind) = self.deny.iter().find(|kind| self.allow.contains(kind)) {
            return Err(format!("`{kind}` is given to both --deny and --allow").into());
        }
        let mut policy = Policy::default();
        self.deny
            .iter()
            .for_each(|&kind| policy.set(kind, Severity::Error));
        self.allow
            .iter()
            .for_each(|&kind| policy.set(kind, Severity::Note));
        for path in &self.suppressions {
            policy.suppress(&path.to_string_lossy(), Suppressions::read(path)?);
        }
        Ok(policy)
    }
}

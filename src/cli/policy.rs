//! The flags that say which findings matter.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::CommandError;
use super::project::Project;
use crate::finding::{Kind, Policy};
use crate::program::text;

#[derive(clap::Args, Serialize, Deserialize)]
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
    /// Adds the project's settings. For a kind that both name, the flag wins.
    pub(super) fn over(&self, project: &Project) -> Self {
        let with = |flags: &[Kind], settings: &[Kind], opposite: &[Kind]| {
            let is_overruled =
                |kind: &Kind| opposite.contains(kind) || opposite.contains(&kind.general());
            let kept = settings.iter().filter(|kind| !is_overruled(kind));
            kept.chain(flags).copied().collect()
        };
        Self {
            deny: with(&self.deny, &project.deny, &self.allow),
            allow: with(&self.allow, &project.allow, &self.deny),
            suppressions: [&project.suppressions[..], &self.suppressions].concat(),
        }
    }

    pub(super) fn load(&self) -> Result<Policy, CommandError> {
        let mut policy = Policy::new(&self.allow, &self.deny)
            .map_err(|kind| format!("`{kind}` is given to both --deny and --allow"))?;
        for path in &self.suppressions {
            let name = path.to_string_lossy();
            let text = text::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
            let rules = text.parse().map_err(|error| format!("{name}:{error}"))?;
            policy.suppress(&name, rules);
        }
        Ok(policy)
    }
}

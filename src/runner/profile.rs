//! What is known of a subject before any program runs.

use super::abilities::Abilities;
use super::capabilities::Capabilities;
use super::error::Error;
use crate::contract::{Contract, Options};
use crate::program::{Action, Foreign, Name};
use crate::subject::Operation;

/// What a subject says of itself, before any program runs.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub(crate) options: Options,
    pub(crate) operations: Vec<(Name, Operation)>,
    pub(crate) has_router: bool,
    /// The steps that it says it can take. `None` if it is simply asked to take each.
    pub(super) abilities: Option<Abilities>,
    pub(crate) capabilities: Capabilities,
}

impl Profile {
    pub(super) fn new(
        options: Options,
        operations: Vec<Operation>,
        capabilities: Capabilities,
    ) -> Result<Self, Error> {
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
            capabilities,
        })
    }

    pub(crate) fn supports(&self, action: &Action, contract: &Contract) -> bool {
        match &self.abilities {
            Some(abilities) => abilities.support(action, contract, self.options),
            // A scope here is a closure, and the environment is the whole search's.
            None => !matches!(
                action,
                Action::Collect(_) | Action::Count | Action::Foreign(Foreign::Visible(_))
            ),
        }
    }

    pub(crate) fn operation(&self, name: Name) -> Option<&Operation> {
        let found = self.operations.iter().find(|(known, _)| *known == name);
        found.map(|(_, operation)| operation)
    }
}

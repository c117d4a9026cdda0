//! The flags that `check` and `replay` share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::{Backend, Check, Error};

#[derive(clap::Args)]
pub(super) struct SubjectFlags {
    /// The driver to run on
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    backend: Backend,
}

impl SubjectFlags {
    pub(super) fn check(&self, name: &str, interrupted: &Arc<AtomicBool>) -> Result<Check, Error> {
        let mut check = Check::named(name)?.backend(self.backend);
        check.interrupted = interrupted.clone();
        Ok(check)
    }
}

/// The first Ctrl-C asks for a report of what there is so far. A second ends the process.
pub(super) fn watch_for_interrupts() -> std::io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    flag::register_conditional_default(SIGINT, interrupted.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

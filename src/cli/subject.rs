//! The flags that `check` and `replay` share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::policy::PolicyFlags;
use super::project::Project;
use super::{CommandError, one_of};
use crate::runner::Settings;
use crate::{Backend, Check, Error};

const BACKENDS: &[(&str, Backend)] = &[("model", Backend::Model), ("cuda", Backend::Cuda)];

/// `timeout` and some launchers deliver one interrupt twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct SubjectFlags {
    /// The driver to run on: the model needs no GPU
    #[arg(long, value_parser = one_of(BACKENDS), default_value = "model", ignore_case = true)]
    backend: Backend,
    /// The Python that has the library installed
    #[arg(long, value_name = "PATH", default_value_os_t = Settings::default().python)]
    python: PathBuf,
    /// Hold a library to the default contract, without the options that its adapter names
    #[arg(long)]
    strict: bool,
    /// How long a library may take over a step, or to start, before that is a hang [default: 20, and 300 to start]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: Option<u64>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl SubjectFlags {
    /// Gives the check for a subject's name. All such checks stop at the same Ctrl-C.
    pub(super) fn checks(
        &self,
        project: &Project,
    ) -> Result<impl Fn(&str) -> Result<Check, Error> + use<'_>, CommandError> {
        let (policy, interrupted) = (
            Arc::new(self.policy.over(project).load()?),
            watch_for_interrupts()?,
        );
        Ok(move |name: &str| {
            let mut check = Check::named_or_adapted(name)?.backend(self.backend);
            check.settings = Settings {
                python: self.python.clone(),
                strict: self.strict,
                ..Settings::default()
            };
            if let Some(seconds) = self.timeout {
                check.settings.set_timeout(Duration::from_secs(seconds));
            }
            (check.policy, check.interrupted) = (policy.clone(), interrupted.clone());
            Ok(check)
        })
    }
}

/// The first Ctrl-C asks for a report of what there is so far. A second ends the process.
fn watch_for_interrupts() -> std::io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    let (mut signals, flag) = (Signals::new([SIGINT, SIGTERM])?, interrupted.clone());
    std::thread::Builder::new().spawn(move || {
        let mut first = None;
        for signal in signals.forever() {
            flag.store(true, Ordering::Relaxed);
            if signal == SIGINT && first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                let _ = emulate_default_handler(signal);
            }
        }
    })?;
    Ok(interrupted)
}

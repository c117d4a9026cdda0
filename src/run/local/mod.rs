//! Running a subject in this process, on real threads.

mod books;
mod perform;
mod pool;
mod recorder;
mod stage;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use pool::Pool;
use recorder::Recorder;

use super::{Backend, Error, Judge, Profile, Run, Runner};
use crate::driver::{Driver, Model};
use crate::program::Program;
use crate::report::Report;
use crate::subject::{self, Subject};

/// Starts a fresh instance of a subject.
pub(crate) type Start =
    Arc<dyn Fn(Arc<dyn Driver>) -> subject::Result<Box<dyn Subject>> + Send + Sync>;

pub(crate) struct Local {
    start: Start,
    profile: Arc<Profile>,
    /// `None` on the model.
    hardware: Option<Arc<Pool>>,
}

impl Local {
    pub(crate) fn new(start: Start, backend: Backend, devices: u32) -> Result<Self, Error> {
        let hardware = match backend {
            Backend::Model => None,
            Backend::Cuda => Some(Arc::new(Pool::load()?)),
        };
        let profile = Arc::new(ask_profile(&start, devices)?);
        Ok(Self {
            start,
            profile,
            hardware,
        })
    }
}

/// Asks an instance on a model and a thread of its own, which nothing else will meet.
fn ask_profile(start: &Start, devices: u32) -> Result<Profile, Error> {
    let ask = || {
        let started = catch_unwind(AssertUnwindSafe(|| start(Arc::new(Model::new(devices)))));
        let subject = started.map_err(|panic| perform::panic_message(&*panic))?;
        let subject = subject.map_err(|error| error.to_string())?;
        let answers = (subject.contract(), subject.operations());
        // A panic while shutting down is a finding, which the first program will show.
        drop(catch_unwind(AssertUnwindSafe(|| drop(subject))));
        Ok::<_, String>(answers)
    };
    let asked = std::thread::scope(|threads| threads.spawn(ask).join());
    match asked.unwrap_or_else(|panic| Err(perform::panic_message(&*panic))) {
        Ok((options, operations)) => Profile::new(options, operations),
        Err(cause) => Err(Error(format!("the subject would not start: {cause}"))),
    }
}

impl Runner for Local {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn run(&self, program: &Program, devices: u32) -> Result<Run, Error> {
        let recorder = match &self.hardware {
            None => Recorder::on_model(Model::varied(devices)),
            Some(pool) => Recorder::on_hardware(pool.with_devices(devices)),
        };
        let judge = Judge::new(program, self.profile.clone());
        stage::run(judge, recorder, self.start.clone())
    }

    fn backend(&self) -> String {
        let hardware = self.hardware.as_ref();
        hardware.map_or_else(|| "the model".into(), |pool| pool.description().into())
    }

    fn describe(&self, devices: u32, report: &mut Report) {
        if let Some(pool) = &self.hardware {
            report.add("emulated", pool.emulation(devices));
            let unseen = "races, and the stack below its top before a thread exits";
            report.add("not checked", unseen);
        }
    }

    fn default_cases(&self) -> u64 {
        if self.hardware.is_some() {
            1_000
        } else {
            10_000
        }
    }

    /// Programs on hardware share its primary contexts.
    fn most_jobs(&self) -> usize {
        if self.hardware.is_some() {
            1
        } else {
            usize::MAX
        }
    }
}

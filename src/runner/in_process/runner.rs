//! The runner: it gives each program a fresh subject, and a fresh model or an emptied GPU.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::backend::{ContextPool, HardwareBackend, ModelBackend, TrackedDriver, confirm};
use super::executor::Start;
use super::leftover_threads::LeftoverThreads;
use super::recorder::Recorder;
use super::scheduler;
use super::spawn::spawn;
use super::unwind::panic_message;
use crate::program::Program;
use crate::report::Report;
use crate::runner::capabilities::Capabilities;
use crate::runner::error::Error;
use crate::runner::interface::{Backend, Run, Runner};
use crate::runner::judge::Judge;
use crate::runner::profile::Profile;
use crate::runner::watchdog::Watchdog;

pub(crate) struct InProcess {
    start: Start,
    profile: Arc<Profile>,
    /// `None` on the model.
    hardware: Option<Arc<ContextPool>>,
    watchdog: Watchdog,
    leftovers: LeftoverThreads,
    is_self_contained: bool,
    /// Whether the subject has ever called its driver.
    has_called: AtomicBool,
}

/// For a subject that seems to bypass the driver that it is given.
pub(crate) const BYPASSES_DRIVER: &str = "the subject never calls the `Driver` that it is given; \
    if it calls cudarc or C, check it with `Check::direct`";

impl InProcess {
    pub(crate) fn new(
        start: Start,
        backend: Backend,
        devices: u32,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let hardware = match backend {
            Backend::Model => None,
            Backend::Cuda => Some(Arc::new(ContextPool::load()?)),
        };
        let recorder = Recorder::new(Arc::new(ModelBackend::new(devices)));
        let profile = ask_profile(start.clone(), recorder.clone(), timeout).map_err(|error| {
            // cudarc panics when it finds no driver.
            match error.0.contains("\"cuda\"") && !recorder.has_been_called() {
                true => Error(format!("{error}\n{BYPASSES_DRIVER}")),
                false => error,
            }
        })?;
        Ok(Self {
            start,
            profile: Arc::new(profile),
            has_called: recorder.has_been_called().into(),
            hardware,
            watchdog: Watchdog::new(timeout),
            leftovers: LeftoverThreads::default(),
            is_self_contained: false,
        })
    }

    /// Says whether the subject starts no thread, and its thread-local state belongs to its instance.
    /// Its threads can then be kept on one core, and used again.
    pub(crate) fn self_contained(self, is_self_contained: bool) -> Self {
        Self {
            is_self_contained,
            ..self
        }
    }

    fn run_on(&self, backend: Arc<dyn TrackedDriver>, program: &Program) -> Result<Run, Error> {
        let judge = Judge::new(program, self.profile.clone());
        let on_one_core = self.is_self_contained && self.hardware.is_none();
        let recorder = Recorder::new(backend);
        let run = scheduler::run(
            judge,
            recorder.clone(),
            self.start.clone(),
            (&self.watchdog, &self.leftovers),
            on_one_core,
        );
        self.has_called
            .fetch_or(recorder.has_been_called(), Ordering::Relaxed);
        run
    }

    pub(crate) fn has_been_called(&self) -> bool {
        self.has_called.load(Ordering::Relaxed)
    }
}

/// Asks an instance on a model and a thread of its own, which nothing else will meet.
fn ask_profile(start: Start, driver: Recorder, timeout: Duration) -> Result<Profile, Error> {
    let ask = move || {
        let subject = start(Arc::new(driver));
        let subject = subject.map_err(|error| error.to_string())?;
        let answers = (
            subject.contract(),
            subject.operations(),
            subject.router().is_some(),
        );
        Ok::<_, String>((answers, subject))
    };
    let (answer, answered) = mpsc::channel();
    let asking = spawn(move || {
        let asked = catch_unwind(AssertUnwindSafe(ask));
        match asked.unwrap_or_else(|panic| Err(panic_message(&*panic))) {
            Ok((answers, _subject)) => drop(answer.send(Ok(answers))),
            Err(cause) => drop(answer.send(Err(cause))),
        }
    });
    let asking = asking.map_err(Error)?;
    let asked = answered.recv_timeout(timeout);
    // A panic or a hang while shutting down is a finding, which the first program will show.
    if asked.is_ok()
        && answered.recv_timeout(timeout).err() == Some(mpsc::RecvTimeoutError::Disconnected)
    {
        drop(asking.join());
    }
    match asked.unwrap_or_else(|_| Err("it did not return in time".into())) {
        Ok((options, operations, has_router)) => Ok(Profile {
            has_router,
            ..Profile::new(options, operations, Capabilities::IN_PROCESS)?
        }),
        Err(cause) => Err(Error(format!("the subject would not start: {cause}"))),
    }
}

impl Runner for InProcess {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn run(&self, program: &Program, devices: u32) -> Result<Run, Error> {
        let backend: Arc<dyn TrackedDriver> = match &self.hardware {
            None => Arc::new(ModelBackend::new(devices)),
            Some(pool) => Arc::new(HardwareBackend::new(pool.with_devices(devices), None)),
        };
        self.run_on(backend, program)
    }

    fn run_enumerated(&self, programs: &[&Program], devices: u32) -> Option<Vec<Run>> {
        if !self.is_self_contained || self.hardware.is_some() {
            return None;
        }
        let prepare = |program: &&Program| {
            let recorder = Recorder::new(Arc::new(ModelBackend::new(devices)));
            (Judge::new(program, self.profile.clone()), recorder)
        };
        let runs = scheduler::run_on_thread_pool(
            programs.iter().map(prepare).collect(),
            self.start.clone(),
        );
        let passed = |run: Result<Run, _>| run.ok().filter(|run| run.findings.is_empty());
        runs.ok()?.into_iter().map(passed).collect()
    }

    /// Hardware cannot see a race, so the model looks for one, and hardware tries to show it.
    fn replay(&self, program: &Program, devices: u32) -> Result<Run, Error> {
        let mut run = self.run(program, devices)?;
        let Some(pool) = &self.hardware else {
            return Ok(run);
        };
        let model = Arc::new(ModelBackend::new(devices));
        let mut on_model = self.run_on(model.clone(), program)?.findings.into_iter();
        let Some((step, unplaced)) = model.take_first_race() else {
            return Ok(run);
        };
        let wrong_bytes = confirm(step, |timing| {
            let backend = Arc::new(HardwareBackend::new(
                pool.with_devices(devices),
                Some(timing),
            ));
            self.run_on(backend.clone(), program)?;
            Ok(backend.take_experiment())
        })?;
        let mut race = on_model
            .find(|one| one.kind == unplaced.kind)
            .unwrap_or(unplaced);
        match wrong_bytes {
            Some(how) => race.add("confirmed", how),
            None => race.add(
                "not confirmed",
                "the model sees it, but the bytes came out right",
            ),
        }
        // A plan's calls show its race on hardware too.
        run.findings.retain(|one| one.kind != race.kind);
        run.findings.push(race);
        Ok(run)
    }

    fn backend(&self) -> String {
        let hardware = self.hardware.as_ref();
        hardware.map_or_else(|| "the model".into(), |pool| pool.description().into())
    }

    fn describe(&self, devices: u32, report: &mut Report) {
        if let Some(pool) = &self.hardware {
            report.add("emulated", pool.emulation(devices));
            let unseen = "the stack below its top, until its thread exits;
races, which only `replay` looks for";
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

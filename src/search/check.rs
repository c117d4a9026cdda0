//! The settings of a search.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::cases;
use super::generator::Shape;
use super::strategy::Programs;
use crate::driver::Driver;
use crate::dropin::OwnTest;
use crate::finding::{Finding, Kind, Policy};
use crate::program::{limits, text};
use crate::report::shell_word;
use crate::runner::{
    BYPASSES_DRIVER, Backend, Error, InProcess, Runner, Settings, Start, Subprocess, plural,
};
use crate::subject::process::{Adapter, LIBRARIES, direct};
use crate::subject::registry::BUILT_IN;
use crate::subject::{self, Subject};

pub(super) const DEFAULT_DEVICES: u32 = 4;
const DEEPEST: usize = 8;
const DEEPEST_WITH_PREEMPTIONS: usize = 5;
const DEFAULT_PREEMPTIONS: u32 = 2;
const MOST_PREEMPTIONS: u32 = 8;

/// Is told how many programs are done, and how many there are.
pub(crate) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Where a subject comes from.
#[derive(Clone)]
enum Source {
    InProcess {
        start: Start,
        /// See [`InProcess::self_contained`].
        is_self_contained: bool,
    },
    Subprocess(Adapter),
    Direct(direct::Start, OwnTest),
}

/// A search for a subject's bugs: `ctxcheck check`, from Rust.
///
/// ```should_panic
/// // This one has a bug, so the assertion panics with a three-step program.
/// ctxcheck::Check::named("specimen:use-lost")?.cases(100).run()?.assert_passed();
/// # Ok::<(), ctxcheck::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Check {
    pub(super) name: String,
    source: Source,
    pub(super) backend: Backend,
    pub(super) devices: u32,
    pub(super) threads: u32,
    pub(super) cases: Option<u64>,
    pub(super) seed: u64,
    pub(super) exhaustive: Option<usize>,
    pub(super) faults: bool,
    preemptions: Option<u32>,
    pub(super) fail_fast: bool,
    pub(super) jobs: usize,
    pub(super) shard: (u64, u64),
    pub(super) save: Option<PathBuf>,
    /// Whether the command line knows the subject by its name.
    pub(super) has_command: bool,
    pub(crate) settings: Settings,
    pub(crate) policy: Arc<Policy>,
    pub(crate) progress: Option<Progress>,
    pub(crate) interrupted: Arc<AtomicBool>,
}

impl Check {
    /// Checks your own [`Subject`]. `start` makes a fresh instance for each program, and `name` is
    /// for the report.
    pub fn new<S: Subject + 'static>(
        name: &str,
        start: impl Fn(Arc<dyn Driver>) -> subject::Result<S> + Send + Sync + 'static,
    ) -> Self {
        let start: Start = Arc::new(move |driver| Ok(Box::new(start(driver)?)));
        let source = Source::InProcess {
            start,
            is_self_contained: false,
        };
        Self::of(name, source, false)
    }

    /// Checks a [`Subject`] that calls the driver itself, through cudarc or C.
    ///
    /// Call it on the thread of a `#[test]`. The test is started again on the mock, as far as this
    /// check, so what comes before it runs twice and must not use CUDA. Each program then gets a
    /// fresh process. The default is 1,000 programs. `examples/check_cudarc_guard.rs` is a whole one.
    pub fn direct<S: Subject + 'static>(
        name: &str,
        start: impl Fn() -> subject::Result<S> + Send + Sync + 'static,
    ) -> Self {
        let start: direct::Start = Arc::new(move || Ok(Box::new(start()?)));
        Self::of(name, Source::Direct(start, OwnTest::next_part()), false)
    }

    /// Checks `ambient` or a specimen, by the name that `ctxcheck list` shows.
    pub fn named(name: &str) -> Result<Self, Error> {
        match BUILT_IN
            .iter()
            .find(|known| known.name.eq_ignore_ascii_case(name))
        {
            Some(known) => {
                let source = Source::InProcess {
                    start: Arc::new(known.start),
                    is_self_contained: known.is_self_contained,
                };
                Ok(Self::of(known.name, source, true))
            }
            None => {
                let libraries = LIBRARIES.iter().map(|library| library.name);
                if libraries.clone().any(|known| known == name) {
                    return Err(Error(format!(
                        "`{name}` is checked by the `ctxcheck` command only"
                    )));
                }
                let hint = text::suggestion(
                    name,
                    BUILT_IN.iter().map(|known| known.name).chain(libraries),
                );
                let hint = if hint.is_empty() {
                    "; see `ctxcheck list`"
                } else {
                    &hint
                };
                Err(Error(format!("there is no subject `{name}`{hint}")))
            }
        }
    }

    /// Checks any subject of the command line's, whether in this process or in another.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) fn named_or_adapted(name: &str) -> Result<Self, Error> {
        let (name, adapter) = match LIBRARIES
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name))
        {
            Some(library) => (library.name, Adapter::BuiltIn(library)),
            None if Adapter::is_file(name) => (name, Adapter::File(name.into())),
            None => return Self::named(name),
        };
        Ok(Self::of(name, Source::Subprocess(adapter), true))
    }

    fn of(name: &str, source: Source, has_command: bool) -> Self {
        Self {
            name: name.to_owned(),
            source,
            backend: Backend::Model,
            devices: DEFAULT_DEVICES,
            threads: 3,
            cases: None,
            seed: 0,
            exhaustive: None,
            faults: true,
            preemptions: None,
            fail_fast: false,
            jobs: 1,
            shard: (1, 1),
            save: None,
            has_command,
            settings: Settings::default(),
            policy: Arc::default(),
            progress: None,
            interrupted: Arc::default(),
        }
    }

    /// The driver to run on. The default is the model.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// How many devices the machine has. The default is 4.
    pub fn devices(self, devices: u32) -> Self {
        Self { devices, ..self }
    }

    /// The most threads in a program. The default is 3.
    pub fn threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// How many programs to generate. The default is 10,000 on the model and 1,000 on a GPU.
    pub fn cases(self, cases: u64) -> Self {
        let cases = Some(cases);
        Self { cases, ..self }
    }

    /// The same seed gives the same report. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs every program of use, with, end, push and pop with up to this many steps, in place of
    /// random ones.
    pub fn exhaustive(self, depth: usize) -> Self {
        let exhaustive = Some(depth);
        Self { exhaustive, ..self }
    }

    /// Whether programs make driver calls fail. The default is that they do.
    pub fn faults(self, faults: bool) -> Self {
        Self { faults, ..self }
    }

    /// The most switches between two steps that overlap. With 0, none overlap. The default is 2,
    /// or 0 for an [exhaustive](Self::exhaustive) search, which tries every schedule up to this bound.
    pub fn preemptions(self, most: u32) -> Self {
        let preemptions = Some(most);
        Self {
            preemptions,
            ..self
        }
    }

    pub(super) fn most_preemptions(&self) -> u32 {
        let default = self.exhaustive.map_or(DEFAULT_PREEMPTIONS, |_| 0);
        self.preemptions.unwrap_or(default)
    }

    /// How long a step may take before it counts as hung. The default is 20 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.set_timeout(timeout);
        self
    }

    /// Whether to stop at the first error. The default is to go on, and report each distinct one.
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// How many programs run at once. The default is 1, as more would confuse a subject that keeps
    /// state in statics. The report is the same for any number.
    pub fn jobs(self, jobs: usize) -> Self {
        Self { jobs, ..self }
    }

    /// Runs only one of `count` equal parts of the search. `index` counts from 1.
    pub fn shard(self, index: u64, count: u64) -> Self {
        let shard = (index, count);
        Self { shard, ..self }
    }

    /// Saves failing programs in this folder, and first runs those that are there for this subject.
    pub fn save(self, folder: impl Into<PathBuf>) -> Self {
        let save = Some(folder.into());
        Self { save, ..self }
    }

    /// The programs of this search, as a proptest strategy.
    pub fn programs(&self) -> Result<Programs, Error> {
        Ok(Programs(self.shape(&*self.runner()?)))
    }

    pub(super) fn shape(&self, runner: &dyn Runner) -> Shape {
        Shape {
            devices: self.devices.min(runner.most_devices()),
            threads: self.threads,
            faults: self.faults && runner.profile().capabilities.injects_faults,
            preemptions: self.most_preemptions(),
            profile: runner.profile().clone(),
        }
    }

    pub(super) fn runner(&self) -> Result<Box<dyn Runner>, Error> {
        self.validate()?;
        let in_subprocess = |adapter: &Adapter| -> Result<Box<dyn Runner>, Error> {
            let (machine, interrupted) = ((self.backend, self.devices), self.interrupted.clone());
            Ok(Box::new(Subprocess::new(
                adapter,
                &self.settings,
                machine,
                interrupted,
            )?))
        };
        match &self.source {
            Source::Subprocess(adapter) => in_subprocess(adapter),
            Source::Direct(start, test) if test.is_this_process() => {
                direct::serve(&self.name, direct::ALL_ABILITIES, start)
            }
            Source::Direct(_, test) => in_subprocess(&Adapter::Test(test.clone())),
            Source::InProcess {
                start,
                is_self_contained,
            } => {
                let runner = InProcess::new(
                    start.clone(),
                    self.backend,
                    self.devices,
                    self.settings.timeout,
                )?;
                self.require_driver_calls(&runner)?;
                Ok(Box::new(runner.self_contained(*is_self_contained)))
            }
        }
    }

    /// What a subject does to another driver is not seen, so any verdict on it would be false.
    fn require_driver_calls(&self, runner: &InProcess) -> Result<(), Error> {
        const TRIES: u64 = 100;
        let (shape, mut has_acted) = (self.shape(runner), false);
        for index in (0..TRIES).take_while(|_| !runner.has_been_called()) {
            let Ok(run) = runner.run(&cases::draw(&shape, 0, index), self.devices) else {
                return Ok(());
            };
            if run.findings.iter().any(|it| it.kind == Kind::SubjectHung) {
                return Ok(());
            }
            has_acted |= run.coverage.checked > 0;
        }
        match has_acted && !runner.has_been_called() {
            true => Err(Error::new(BYPASSES_DRIVER)),
            false => Ok(()),
        }
    }

    fn validate(&self) -> Result<(), Error> {
        let (index, count) = self.shard;
        let (depth, deepest) = match self.most_preemptions() {
            0 => ("the depth", DEEPEST),
            1..=MOST_PREEMPTIONS => ("with preemptions, the depth", DEEPEST_WITH_PREEMPTIONS),
            more => {
                return Err(Error(format!(
                    "the number of preemptions must be from 0 to {MOST_PREEMPTIONS}, not {more}"
                )));
            }
        };
        let ranges = [
            (
                "the number of devices",
                self.devices.into(),
                limits::DEVICES.into(),
            ),
            (
                "the number of threads",
                self.threads.into(),
                limits::THREADS.into(),
            ),
            (
                "the number of cases",
                self.cases.unwrap_or(1),
                1_000_000_000_000,
            ),
            ("the number of jobs", self.jobs as u64, 1024),
            (depth, self.exhaustive.unwrap_or(1) as u64, deepest as u64),
            ("the number of shards", count, 1_000_000),
            ("the shard", index, count),
        ];
        match ranges
            .iter()
            .find(|(_, value, most)| !(1..=*most).contains(value))
        {
            Some((what, value, most)) => Err(Error(format!(
                "{what} must be from 1 to {most}, not {value}"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub(super) fn title(&self, runner: &dyn Runner, devices: u32) -> String {
        let devices = plural(devices.min(runner.most_devices()).into(), "device");
        let name = runner.library().unwrap_or(&self.name);
        format!("{name} on {} ({devices})", runner.backend())
    }

    /// The findings that the user has not suppressed, with the severity that they asked for.
    pub(super) fn wanted(&self, findings: Vec<Finding>) -> Vec<Finding> {
        let judge = |finding| self.policy.judge(finding, &self.name);
        findings.into_iter().filter_map(judge).collect()
    }

    /// The flags that `replay` needs to run the subject as this search does, each before a space.
    pub(super) fn replay_flags(&self) -> String {
        let mut flags = String::new();
        if self.backend == Backend::Cuda {
            flags += "--backend cuda ";
        }
        let Source::Subprocess(adapter) = &self.source else {
            return flags;
        };
        if let Adapter::File(_) = adapter {
            flags += &format!("--subject {} ", shell_word(&self.name));
        }
        if self.settings.python != Settings::default().python {
            flags += &format!(
                "--python {} ",
                shell_word(&self.settings.python.to_string_lossy())
            );
        }
        if self.settings.strict {
            flags += "--strict ";
        }
        flags
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

//! The runner: it starts adapter processes, and keeps them between programs.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::case::{Case, Transcript};
use super::worker::Worker;
use crate::contract::Options;
use crate::driver::{Cuda, Device, Driver};
use crate::finding::Finding;
use crate::program::Program;
use crate::report::Report;
use crate::runner::abilities::Abilities;
use crate::runner::capabilities::Capabilities;
use crate::runner::error::Error;
use crate::runner::interface::{Backend, Run, Runner, Script};
use crate::runner::judge::Judge;
use crate::runner::profile::Profile;
use crate::runner::watchdog::Watchdog;
use crate::subject::Operation;
use crate::subject::process::protocol::{Hello, Reply, ScriptRequest};
use crate::subject::process::{Adapter, Spawner, deadline};
use crate::sync::lock;

/// An adapter process tries up to two scripts, for half a minute each.
const TIME_FOR_A_SCRIPT: Duration = Duration::from_secs(90);

/// How a subject in another process is run.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) python: PathBuf,
    /// Whether to hold it to the default contract, whatever its adapter says.
    pub(crate) strict: bool,
    /// How long a step may take.
    pub(crate) timeout: Duration,
    /// How long an adapter process may take to load its library.
    pub(crate) time_to_start: Duration,
}

impl Settings {
    /// Python itself may need more time to start than a quick library does for a step.
    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        (self.timeout, self.time_to_start) = (timeout, timeout.max(Duration::from_secs(5)));
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            strict: false,
            timeout: Duration::from_secs(20),
            // Importing a large library from a cold disk takes minutes.
            time_to_start: Duration::from_secs(300),
        }
    }
}

struct Hardware {
    description: String,
    devices: u32,
}

pub(crate) struct Subprocess {
    /// First, so that the adapter processes end before the spawner's files go.
    idle: Mutex<Vec<Worker>>,
    spawner: Spawner,
    hello: Hello,
    profile: Arc<Profile>,
    hardware: Option<Hardware>,
    settings: Settings,
    watchdog: Watchdog,
    interrupted: Arc<AtomicBool>,
}

impl Subprocess {
    pub(crate) fn new(
        adapter: &Adapter,
        settings: &Settings,
        (backend, devices): (Backend, u32),
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let hardware = (backend == Backend::Cuda)
            .then(Hardware::find)
            .transpose()?;
        let mut settings = settings.clone();
        // The test must get through all that comes before this check.
        if let Adapter::Test(_) = adapter {
            settings.time_to_start = settings
                .time_to_start
                .max(Settings::default().time_to_start);
        }
        let spawner = Spawner::new(adapter, &settings.python).map_err(Error)?;
        let mut worker = Worker::new(hardware.is_none(), devices)?;
        let (process, hello) = spawner
            .spawn(worker.mock.as_ref(), settings.time_to_start, &interrupted)
            .map_err(Error)?;
        worker.process = Some(process);
        if hardware.is_none() && !hello.mock {
            return Err(Error::new(
                "the subject's process did not load the mock driver",
            ));
        }
        Ok(Self {
            idle: Mutex::new(vec![worker]),
            profile: Arc::new(profile(&hello, settings.strict, hardware.is_none())?),
            spawner,
            hello,
            hardware,
            settings: settings.clone(),
            watchdog: Watchdog::new(settings.timeout),
            interrupted,
        })
    }

    /// Calls `task` with a worker whose process is running.
    fn with_worker<T>(
        &self,
        devices: u32,
        task: impl FnOnce(&mut Worker) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let fits = |worker: &Worker| worker.devices == devices || worker.mock.is_none();
        let mut idle = lock(&self.idle);
        let found = idle.iter().rposition(fits).map(|index| idle.remove(index));
        drop(idle);
        let mut worker = found.map_or_else(|| Worker::new(self.hardware.is_none(), devices), Ok)?;
        if worker.process.is_none() {
            let spawned = self.spawner.spawn(
                worker.mock.as_ref(),
                self.settings.time_to_start,
                &self.interrupted,
            );
            worker.process = Some(spawned.map_err(Error)?.0);
        }
        let result = task(&mut worker)?;
        lock(&self.idle).push(worker);
        Ok(result)
    }

    fn run_case(&self, program: &Program, devices: u32) -> Result<(Run, Transcript), Error> {
        let judge = Judge::new(program, self.profile.clone());
        self.with_worker(devices, |worker| {
            let (profile, forks) = (&*self.profile, self.hello.forks);
            Case::new(worker, profile, forks, &self.watchdog, &self.interrupted).run(judge)
        })
    }
}

impl Hardware {
    fn find() -> Result<Self, Error> {
        // SAFETY: no handle is given to the driver.
        let driver = unsafe { Cuda::load() }.map_err(Error::new)?;
        driver.init().map_err(Error::new)?;
        Ok(Self {
            description: match driver.is_mock() {
                true => "ctxcheck's mock driver".into(),
                false => driver.device_name(Device(0)).map_err(Error::new)?,
            },
            devices: driver.device_count().map_err(Error::new)?,
        })
    }
}

fn profile(hello: &Hello, strict: bool, on_model: bool) -> Result<Profile, Error> {
    let in_adapter = |cause| {
        Error(format!(
            "the adapter of {} is wrong: {cause}",
            hello.library
        ))
    };
    let options = Options::named(&hello.contract).map_err(in_adapter)?;
    if options.frees_promptly || options.capture_safe {
        let cause = "`frees-promptly` and `capture-safe` can be checked only for a Rust subject \
                     that calls through `Driver`";
        return Err(in_adapter(cause.into()));
    }
    let operations = hello.operations.iter().map(|line| Operation {
        takes: line.takes.clone(),
        makes: line.makes.clone(),
        needs_context: line.needs_context || line.on_current_stream,
        on_current_stream: line.on_current_stream,
        ..Operation::new(&line.name)
    });
    let is_made = |sort: &&String| {
        let mut makers = hello.operations.iter();
        makers.any(|maker| maker.makes.as_ref() == Some(sort))
    };
    let mut taken = hello.operations.iter().flat_map(|line| &line.takes);
    if let Some(sort) = taken.find(|sort| !is_made(sort)) {
        return Err(in_adapter(format!(
            "no operation makes the `{sort}` that one takes"
        )));
    }
    let options = if strict { Options::default() } else { options };
    let mut profile = Profile::new(options, operations.collect(), Capabilities::SUBPROCESS)?;
    profile.abilities = Some(Abilities::parse(&hello.abilities));
    profile.capabilities.injects_faults = on_model && hello.abilities.iter().any(|it| it == "fail");
    profile.capabilities.overlaps = hello.abilities.iter().any(|it| it == "overlap");
    profile.capabilities.has_scope_objects = !hello.guards;
    Ok(profile)
}

impl Runner for Subprocess {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn run(&self, program: &Program, devices: u32) -> Result<Run, Error> {
        if program.devices_needed() > self.most_devices() {
            let mut run = Run::default();
            (run.coverage.programs, run.coverage.too_large) = (1, 1);
            return Ok(run);
        }
        Ok(self.run_case(program, devices)?.0)
    }

    fn script(&self, finding: &Finding, devices: u32) -> Option<Script> {
        let program = &finding
            .trace
            .as_ref()
            .filter(|_| self.hello.scripts)?
            .program;
        let (run, transcript) = self.run_case(program, devices).ok()?;
        let same = |one: &Finding| (one.kind, &one.operation) == (finding.kind, &finding.operation);
        let (steps, expect) = transcript.leading_to(run.findings.iter().position(same)?)?;
        let request = ScriptRequest {
            title: format!("{}: {}", finding.kind, finding.message),
            steps: &steps,
            expect,
        };
        let reply = self.with_worker(devices, |worker| {
            let process = worker.process.as_mut().ok_or(Error::new("no process"))?;
            process.send(&request);
            let reply =
                process.receive(Reply::parse, deadline(TIME_FOR_A_SCRIPT), &self.interrupted);
            reply.map_err(|_| Error::new("no script"))
        });
        let reply = reply.ok()?;
        Some(Script {
            text: reply.script?,
            confirmed: reply.confirmed,
        })
    }

    fn library(&self) -> Option<&str> {
        Some(&self.hello.library)
    }

    fn backend(&self) -> String {
        let hardware = self.hardware.as_ref();
        hardware.map_or_else(|| "the model".into(), |it| it.description.clone())
    }

    fn describe(&self, _devices: u32, report: &mut Report) {
        if !self.hello.contract.is_empty() {
            let options = self.hello.contract.join(", ");
            let contract = match self.settings.strict {
                true => format!("the default, without the adapter's {options}"),
                false => format!("with {options}; --strict applies the default"),
            };
            report.add("contract", contract);
        }
        let mut unseen = String::from("what the library leaves at exit");
        if !self.profile.capabilities.injects_faults {
            unseen.insert_str(0, "failing driver calls, and ");
        }
        if self.hardware.is_some() {
            unseen +=
                "\nroutes, lifetimes, races, and the stack below its top before a thread exits";
        }
        report.add("not checked", unseen);
    }

    fn default_cases(&self) -> u64 {
        let cases = self.hello.cases.unwrap_or(200).max(1);
        // A real context takes about a fifth of a second to start.
        if self.hardware.is_some() {
            cases.min(100)
        } else {
            cases
        }
    }

    /// Each job imports the library, and on hardware holds contexts of its own.
    fn most_jobs(&self) -> usize {
        8
    }

    fn most_devices(&self) -> u32 {
        self.hardware.as_ref().map_or(u32::MAX, |it| it.devices)
    }
}

//! Runs programs on one driver, in worker processes.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use driver_mock::abi::{EXECUTE_VARIABLE, records};

use super::step::{LOST, Program, Step, may_trap, needs_own_process};
use super::worker::{FAILED, REUSABLE};
use crate::dropin::end_with_this_thread;

/// How to start a worker on a driver.
#[derive(Clone)]
pub(super) struct WorkerConfig {
    pub executable: PathBuf,
    pub environment: Vec<(&'static str, OsString)>,
    /// The libcudart to load, if any.
    pub runtime: Option<PathBuf>,
}

struct Worker {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl WorkerConfig {
    fn start(&self, for_blocked_streams: bool, executes: bool) -> Result<Worker, String> {
        let mut command = Command::new(&self.executable);
        command
            .args(["conform", "--worker"])
            .envs(self.environment.iter().cloned())
            // Nobody reads what the mock finds in these programs, which are wrong on purpose.
            .env_remove(records::VARIABLE);
        if let Some(runtime) = &self.runtime {
            command.arg("--cudart").arg(runtime);
        }
        if executes {
            command.env(EXECUTE_VARIABLE, "1");
        }
        end_with_this_thread(&mut command);
        // Streams that share a hardware queue, and code that loads at its first launch, wait for
        // blocked streams that they have nothing to do with. But queues make contexts slow to make.
        let (queues, copy_queues) = if for_blocked_streams {
            ("32", "8")
        } else {
            ("1", "1")
        };
        command
            .env("CUDA_DEVICE_MAX_CONNECTIONS", queues)
            .env("CUDA_DEVICE_MAX_COPY_CONNECTIONS", copy_queues)
            .env("CUDA_MODULE_LOADING", "EAGER");
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| format!("cannot start a worker: {error}"))?;
        let (input, output) = (child.stdin.take(), child.stdout.take());
        let (input, output) = input.zip(output).expect("both are piped");
        Ok(Worker {
            child,
            input,
            output: BufReader::new(output),
        })
    }

    /// A new worker's answer to a question about its libraries.
    pub(super) fn inquire(&self, question: &str) -> Result<String, String> {
        let mut worker = self.start(false, false)?;
        worker.send(question);
        worker
            .line()?
            .ok_or_else(|| "the driver crashed as it started".into())
    }
}

impl Worker {
    fn send(&mut self, text: &str) {
        // A worker that has gone shows when its answers are read.
        let _ = self.input.write_all(format!("{text}\n").as_bytes());
    }

    /// None if it has stopped answering.
    fn line(&mut self) -> Result<Option<String>, String> {
        let mut line = String::new();
        let _ = self.output.read_line(&mut line);
        match line.trim_end().strip_prefix(FAILED) {
            Some(reason) => Err(reason.into()),
            None => Ok(Some(line.trim_end().to_owned()).filter(|line| !line.is_empty())),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs programs one at a time, and keeps a worker for those that can share one. Use it on one
/// thread, as a worker ends with the thread that started it.
pub(super) struct ProgramRunner<'a> {
    driver: &'a WorkerConfig,
    shared: Option<Worker>,
    /// How many contexts its workers have made, to share or in a step.
    pub contexts: u64,
}

impl<'a> ProgramRunner<'a> {
    pub(super) fn new(driver: &'a WorkerConfig) -> Self {
        Self {
            driver,
            shared: None,
            contexts: 0,
        }
    }

    /// The program with this driver's answers. Those that it came with say how long to wait.
    pub(super) fn run(&mut self, program: &[Step]) -> Result<Program, String> {
        let own = needs_own_process(program);
        let mut worker = match self.shared.take_if(|_| !own) {
            Some(worker) => worker,
            None => {
                self.contexts += if own { 0 } else { 2 };
                self.driver.start(!own, own && may_trap(program))?
            }
        };
        worker.send(
            &program
                .iter()
                .map(|step| format!("{step}\n"))
                .collect::<String>(),
        );
        let mut answered = Vec::with_capacity(program.len());
        for step in program {
            let Some(answer) = worker.line()? else {
                answered.push(Step {
                    answer: LOST.into(),
                    ..step.clone()
                });
                return Ok(answered);
            };
            answered.push(Step {
                answer,
                ..step.clone()
            });
        }
        // An upper bound: not every retain makes a context, nor does the runtime after every reset.
        let makes = |step: &&Step| {
            matches!(
                step.call.name,
                "cuCtxCreate_v2" | "cuDevicePrimaryCtxRetain" | "fresh_process" | "cudaDeviceReset"
            )
        };
        self.contexts += answered
            .iter()
            .filter(makes)
            .filter(|step| step.status() == "ok")
            .count() as u64;
        if worker.line()?.as_deref() == Some(REUSABLE) {
            self.shared = Some(worker);
        }
        Ok(answered)
    }

    /// Asks with no answers in mind. Only time shows that a call is blocked, so a program where one
    /// was is run until two runs in a row agree. None if they never do.
    pub(super) fn ask(&mut self, program: &[Step]) -> Result<Option<Program>, String> {
        let blank = |step: &Step| Step {
            answer: String::new(),
            ..step.clone()
        };
        let program: Program = program.iter().map(blank).collect();
        let mut last = self.run(&program)?;
        if !last.iter().any(Step::met_blocked_stream) || needs_own_process(&program) {
            return Ok(Some(last));
        }
        for _ in 0..3 {
            let next = self.run(&program)?;
            if next == last {
                return Ok(Some(next));
            }
            last = next;
        }
        Ok(None)
    }
}

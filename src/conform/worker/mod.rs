//! The child process that runs programs on whichever libcuda it finds. A crash or a hang there
//! loses one program.
//!
//! It reads a program from stdin, ended by an empty line, and writes an answer for each step. A
//! last line says whether it can take another.

mod arguments;
mod clean_up;
mod gate;
mod guard;
mod library;
mod registration;
mod resources;
mod session;

use std::fs;
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::calls::{Group, Object};
use super::step::{BLOCKED, Step, THREADS, needs_own_process};
use crate::sync::lock;
use library::Cuda;
use session::{Session, SharedHandles};

/// Asks which driver this is. The answer starts with `MOCK` or `REAL`.
pub(super) const DESCRIBE: &str = "describe";
/// Asks for `cudaRuntimeGetVersion`.
pub(super) const RUNTIME_VERSION: &str = "runtime version";
pub(super) const MOCK: &str = "mock ";
pub(super) const REAL: &str = "real ";
/// The last line of a worker that can take another program.
pub(super) const REUSABLE: &str = "reusable";
/// Starts the only line of a worker that cannot use the driver.
pub(super) const FAILED: &str = "failed ";

/// A call that takes longer than this while a stream is blocked is waiting for that stream.
const TIMEOUT: Duration = Duration::from_millis(20);
/// Mapping, unmapping or counting pages can take that long without waiting for anything.
const ALLOCATION_TIMEOUT: Duration = Duration::from_millis(200);
/// With an expected answer, a busy machine must not pass for a blocked call, and a call that is
/// meant to block need not be watched for long.
const TIMEOUT_IF_FREE: Duration = Duration::from_secs(2);
const TIMEOUT_IF_BLOCKED: Duration = Duration::from_millis(3);
const HANG_TIMEOUT: Duration = Duration::from_secs(15);

/// Serves until stdin closes.
pub(crate) fn serve(runtime: Option<&Path>) {
    if let Err(error) = try_serve(runtime) {
        say(&format!("{FAILED}{error}"));
    }
}

/// Each line goes out at once, so that a crash shows which step it was.
fn say(line: &str) {
    // If the parent has gone, stdin will say so.
    let _ = writeln!(io::stdout(), "{line}");
}

fn try_serve(runtime: Option<&Path>) -> Result<(), String> {
    let cuda: &'static Cuda = Box::leak(Box::new(Cuda::load(runtime)?));
    let (mut program, mut shared) = (Vec::new(), None);
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.as_str() {
            DESCRIBE => say(&format!(
                "{}{}",
                if cuda.is_mock { MOCK } else { REAL },
                cuda.describe()?
            )),
            RUNTIME_VERSION => say(&cuda.get("cudaRuntimeGetVersion", &[])?.to_string()),
            "" => {
                if shared.is_none() && !needs_own_process(&program) {
                    shared = Some(make_shared_handles(cuda)?);
                }
                let reusable = run(cuda, shared, std::mem::take(&mut program));
                say(if reusable { REUSABLE } else { "" });
            }
            step => program.push(step.parse()?),
        }
    }
    Ok(())
}

fn make_shared_handles(cuda: &Cuda) -> Result<SharedHandles, String> {
    cuda.describe()?;
    let shared = [
        (
            "primary",
            Object::Context,
            cuda.get("cuDevicePrimaryCtxRetain", &[0])?,
        ),
        (
            "spare",
            Object::Context,
            cuda.get("cuCtxCreate_v2", &[0, 0])?,
        ),
        (
            "default-pool",
            Object::Pool,
            cuda.get("cuDeviceGetDefaultMemPool", &[0])?,
        ),
    ];
    // The runtime sets each context up at its first call there. No program is to be the first.
    for (_, _, context) in shared[..2].iter().filter(|_| cuda.has_runtime()) {
        for (name, argument) in [("cuCtxSetCurrent", *context), ("cudaFree", 0)] {
            // SAFETY: the context is alive, and null may be freed.
            cuda.check(name, unsafe { cuda.call(name, &[argument]) })?;
        }
    }
    Ok(shared)
}

type Job = Box<dyn FnOnce(&mut Session) -> String + Send>;

/// A thread of the program. Each program gets new ones, with empty stacks.
struct ProgramThread {
    jobs: Sender<Job>,
    results: Receiver<String>,
    thread: JoinHandle<()>,
    /// Its folder under `/proc`.
    task: Arc<OnceLock<PathBuf>>,
}

impl ProgramThread {
    fn new(session: Arc<Mutex<Session>>) -> Self {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, results) = mpsc::channel();
        let task = Arc::new(OnceLock::new());
        let own_task = Arc::clone(&task);
        let thread = thread::spawn(move || {
            own_task.get_or_init(|| fs::canonicalize("/proc/thread-self").unwrap_or_default());
            for job in inbox {
                let result = job(&mut lock(&session));
                let _ = outbox.send(result);
            }
        });
        Self {
            jobs,
            results,
            thread,
            task,
        }
    }

    fn start(&self, job: impl FnOnce(&mut Session) -> String + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    /// Whether it is running, or would be if it had a core.
    fn is_runnable(&self) -> bool {
        let Some(task) = self.task.get() else {
            return true;
        };
        let stat = fs::read_to_string(task.join("stat")).unwrap_or_default();
        stat.rsplit(") ")
            .next()
            .is_some_and(|rest| rest.starts_with(['R', 'D']))
    }

    /// None if it hangs.
    fn finish(&self) -> Option<String> {
        self.results.recv_timeout(HANG_TIMEOUT).ok()
    }

    fn take(&self, step: Step, has_freed_async: bool) -> Option<String> {
        let is_blocked = gate::is_closed();
        // A pool gives its memory back during a later synchronize.
        let touches_pages = matches!(step.call.group, Group::Allocation | Group::Pool)
            || step.call.name.contains("MemGetInfo")
            || has_freed_async && step.call.name.contains("Synchronize");
        let timeout = match step.answer.as_str() {
            _ if !is_blocked => HANG_TIMEOUT / 2,
            "" if touches_pages => ALLOCATION_TIMEOUT,
            "" => TIMEOUT,
            _ if step.met_blocked_stream() => TIMEOUT_IF_BLOCKED,
            _ => TIMEOUT_IF_FREE,
        };
        let polls = step.call.name.ends_with("Query") || step.call.like == "cuEventElapsedTime";
        let meant_to_block = step.answer.starts_with(BLOCKED);
        self.start(move |session| session.take(&step, timeout));
        if !is_blocked {
            return self.finish();
        }
        let limit = if polls {
            timeout + TIMEOUT_IF_FREE
        } else {
            timeout
        };
        let start = Instant::now();
        loop {
            // The mock sleeps when it blocks, so a thread that is only short of a core does not count.
            let starved = meant_to_block && self.is_runnable() && start.elapsed() < TIMEOUT_IF_FREE;
            match self.results.recv_timeout(limit) {
                Ok(answer) => return Some(answer),
                Err(_) if starved => {}
                Err(_) => break,
            }
        }
        gate::release();
        self.finish().map(|answer| format!("{BLOCKED}{answer}"))
    }
}

/// Says each answer, and returns whether the process can take another program.
fn run(cuda: &'static Cuda, shared: Option<SharedHandles>, program: Vec<Step>) -> bool {
    let session = Arc::new(Mutex::new(Session::new(cuda, shared, &program)));
    let threads: Vec<_> = (0..=THREADS)
        .map(|_| ProgramThread::new(Arc::clone(&session)))
        .collect();
    let mut has_freed_async = false;
    for step in program {
        has_freed_async |= step.call.like == "cuMemFreeAsync";
        let Some(answer) = threads[step.thread].take(step, has_freed_async) else {
            return false;
        };
        say(&answer);
    }
    gate::release();
    let Some(shared) = shared else {
        return false;
    };
    for (thread, program_thread) in threads.iter().enumerate() {
        // The last thread took no part, so its capture mode is the default.
        program_thread.start(move |session| {
            session.end_captures(thread);
            let reusable = thread < THREADS || session.clean_up(shared);
            if reusable {
                REUSABLE.into()
            } else {
                String::new()
            }
        });
        if program_thread.finish().as_deref() != Some(REUSABLE) {
            return false;
        }
    }
    for ProgramThread { jobs, thread, .. } in threads {
        drop(jobs);
        let _ = thread.join();
    }
    true
}

//! The child process that runs programs on whichever libcuda it finds. A crash or a hang there
//! loses one program.
//!
//! It reads a program from stdin, ended by an empty line, and writes an answer for each step. A
//! last line says whether it can take another.

mod gate;
mod guard;
mod library;
mod session;
mod things;

use std::fs;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::calls::{Group, Object};
use super::step::{BLOCKED, Step, THREADS, needs_own_process};
use crate::sync::lock;
use library::Libcuda;
use session::{Lent, Session};

/// Asks which driver this is. The answer starts with `MOCK` or `REAL`.
pub(super) const DESCRIBE: &str = "describe";
pub(super) const MOCK: &str = "mock ";
pub(super) const REAL: &str = "real ";
/// The last line of a worker that can take another program.
pub(super) const FIT: &str = "fit";
/// Starts the only line of a worker that cannot use the driver.
pub(super) const FAILED: &str = "failed ";

/// A call that takes longer than this while a stream is held is waiting for that stream.
const PATIENCE: Duration = Duration::from_millis(20);
/// Pinning fresh pages can take that long without waiting for anything.
const PATIENCE_TO_ALLOCATE: Duration = Duration::from_millis(200);
/// With an expected answer, a busy machine must not pass for a blocked call, and a call that is
/// meant to block need not be watched for long.
const PATIENCE_IF_FREE: Duration = Duration::from_secs(2);
const PATIENCE_IF_HELD: Duration = Duration::from_millis(3);
const HANG: Duration = Duration::from_secs(15);

/// Serves until stdin closes.
pub(crate) fn serve() {
    if let Err(error) = try_serve() {
        say(&format!("{FAILED}{error}"));
    }
}

/// Each line goes out at once, so that a crash shows which step it was.
fn say(line: &str) {
    // If the parent has gone, stdin will say so.
    let _ = writeln!(io::stdout(), "{line}");
}

fn try_serve() -> Result<(), String> {
    let cuda: &'static Libcuda = Box::leak(Box::new(Libcuda::load()?));
    let (mut program, mut lent) = (Vec::new(), None);
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.as_str() {
            DESCRIBE => say(&format!(
                "{}{}",
                if cuda.is_mock { MOCK } else { REAL },
                cuda.describe()?
            )),
            "" => {
                if lent.is_none() && !needs_own_process(&program) {
                    lent = Some(lend(cuda)?);
                }
                let fit = run(cuda, lent, std::mem::take(&mut program));
                say(if fit { FIT } else { "" });
            }
            step => program.push(step.parse()?),
        }
    }
    Ok(())
}

fn lend(cuda: &Libcuda) -> Result<Lent, String> {
    cuda.describe()?;
    Ok([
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
    ])
}

type Job = Box<dyn FnOnce(&mut Session) -> String + Send>;

/// A thread of the program. Each program gets new ones, with empty stacks.
struct Actor {
    jobs: Sender<Job>,
    results: Receiver<String>,
    thread: JoinHandle<()>,
    /// Its folder under `/proc`.
    task: Arc<OnceLock<PathBuf>>,
}

impl Actor {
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
        self.results.recv_timeout(HANG).ok()
    }

    fn take(&self, step: Step) -> Option<String> {
        let held = gate::is_closed();
        let patience = match step.answer.as_str() {
            _ if !held => HANG / 2,
            "" if step.call.group == Group::Allocation => PATIENCE_TO_ALLOCATE,
            "" => PATIENCE,
            expected if expected.starts_with(BLOCKED) || expected == "NOT_READY" => {
                PATIENCE_IF_HELD
            }
            _ => PATIENCE_IF_FREE,
        };
        let polls = step.call.name.ends_with("Query") || step.call.name == "cuEventElapsedTime";
        let meant_to_block = step.answer.starts_with(BLOCKED);
        self.start(move |session| session.take(&step, patience));
        if !held {
            return self.finish();
        }
        let limit = if polls {
            patience + PATIENCE_IF_FREE
        } else {
            patience
        };
        let start = Instant::now();
        loop {
            // The mock sleeps when it blocks, so a thread that is only short of a core does not count.
            let starved =
                meant_to_block && self.is_runnable() && start.elapsed() < PATIENCE_IF_FREE;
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
fn run(cuda: &'static Libcuda, lent: Option<Lent>, program: Vec<Step>) -> bool {
    let session = Arc::new(Mutex::new(Session::new(cuda, lent)));
    let actors: Vec<_> = (0..=THREADS)
        .map(|_| Actor::new(Arc::clone(&session)))
        .collect();
    for step in program {
        let Some(answer) = actors[step.thread].take(step) else {
            return false;
        };
        say(&answer);
    }
    gate::release();
    let Some(lent) = lent else {
        return false;
    };
    for (thread, actor) in actors.iter().enumerate() {
        // The last actor took no part, so its capture mode is the default.
        actor.start(move |session| {
            session.end_captures(thread);
            let fit = thread < THREADS || session.tidy(lent);
            if fit { FIT.into() } else { String::new() }
        });
        if actor.finish().as_deref() != Some(FIT) {
            return false;
        }
    }
    for Actor { jobs, thread, .. } in actors {
        drop(jobs);
        let _ = thread.join();
    }
    true
}

//! Shares one model among threads, and does the running, blocking and spawning that the model
//! never does.
//!
//! No thread-local here has a destructor, as driver calls arrive after those have run.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::{Config, Memory, Model, OpId, Result, SimulatedMemory, Task, ThreadId, Wait};

/// Without a size, Rust would read it from the environment, which another thread may be changing.
const WORKER_STACK: usize = 2 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

thread_local! {
    static IN_CALL: AtomicBool = const { AtomicBool::new(false) };
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

impl ThreadId {
    /// The calling thread. Numbers are never reused, and this works while a thread exits.
    pub fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static ID: Cell<u64> = const { Cell::new(0) });
        if ID.get() == 0 {
            ID.set(NEXT.fetch_add(1, Relaxed));
        }
        Self(ID.get())
    }
}

/// A [`Model`] behind a lock. Clones share it. No thread is spawned until work is deferred.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    model: Mutex<Model>,
    /// Changes when work finishes. Unlike a `Condvar`, it lets a thread sleep with no claim on the
    /// lock, so that its signal handlers can make calls.
    progress: AtomicU32,
    sleepers: AtomicU32,
}

/// While this lives, [`Machine::is_in_call`] holds.
struct InCall {
    was: bool,
}

impl InCall {
    fn set(value: bool) -> bool {
        // A signal handler on this thread must see the flag change in program order.
        compiler_fence(SeqCst);
        let was = Machine::is_in_call();
        IN_CALL.with(|flag| flag.store(value, Relaxed));
        compiler_fence(SeqCst);
        was
    }

    fn new() -> Self {
        Self {
            was: Self::set(true),
        }
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        Self::set(self.was);
    }
}

/// The locked model.
pub struct ModelGuard<'a> {
    // Fields are dropped in order, so the flag outlasts the lock.
    model: MutexGuard<'a, Model>,
    _in_call: InCall,
}

impl Deref for ModelGuard<'_> {
    type Target = Model;
    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for ModelGuard<'_> {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}

/// A panic may leave work that nobody will run. Dropping this frees whoever waits for it.
struct AbandonOnPanic<'a>(&'a Machine);

impl Drop for AbandonOnPanic<'_> {
    fn drop(&mut self) {
        self.0.abandon_work();
    }
}

impl Machine {
    /// A machine with [`SimulatedMemory`].
    pub fn new(config: Config) -> Self {
        Self::with_memory(config, Box::new(SimulatedMemory::default()))
    }

    /// A machine that keeps its bytes in `memory`.
    pub fn with_memory(config: Config, memory: Box<dyn Memory>) -> Self {
        Self(Arc::new(Shared {
            model: Mutex::new(Model::new(config, memory)),
            progress: AtomicU32::new(0),
            sleepers: AtomicU32::new(0),
        }))
    }

    /// Whether this thread holds the lock, or has work to finish. Only a signal handler can find
    /// it so, and a call from there could wait for ever on the one that it interrupted.
    pub fn is_in_call() -> bool {
        IN_CALL.with(|flag| flag.load(Relaxed))
    }

    /// Whether this thread is running a host function.
    pub fn is_in_host_function() -> bool {
        IN_HOST_FUNCTION.get()
    }

    /// Whether this is one of the threads that run deferred work.
    pub(crate) fn is_worker() -> bool {
        IS_WORKER.get()
    }

    /// Locks the model, to look at it. Make calls through [`call`](Self::call), which also runs
    /// the work that they queue.
    pub fn lock(&self) -> ModelGuard<'_> {
        ModelGuard {
            _in_call: InCall::new(),
            model: self.lock_in_call(),
        }
    }

    fn lock_in_call(&self) -> MutexGuard<'_, Model> {
        self.0.model.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a call on behalf of the calling thread, and runs its work unless that is deferred.
    pub fn call<R>(&self, call: impl FnOnce(&mut Model, ThreadId) -> R) -> R {
        let (_in_call, on_panic) = (InCall::new(), AbandonOnPanic(self));
        let mut model = self.lock_in_call();
        let (thread, before) = (ThreadId::current(), model.latest_op());
        model.call_mut().thread = thread.0;
        model.in_host_function = Self::is_in_host_function();
        let result = call(&mut model, thread);
        match model.is_idle() {
            true => model.checker.protect_downloads(),
            false => self.run_work(model, before),
        }
        std::mem::forget(on_panic);
        result
    }

    fn run_work<'a>(&'a self, mut model: MutexGuard<'a, Model>, before: OpId) {
        let mut own = model.work_since(before);
        loop {
            while let Some(deferred) = model.next_deferred_task() {
                self.spawn_worker(deferred);
            }
            if let Some((op, task)) = model.next_task(&own) {
                drop(model);
                let waiting = task.run_on(self);
                model = self.lock_in_call();
                match waiting {
                    Some(task) => model.defer(op, task),
                    None => model.finish(op),
                }
                self.wake();
            } else if model.may_return(&mut own) {
                return model.checker.protect_downloads();
            } else {
                self.sleep(model);
                model = self.lock_in_call();
            }
        }
    }

    /// Makes a call that may block the host, and blocks for as long as it says.
    pub fn wait(&self, call: impl FnOnce(&mut Model, ThreadId) -> Result<Wait>) -> Result<()> {
        self.call(call).map(|wait| self.finish(wait))
    }

    /// Blocks until `wait` is over.
    pub fn finish(&self, wait: Wait) {
        while !wait.is_empty() {
            let model = self.lock();
            if model.is_over(&wait) {
                return;
            }
            self.sleep(model);
        }
    }

    /// Gives up all unfinished work, for when the threads that would run it are gone.
    pub fn abandon_work(&self) {
        let _dropped_outside_the_lock = self.lock().abandon_work();
        self.wake();
    }

    /// Unlocks the model, and sleeps until some work may have finished.
    fn sleep(&self, model: impl Deref<Target = Model>) {
        let seen = self.0.progress.load(SeqCst);
        self.0.sleepers.fetch_add(1, SeqCst);
        drop(model);
        atomic_wait::wait(&self.0.progress, seen);
        self.0.sleepers.fetch_sub(1, SeqCst);
    }

    fn wake(&self) {
        if self.0.sleepers.load(SeqCst) > 0 {
            self.0.progress.fetch_add(1, SeqCst);
            atomic_wait::wake_all(&self.0.progress);
        }
    }

    /// The host sets flags with plain stores, so nothing can wake a kernel that waits for one.
    fn run_to_the_end(&self, mut task: Task) {
        let mut pause = SHORTEST_PAUSE;
        while let Some(waiting) = task.run_on(self) {
            task = waiting;
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn spawn_worker(&self, first: (OpId, Task)) {
        let machine = self.clone();
        let worker = move || {
            IS_WORKER.set(true);
            let mut next = Some(first);
            while let Some((op, task)) = next {
                IN_HOST_FUNCTION.set(task.is_host_function());
                // The panic hook has reported it, and later work must not hang on it.
                let _ = catch_unwind(AssertUnwindSafe(|| machine.run_to_the_end(task)));
                next = machine.call(|model, _| {
                    model.finish(op);
                    machine.wake();
                    model.next_deferred_task()
                });
            }
        };
        thread::Builder::new()
            .name("host-function".into())
            .stack_size(WORKER_STACK)
            .spawn(worker)
            .expect("cannot start a thread for a host function");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{Device, HostFunction, Status, Stream};

    #[test]
    fn a_host_function_runs_elsewhere_and_holds_up_its_stream() -> Result<()> {
        let machine = Machine::new(Config::with_devices(1));
        let (open, gate) = mpsc::channel::<()>();
        let (report, ran_on) = mpsc::channel();
        let gate = Mutex::new(gate);
        let stream = machine.call(|model, thread| {
            model.init(0)?;
            model.context_create(thread, Device(0), 0)?;
            let stream = model.stream_create(thread, 0, 0)?;
            let hold = HostFunction::new(move || {
                gate.lock().unwrap().recv().unwrap();
                report.send(ThreadId::current()).unwrap();
            });
            model.launch_host_function(thread, stream, hold)?;
            Ok(stream)
        })?;
        let query = || machine.call(|model, thread| model.stream_query(thread, stream));
        assert_eq!(query(), Err(Status::NOT_READY));
        open.send(()).unwrap();
        machine.wait(|model, thread| model.stream_synchronize(thread, stream))?;
        assert_ne!(ran_on.try_recv().unwrap(), ThreadId::current());
        query()
    }

    #[test]
    fn a_panic_leaves_nobody_waiting_for_the_work_that_it_dropped() -> Result<()> {
        let machine = Machine::new(Config::with_devices(1));
        let mut wait = Wait::NONE;
        let panics = AssertUnwindSafe(|| {
            machine.call(|model, thread| -> Result<()> {
                model.init(0)?;
                model.context_create(thread, Device(0), 0)?;
                model.launch_host_function(thread, Stream::NULL, HostFunction::new(|| ()))?;
                let _marked_as_running = model.next_deferred_task();
                wait = model.context_synchronize(thread)?;
                panic!("before the task could run")
            })
        });
        assert!(catch_unwind(panics).is_err());
        assert!(!wait.is_empty() && machine.lock().is_over(&wait));
        assert!(!Machine::is_in_call());
        Ok(())
    }
}

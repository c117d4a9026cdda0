//! Shares one model among threads, and does the blocking and spawning that the model never does.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::{Config, HostMemory, Model, Result, ThreadId, VirtualHost, Wait};

impl ThreadId {
    /// The calling thread. Numbers are never reused, and this works while a thread exits.
    pub fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // It has no destructor, as driver calls arrive after thread-local destructors have run.
        thread_local!(static ID: Cell<u64> = const { Cell::new(0) });
        if ID.get() == 0 {
            ID.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        Self(ID.get())
    }
}

/// A [`Model`] behind a lock. Clones share it. No thread is spawned until a host function needs one.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    model: Mutex<Model>,
    /// Signalled when a host function returns, the only time that held work can finish.
    progress: Condvar,
}

impl Machine {
    /// A machine whose host memory is simulated: reach it by [`Model::host_read`] and
    /// [`Model::host_write`].
    pub fn new(config: Config) -> Self {
        Self::with_host(config, Box::new(VirtualHost::default()))
    }

    /// A machine that reaches host bytes through `host`.
    pub fn with_host(config: Config, host: Box<dyn HostMemory>) -> Self {
        Self(Arc::new(Shared {
            model: Mutex::new(Model::new(config, host)),
            progress: Condvar::new(),
        }))
    }

    /// Locks the model, to look at it. Make calls through [`call`](Self::call), which also starts
    /// the host functions that they queue.
    pub fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.model.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a call on behalf of the calling thread.
    pub fn call<R>(&self, call: impl FnOnce(&mut Model, ThreadId) -> R) -> R {
        let mut model = self.lock();
        let thread = ThreadId::current();
        model.call_mut().thread = thread.0;
        let result = call(&mut model, thread);
        self.start_host_functions(&mut model);
        result
    }

    /// Makes a call that may block the host, and blocks for as long as it says.
    pub fn wait(&self, call: impl FnOnce(&mut Model, ThreadId) -> Result<Wait>) -> Result<()> {
        self.call(call).map(|wait| self.finish(wait))
    }

    /// Blocks until `wait` is over.
    pub fn finish(&self, wait: Wait) {
        if !wait.is_empty() {
            let waiting = |model: &mut Model| !model.is_over(&wait);
            drop(self.0.progress.wait_while(self.lock(), waiting));
        }
    }

    fn start_host_functions(&self, model: &mut Model) {
        while let Some(first) = model.next_host_function() {
            let machine = self.clone();
            let worker = move || {
                let mut next = Some(first);
                while let Some((op, function)) = next {
                    // The panic hook has reported it, and later work must not hang on it.
                    let _ = catch_unwind(AssertUnwindSafe(|| function.run()));
                    drop(function);
                    next = machine.call(|model, _| {
                        model.finish_host_function(op);
                        model.next_host_function()
                    });
                    machine.0.progress.notify_all();
                }
            };
            thread::Builder::new()
                .name("host-function".into())
                .spawn(worker)
                .expect("a thread for a host function");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{Device, HostFunction, Status};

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
}

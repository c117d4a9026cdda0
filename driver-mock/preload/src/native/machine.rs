//! The process's one machine, and the one way into it from C.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use model::{Config, Machine, Model, Status, Wait};

use super::memory::MappedMemory;
use super::{Result, environment, settings, system};
use crate::{DEVICES_VARIABLE, EXECUTE_VARIABLE, MAX_DEVICES, SLOW_VARIABLE, TIMEOUT_VARIABLE};

pub static EXECUTES: LazyLock<bool> = LazyLock::new(|| settings::get(EXECUTE_VARIABLE).is_some());

pub static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
    let mut config = config();
    config.executes = *EXECUTES;
    config.slow_polls = settings::get(SLOW_VARIABLE).and(Some(system::usage));
    let seconds = settings::text(TIMEOUT_VARIABLE).and_then(|it| it.parse().ok());
    config.kernel_timeout = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
    Machine::with_memory(config, Box::new(MappedMemory))
});

/// Whether this process was forked by a signal handler that had interrupted a call. Its copy of
/// the model may be half changed, and locked for good.
pub static FORKED_IN_CALL: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_RUNNING: Cell<bool> = const { Cell::new(false) });

/// The whole machine, before `CUDA_VISIBLE_DEVICES` hides any of it.
pub fn config() -> Config {
    static DEVICES: LazyLock<usize> = LazyLock::new(|| {
        let asked = settings::text(DEVICES_VARIABLE).and_then(|text| text.parse().ok());
        MAX_DEVICES.min(asked.unwrap_or(1))
    });
    let mut config = Config::with_devices(*DEVICES);
    config.visible_devices = || environment::text("CUDA_VISIBLE_DEVICES");
    config
}

/// Runs code that C has called, so that it can neither unwind into C nor wait for its own thread.
pub fn guard<R>(act: impl FnOnce() -> R) -> Result<R> {
    if FORKED_IN_CALL.load(Relaxed) {
        return Err(Status::NOT_INITIALIZED);
    }
    if Machine::is_in_call() {
        // A signal handler is calling, most often through `exit`, where libraries expect this error.
        return Err(Status::DEINITIALIZED);
    }
    let was_running = IS_RUNNING.replace(true);
    // The panic hook has recorded it.
    let result = catch_unwind(AssertUnwindSafe(act));
    IS_RUNNING.set(was_running);
    result.or(Err(Status::UNKNOWN))
}

/// Whether a signal handler has interrupted our code on this thread, perhaps inside `malloc`.
pub fn is_interrupted() -> bool {
    IS_RUNNING.get()
}

/// Blocks until `wait` is over. A signal handler finds nothing half done meanwhile.
pub fn block(wait: Wait) {
    let was_running = IS_RUNNING.replace(false);
    MACHINE.finish(wait);
    IS_RUNNING.set(was_running);
}

/// State of the reports that is reached only under the model's lock, so that a fork can never
/// catch it locked.
pub struct BesideModel<T>(Mutex<T>);

impl<T> BesideModel<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn get(&self, _locked: &Model) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

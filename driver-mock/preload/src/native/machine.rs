//! The process's one machine, and the one way into it from C.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use model::{Config, Machine, Model, Status};

use super::memory::MappedMemory;
use super::{Result, environment};
use crate::{DEVICES_VARIABLE, MAX_DEVICES};

pub static MACHINE: LazyLock<Machine> =
    LazyLock::new(|| Machine::with_memory(config(), Box::new(MappedMemory)));

/// Whether this process was forked by a signal handler that had interrupted a call. Its copy of
/// the model may be half changed, and locked for good.
pub static FORKED_IN_CALL: AtomicBool = AtomicBool::new(false);

/// The whole machine, before `CUDA_VISIBLE_DEVICES` hides any of it.
pub fn config() -> Config {
    static DEVICES: LazyLock<usize> = LazyLock::new(|| {
        let asked = environment::text(DEVICES_VARIABLE).and_then(|text| text.parse().ok());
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
    // The panic hook has recorded it.
    catch_unwind(AssertUnwindSafe(act)).or(Err(Status::UNKNOWN))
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

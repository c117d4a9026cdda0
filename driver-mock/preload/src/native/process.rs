//! The process's one machine, and how it follows thread exit and fork.
//!
//! Calls arrive after thread-local destructors have run, so no thread-local here has one.

use std::cell::Cell;
use std::env;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::{Result, injector, observer, recorder, reporter, system};
use crate::{DEVICES_VARIABLE, MAX_DEVICES, Symbol};
use model::{Config, HostFunction, Machine, Model, Status};

pub static MACHINE: LazyLock<Machine> =
    LazyLock::new(|| Machine::with_host(config(), Box::new(system::ProcessMemory)));

static THREAD_KEY: LazyLock<system::ThreadKey> =
    LazyLock::new(|| system::ThreadKey::new(thread_ends));

thread_local! {
    static WATCHED: Cell<bool> = const { Cell::new(false) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Model>>>> =
        const { Cell::new(None) };
}

/// State outside the model that is reached only under the model's lock, so that a fork can never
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

/// The whole machine, before `CUDA_VISIBLE_DEVICES` hides any of it.
pub fn config() -> Config {
    let asked = env::var(DEVICES_VARIABLE).ok();
    let count = asked.and_then(|text| text.parse().ok()).unwrap_or(1);
    Config::with_devices(MAX_DEVICES.min(count))
}

/// Runs as the library is loaded, before the program can fork or clear its environment.
pub extern "C" fn on_load() {
    recorder::open();
    injector::start();
    reporter::start(&MACHINE.lock());
    system::after_exit_handlers(process_ends);
    LazyLock::force(&THREAD_KEY);
    system::on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
}

extern "C" fn before_fork() {
    HELD_FOR_FORK.set(Some(ManuallyDrop::new(MACHINE.lock())));
}

extern "C" fn after_fork_in_parent() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    if let Some(model) = HELD_FOR_FORK.take() {
        let mut model = ManuallyDrop::into_inner(model);
        model.forked();
        injector::start();
        reporter::start(&model);
    }
}

/// Arranges for the model to hear when the calling thread ends.
pub fn watch_thread() {
    if !WATCHED.replace(true) {
        THREAD_KEY.set(1);
    }
}

/// Other libraries' destructors may still make calls, so this waits for the last of their rounds.
extern "C" fn thread_ends(round: *mut c_void) {
    let round = round as usize;
    if round < system::DESTRUCTOR_ROUNDS {
        return THREAD_KEY.set(round + 1);
    }
    // The panic hook has reported it, and there is no caller to tell.
    let _ = std::panic::catch_unwind(|| {
        reporter::between_calls(|model, thread| {
            model.thread_exit(thread);
            observer::forget(model, thread);
        });
    });
}

extern "C" fn process_ends(_status: c_int, _: usize) {
    // As for a thread.
    let _ = std::panic::catch_unwind(reporter::finish);
}

/// A host function during which [`in_host_function`] holds.
pub fn host_function(function: impl Fn() + Send + Sync + 'static) -> HostFunction {
    HostFunction::new(move || {
        // The thread runs nothing else.
        IN_HOST_FUNCTION.set(true);
        function();
    })
}

pub fn in_host_function() -> bool {
    IN_HOST_FUNCTION.get()
}

/// Measured: a host function may query, and little else. The rest here need no driver.
pub fn permit(symbol: &Symbol) -> Result {
    const HARMLESS: [&str; 6] = [
        "StreamQuery",
        "EventQuery",
        "Error",
        "__cudaRegister",
        "__cudaUnregister",
        "nvml",
    ];
    if in_host_function() && !HARMLESS.iter().any(|part| symbol.name.contains(part)) {
        return Err(Status::NOT_PERMITTED);
    }
    Ok(())
}

//! Follows the process: its start, its forks, the ends of its threads, and its exit.
//!
//! Calls arrive after thread-local destructors have run, so no thread-local here has one.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use model::{Machine, ModelGuard};

use super::machine::{FORKED_IN_CALL, MACHINE, guard, is_interrupted};
use super::{injector, observer, python, recorder, reporter, system};
use crate::records::{Counter, Record};

static THREAD_KEY: LazyLock<system::ThreadKey> =
    LazyLock::new(|| system::ThreadKey::new(thread_ends));

/// The id of this process once it has queued work, and otherwise 0.
static ANNOUNCED: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static WATCHED: Cell<bool> = const { Cell::new(false) };
    static LOCKED_FOR_FORK: Cell<Option<ManuallyDrop<ModelGuard<'static>>>> =
        const { Cell::new(None) };
}

/// Runs as the library is loaded, before the program can fork or clear its environment.
pub extern "C" fn on_load() {
    // This library has a Rust runtime of its own, so the hook is not the program's.
    std::panic::set_hook(Box::new(|panic| {
        let _ = writeln!(std::io::stderr(), "ctxcheck: the mock {panic}");
        recorder::write(&Record::Panic(panic.to_string()));
    }));
    let _ = guard(|| {
        python::put_hooks_on_path();
        recorder::open();
        injector::start();
        reporter::start(&MACHINE.lock());
        system::after_exit_handlers(process_ends);
        LazyLock::force(&THREAD_KEY);
        system::on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
    });
}

extern "C" fn before_fork() {
    LOCKED_FOR_FORK.set(guard(|| ManuallyDrop::new(MACHINE.lock())).ok());
}

extern "C" fn after_fork_in_parent() {
    drop(LOCKED_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    ANNOUNCED.store(0, Relaxed);
    let Some(model) = LOCKED_FOR_FORK.take() else {
        return FORKED_IN_CALL.store(true, Relaxed);
    };
    // The child has no other thread to take the lock meanwhile.
    drop(ManuallyDrop::into_inner(model));
    let _ = guard(|| {
        MACHINE.abandon_work();
        MACHINE.lock().forked();
        injector::start();
        reporter::start(&MACHINE.lock());
    });
}

/// Records that this process has work that its exit must check, in case it never gets there.
pub fn announce() {
    let is_first = || ANNOUNCED.swap(std::process::id(), Relaxed) == 0;
    if ANNOUNCED.load(Relaxed) == 0 && is_first() {
        let name = std::fs::read_to_string("/proc/self/comm").unwrap_or_default();
        recorder::write(&Record::Started(std::process::id(), name.trim_end().into()));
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
    let _ = guard(|| {
        reporter::between_calls(|model, thread| {
            model.thread_exit(thread);
            observer::forget(model, thread);
        });
    });
}

extern "C" fn process_ends(_status: c_int, _: usize) {
    if is_interrupted() || Machine::is_in_call() {
        return recorder::add(Counter::InterruptedExits, 1);
    }
    let _ = guard(|| {
        reporter::finish();
        if ANNOUNCED.load(Relaxed) == std::process::id() {
            recorder::write(&Record::Exited(std::process::id()));
        }
    });
}

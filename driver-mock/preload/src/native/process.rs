//! Follows the process: its start, its forks, the ends of its threads, and its exit.
//!
//! Calls arrive after thread-local destructors have run, so no thread-local here has one.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use model::{Machine, ModelGuard};

use super::machine::{FORKED_IN_CALL, MACHINE, guard, is_interrupted};
use super::spin_lock::Guard;
use super::{
    hooks, host_access, injector, libc_calls, observer, protection, recorder, reporter, segv,
    settings, stacks, system,
};
use crate::records::{Counter, Record};

static THREAD_KEY: LazyLock<system::ThreadKey> =
    LazyLock::new(|| system::ThreadKey::new(thread_ends));

/// Whether this process has queued work.
static ANNOUNCED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static WATCHED: Cell<bool> = const { Cell::new(false) };
    static LOCKED_FOR_FORK: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

/// Each is None if the fork is a signal handler's, which has interrupted the lock's holder.
struct Locks {
    model: Option<ModelGuard<'static>>,
    _handlers: Option<Guard<'static, segv::Actions>>,
    pages: Option<Guard<'static, protection::Table>>,
}

/// Runs as the library is loaded, before the program can fork or clear its environment.
pub extern "C" fn on_load() {
    // This library has a Rust runtime of its own, so the hook is not the program's.
    std::panic::set_hook(Box::new(|panic| {
        let _ = writeln!(std::io::stderr(), "ctxcheck: the mock {panic}");
        recorder::write(&Record::Panic(panic.to_string()));
    }));
    let _ = guard(|| {
        libc_calls::start();
        settings::start();
        hooks::put_on_path();
        recorder::open();
        injector::start();
        reporter::start(&MACHINE.lock());
        system::after_exit_handlers(process_ends);
        LazyLock::force(&THREAD_KEY);
        system::on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
    });
}

extern "C" fn before_fork() {
    LOCKED_FOR_FORK.set(Some(ManuallyDrop::new(Locks {
        model: guard(|| MACHINE.lock()).ok(),
        _handlers: segv::lock(),
        pages: protection::lock(),
    })));
}

extern "C" fn after_fork_in_parent() {
    drop(LOCKED_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    ANNOUNCED.store(false, Relaxed);
    segv::forked();
    // The child has no other thread to take the locks once they are dropped.
    let had_model = LOCKED_FOR_FORK
        .take()
        .map(ManuallyDrop::into_inner)
        .is_some_and(|mut locks| {
            locks.pages.iter_mut().for_each(|it| it.clear());
            locks.model.is_some()
        });
    if !had_model {
        return FORKED_IN_CALL.store(true, Relaxed);
    }
    let _ = guard(|| {
        MACHINE.abandon_work();
        MACHINE.lock().forked();
        injector::start();
        reporter::start(&MACHINE.lock());
    });
}

/// Records that this process has work that its exit must check, in case it never gets there.
pub fn announce() {
    if !ANNOUNCED.load(Relaxed) && !ANNOUNCED.swap(true, Relaxed) {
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
        stacks::thread_ends();
    });
}

extern "C" fn process_ends(_status: c_int, _: usize) {
    check_at_exit(false);
}

pub fn check_at_exit(skips_destructors: bool) {
    if is_interrupted() || Machine::is_in_call() {
        return recorder::add(Counter::InterruptedExits, 1);
    }
    let _ = guard(|| {
        host_access::survived();
        reporter::finish(skips_destructors);
        if ANNOUNCED.load(Relaxed) {
            recorder::write(&Record::Exited(std::process::id()));
        }
    });
}

//! Reports the host's loads and stores that have faulted.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use model::{HostUse, Model, OpId, PossibleFlag};

use super::machine::{MACHINE, guard, is_interrupted};
use super::protection::{self, Opened};
use super::reporter::Reporter;
use super::single_step::{self, Interrupted};
use super::{libc_calls, recorder, stacks, system};
use crate::records::Record;

/// A load of bytes that may be a flag, and the key of the race that was reported for it.
#[derive(Clone, Copy)]
struct Load {
    of: OpId,
    /// A hash of its address and its stack.
    place: u64,
    key: Option<u64>,
}

thread_local! {
    /// The latest first.
    static LOADS: Cell<[Option<Load>; 8]> = const { Cell::new([None; _]) };
}

/// The key of the latest fault on a device's address, until the program has survived it.
static DEVICE_FAULT: AtomicU64 = AtomicU64::new(0);

fn name_of(how: HostUse) -> &'static str {
    if how == HostUse::Store {
        "a store"
    } else {
        "a load"
    }
}

/// The program's alternate stack has no room for a report. The mock's own faults are not reported.
fn reporting<R>(act: impl FnOnce() -> R) -> Option<R> {
    (!is_interrupted()).then(|| system::on_large_stack(|| guard(act).ok()))??
}

fn check<R>(reporter: &Reporter, act: impl FnOnce(&mut Model) -> R) -> (R, Option<u64>) {
    let result = MACHINE.call(|model, _| reporter.act(model, act));
    (result, reporter.end())
}

/// The libc function `name` is about to read these bytes.
pub fn output(name: &'static str, bytes: Range<u64>) {
    reporting(|| {
        if MACHINE.lock().is_early(bytes.clone(), HostUse::Output) {
            let reporter = Reporter::with_stack(name, stacks::whole(None));
            check(&reporter, |model| model.host_uses(bytes, HostUse::Output));
        }
    });
}

/// Reports the access if it is early, and lets it through.
pub fn protection_fault(address: u64, interrupted: Interrupted) {
    let is_watched = protection::is_watched(&(address..address + 1));
    let flag = (is_watched && !may_overshoot(address, &interrupted))
        .then(|| reporting(|| check_early(address, &interrupted)))
        .flatten()
        .flatten();
    if let Some(flag) = flag {
        return show_stale(flag, interrupted);
    }
    if !protection::explains(address) {
        return;
    }
    let is_lock = !is_watched && interrupted.is_atomic();
    if is_lock {
        protection::note_lock(address);
    }
    if protection::pay_for_step(address, single_step::IS_POSSIBLE && !is_lock) {
        single_step::start(interrupted, address, None);
    }
}

/// libc scans a string in whole vectors: past its end, and near the end of a page from before its start.
fn may_overshoot(address: u64, interrupted: &Interrupted) -> bool {
    const REACH: u64 = 256;
    if !libc_calls::scans_strings(interrupted.instruction()) {
        return false;
    }
    let is_free = |byte: u64| !protection::is_watched(&(byte..byte + 1));
    let page = address / system::page_size() * system::page_size();
    let last = page + system::page_size() - 1;
    let may_follow_string = (page.max(address.saturating_sub(REACH))..address).any(is_free);
    let may_precede_string = last - address < REACH && is_free(last);
    may_follow_string || may_precede_string
}

/// Gives a flag that the host may yet turn out to be polling.
fn check_early(address: u64, interrupted: &Interrupted) -> Option<PossibleFlag> {
    let (byte, how) = (address..address + 1, interrupted.access());
    MACHINE.lock().is_early(byte.clone(), how).then_some(())?;
    let stack = stacks::whole(Some(interrupted.instruction()));
    let place = BuildHasherDefault::<DefaultHasher>::default().hash_one((address, &stack));
    let reporter = Reporter::with_stack(name_of(how), stack);
    let (flag, key) = check(&reporter, |model| model.host_uses(byte, how));
    let (flag, mut loads) = (flag?, LOADS.get());
    let is_repeat = loads
        .iter()
        .flatten()
        .any(|it| (it.of, it.place) == (flag.op, place));
    loads.rotate_right(1);
    loads[0] = Some(Load {
        of: flag.op,
        place,
        key,
    });
    LOADS.set(loads);
    if is_repeat || !single_step::IS_POSSIBLE {
        count_as_poll(flag);
        return None;
    }
    Some(flag)
}

fn count_as_poll(flag: PossibleFlag) {
    MACHINE.lock().host_polls(flag.address);
    for load in LOADS
        .get()
        .into_iter()
        .flatten()
        .filter(|it| it.of == flag.op)
    {
        load.key.into_iter().for_each(downgrade);
    }
}

fn downgrade(key: u64) {
    recorder::write(&Record::OnlyPossible((std::process::id(), key)));
}

/// Gives the one instruction the bytes that a busy GPU would. A poll then comes again.
fn show_stale(flag: PossibleFlag, interrupted: Interrupted) {
    let opened = Opened::of(flag.address, flag.size as u64);
    // SAFETY: a download is in a live allocation, and its pages are open while this is used.
    let bytes =
        move || unsafe { std::slice::from_raw_parts_mut(flag.address as *mut u8, flag.size) };
    let mut other = flag.stale;
    if flag.is_written {
        bytes().swap_with_slice(&mut other[..flag.size]);
    }
    let afterwards = move || {
        if flag.is_written {
            bytes().copy_from_slice(&other[..flag.size]);
        } else if *bytes() != flag.stale[..flag.size] {
            // The download ran meanwhile, so a poll would not come again.
            reporting(|| count_as_poll(flag));
        }
        drop(opened);
    };
    single_step::start(interrupted, flag.address, Some(Box::new(afterwards)));
}

/// Says why the process is about to crash, unless its own handler saves it.
pub fn device_fault(address: u64, interrupted: &Interrupted) {
    reporting(|| {
        let how = interrupted.access();
        let reporter =
            Reporter::with_stack(name_of(how), stacks::whole(Some(interrupted.instruction())));
        let ((), key) = check(&reporter, |model| model.host_faulted(address, how));
        let earlier = DEVICE_FAULT.swap(key.unwrap_or(0), Relaxed);
        // A handler that gives up lets the same instruction fault again.
        if earlier != 0 && Some(earlier) != key {
            downgrade(earlier);
        }
    });
}

/// The process has come to its exit, so a fault on a device's address may have been a probe.
pub fn survived() {
    Some(DEVICE_FAULT.swap(0, Relaxed))
        .filter(|it| *it != 0)
        .into_iter()
        .for_each(downgrade);
}

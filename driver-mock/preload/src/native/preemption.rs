//! Overlaps the steps of two threads of an adapter process.
//!
//! The mock's calls come through here. On a GPU, the real driver's do, by CUPTI's callbacks.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::injector::is_counted;
use crate::overlap::Overlap;

/// A library may take long to start up between two calls.
const SPIN_LIMIT: Duration = Duration::from_millis(500);

/// The overlap that one thread has joined, until the other does.
static HALF_JOINED: Mutex<Option<Arc<Overlap>>> = Mutex::new(None);
static ANYONE_OVERLAPS: AtomicBool = AtomicBool::new(false);

/// An overlap, and a thread's side of it.
type Joined = (Arc<Overlap>, usize);

thread_local! {
    static JOINED: Cell<Option<ManuallyDrop<Joined>>> = const { Cell::new(None) };
}

fn join() -> Arc<Overlap> {
    ANYONE_OVERLAPS.store(true, Relaxed);
    let mut half_joined = HALF_JOINED.lock().unwrap_or_else(PoisonError::into_inner);
    half_joined.take().unwrap_or_else(|| {
        let overlap = Arc::new(Overlap::new(SPIN_LIMIT));
        half_joined.insert(overlap).clone()
    })
}

/// `ctxcheck_overlap_begin`.
///
/// # Safety
/// There are `count` numbers at `points`.
pub unsafe fn begin(is_second: bool, points: *const u32, count: usize) {
    let (overlap, side) = (join(), usize::from(is_second));
    // SAFETY: the caller promises it.
    let points = (0..count).map(|index| unsafe { points.add(index).read() });
    overlap.begin(side, points);
    JOINED.set(Some(ManuallyDrop::new((overlap, side))));
}

/// `ctxcheck_overlap_end`. A step that was refused before it began still lets the other run.
pub fn end(is_second: bool) -> u32 {
    let joined = JOINED.take().map(ManuallyDrop::into_inner);
    let (overlap, side) = joined.unwrap_or_else(|| (join(), is_second.into()));
    overlap.end(side)
}

#[inline]
pub fn is_in_use() -> bool {
    ANYONE_OVERLAPS.load(Relaxed)
}

/// Stops before or after the call of this name, if it is the other thread's turn.
pub fn at_call(name: &str, is_after: bool) {
    let Some(joined) = JOINED.take() else { return };
    let (overlap, side) = &*joined;
    match (is_counted(name), is_after) {
        (false, _) => {}
        (true, false) => overlap.before_call(*side),
        (true, true) => overlap.after_call(*side),
    }
    JOINED.set(Some(joined));
}

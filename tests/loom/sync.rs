//! `src/ambient/sync.rs` on loom. Its `Arc` has no `Weak`, so this one stands in, with the orderings
//! that the standard library uses.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::cell::UnsafeCell;
pub use loom::sync::Mutex;
use loom::sync::MutexGuard;
pub use loom::sync::atomic::{AtomicBool, AtomicUsize};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

struct Inner<T> {
    strong: AtomicUsize,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: the value is only read until the last `Arc` drops it, and loom checks just that.
unsafe impl<T: Send + Sync> Sync for Inner<T> {}

pub struct Arc<T>(std::sync::Arc<Inner<T>>);
pub struct Weak<T>(std::sync::Arc<Inner<T>>);

impl<T> Arc<T> {
    pub fn new(value: T) -> Self {
        Self(std::sync::Arc::new(Inner {
            strong: AtomicUsize::new(1),
            value: UnsafeCell::new(ManuallyDrop::new(value)),
        }))
    }

    pub fn as_ptr(this: &Self) -> *const () {
        std::sync::Arc::as_ptr(&this.0).cast()
    }

    pub fn downgrade(this: &Self) -> Weak<T> {
        Weak(this.0.clone())
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        self.0.strong.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the count is above zero while `self` lives.
        self.0.value.with(|value| unsafe { &**value })
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        // After a failure loom's state is gone, and a second panic would abort every test.
        if !std::thread::panicking() && self.0.strong.fetch_sub(1, Release) == 1 {
            // The standard library has a fence here, which would also cover for others' weak loads.
            self.0.strong.load(Acquire);
            // SAFETY: this was the last `Arc`, and no `Weak` upgrades from zero.
            let take = |value: *mut _| unsafe { ManuallyDrop::<T>::take(&mut *value) };
            drop(self.0.value.with_mut(take));
        }
    }
}

impl<T> Weak<T> {
    pub fn upgrade(&self) -> Option<Arc<T>> {
        let increment = |count| (count > 0).then_some(count + 1);
        let upgraded = self.0.strong.fetch_update(Acquire, Relaxed, increment);
        upgraded.ok().map(|_| Arc(self.0.clone()))
    }

    pub fn strong_count(&self) -> usize {
        self.0.strong.load(Relaxed)
    }
}

//! What `keep_alive` synchronizes with. `tests/loom` has a module of the same names.

pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize};
pub(super) use std::sync::{Arc, Mutex, Weak};

pub(super) use crate::sync::lock;

//! The two drivers that a subject can run on, and what each can tell of its state.

mod confirm;
mod context_pool;
mod handle_table;
mod hardware;
mod model;
mod tracked;

pub(super) use confirm::confirm;
pub(super) use context_pool::ContextPool;
pub(super) use hardware::HardwareBackend;
pub(super) use model::ModelBackend;
pub(super) use tracked::{Event, LiveResource, Resource, TrackedDriver, unmatched_release};

//! The driver API's bodies. The runtime's calls share those whose arguments are the same.

// A body has as many arguments as its C function.
#![allow(clippy::too_many_arguments)]

pub mod batch;
pub mod capture;
pub mod context;
pub mod device;
pub mod entry;
pub mod event;
pub mod graph;
pub mod green;
pub mod ipc;
pub mod launch;
pub mod link;
pub mod memory;
pub mod module;
pub mod node;
pub mod pointer;
pub mod pool;
pub mod stream;
pub mod stream_memory;
pub mod transfer;
pub mod user_object;
pub mod virtual_memory;
pub mod volume;

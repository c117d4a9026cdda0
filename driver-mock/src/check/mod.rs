//! Checks what the model does for races and misused lifetimes.

pub mod ptx;

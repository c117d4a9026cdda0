//! Finds wrong-device, wrong-stream and leaked-context bugs in CUDA host code, without a GPU.

pub mod ambient;
pub mod driver;

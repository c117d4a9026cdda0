//! A model of the CUDA driver.

pub mod check;

//! A model of the CUDA driver.

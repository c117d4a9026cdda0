//! Tests that need a real GPU. Run them with `cargo test --test gpu -- --ignored`.

mod adoption;
mod npp;
mod overlap;
mod pipeline;
mod support;

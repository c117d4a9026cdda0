//! Checks a device guard that is built on cudarc, in one `#[test]`, with no GPU.
//!
//! `cargo run --example check_cudarc_guard` prints the report. Swap the two lines marked "try", and
//! it prints a two-step program instead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ctxcheck::Check;
use ctxcheck::subject::{self, Body, Subject, Target};
use cudarc::driver::{CudaContext, DriverError, result, sys};

/// Your library. It knows nothing of ctxcheck.
#[derive(Default)]
struct Gpus(Mutex<HashMap<usize, Arc<CudaContext>>>);

struct DeviceGuard(Option<sys::CUcontext>);

impl Gpus {
    fn enter(&self, ordinal: usize) -> Result<DeviceGuard, DriverError> {
        result::init()?;
        let guard = DeviceGuard(result::ctx::get_current()?); // try
        self.bind(ordinal)?; // try
        Ok(guard)
    }

    fn bind(&self, ordinal: usize) -> Result<(), DriverError> {
        let mut contexts = self.0.lock().unwrap();
        match contexts.get(&ordinal) {
            Some(context) => context.bind_to_thread()?,
            None => drop(contexts.insert(ordinal, CudaContext::new(ordinal)?)),
        }
        Ok(())
    }
}

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        // SAFETY: the context was current when the guard was made, and its owner keeps it alive.
        let _ = unsafe { result::ctx::set_current(self.0.unwrap_or(std::ptr::null_mut())) };
    }
}

/// Only what the library has. The other steps are skipped, and counted in the report.
impl Subject for Gpus {
    fn with(&self, target: Target<'_>, body: Body<'_>) -> subject::Result {
        let Target::Device(device) = target else {
            return Err(subject::Error::Unsupported);
        };
        let _guard = self.enter(device.0 as usize)?;
        body.run()
    }
}

fn check() -> Check {
    // With faults on, the harness finds that the guard hides a failed restore.
    Check::direct("my guard", || Ok(Gpus::default()))
        .faults(false)
        .cases(100)
}

#[test]
fn the_guard_keeps_the_contract() {
    check().run().unwrap().assert_passed();
}

fn main() -> Result<(), ctxcheck::Error> {
    print!("{}", check().run()?);
    Ok(())
}

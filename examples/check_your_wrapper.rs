//! Checks a CUDA wrapper of your own in one `#[test]`, with no GPU.
//!
//! `cargo run --example check_your_wrapper` prints the report. Take out the line marked "try", and
//! it prints a two-step program instead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ctxcheck::Check;
use ctxcheck::driver::{ContextHandle, Device, Driver, DriverError};
use ctxcheck::subject::{self, Body, Subject, Target};

/// Your library. Its driver calls go through `Driver`: `driver::Cuda` in production.
struct Wrapper {
    driver: Arc<dyn Driver>,
    primaries: Mutex<HashMap<Device, ContextHandle>>,
}

struct DeviceGuard<'a>(&'a Wrapper);

impl Wrapper {
    fn new(driver: Arc<dyn Driver>) -> Result<Self, DriverError> {
        driver.init()?;
        let primaries = Mutex::default();
        Ok(Self { driver, primaries })
    }

    fn on_device(&self, device: Device) -> Result<DeviceGuard<'_>, DriverError> {
        let mut primaries = self.primaries.lock().unwrap();
        let context = match primaries.get(&device) {
            Some(&context) => context,
            None => self.driver.retain_primary(device)?,
        };
        primaries.insert(device, context);
        self.driver.push_context(context)?;
        Ok(DeviceGuard(self))
    }
}

impl Drop for DeviceGuard<'_> {
    fn drop(&mut self) {
        let _ = self.0.driver.pop_context(); // try
    }
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        for &device in self.primaries.lock().unwrap().keys() {
            let _ = self.driver.release_primary(device);
        }
    }
}

/// Only what the library has. The other steps are skipped, and counted in the report.
impl Subject for Wrapper {
    fn with(&self, target: Target<'_>, body: Body<'_>) -> subject::Result {
        let Target::Device(device) = target else {
            return Err(subject::Error::Unsupported);
        };
        let _guard = self.on_device(device)?;
        body.run()
    }
}

fn check() -> Check {
    // With faults on, the harness finds that the guard hides a failed pop.
    Check::new("my wrapper", |driver| Ok(Wrapper::new(driver)?))
        .faults(false)
        .cases(300)
}

#[test]
fn the_wrapper_keeps_the_contract() {
    check().run().unwrap().assert_passed();
}

fn main() -> Result<(), ctxcheck::Error> {
    print!("{}", check().run()?);
    Ok(())
}

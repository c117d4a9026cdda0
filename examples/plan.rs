//! Plans an upload, work on the device, a download and a host operation, and runs them twice.

use std::error::Error;

use ctxcheck::ambient::{Ambient, Kind, Operation, Place};
use ctxcheck::driver::{Device, Driver, Model};

fn main() -> Result<(), Box<dyn Error>> {
    let (driver, gpu) = (Model::new(1), Device(0));
    let ambient = Ambient::new(driver.clone())?;
    let _scope = ambient.enter(gpu)?;
    let (on_host, on_device) = (driver.allocate_pinned(4)?, driver.allocate(4)?);
    let host_bytes = on_host.0 as *mut [u8; 4];

    let mut plan = ambient.plan(&[
        Operation::new(Kind::Compute, Place::Host).writes(on_host),
        Operation::new(Kind::HostToDevice, gpu)
            .reads(on_host)
            .writes(on_device),
        Operation::new(Kind::Compute, gpu).writes(on_device),
        Operation::new(Kind::DeviceToHost, gpu)
            .reads(on_device)
            .writes(on_host),
        Operation::new(Kind::Compute, Place::Host).reads(on_host),
    ])?;
    for wait in plan.waits() {
        println!("operation {} waits for {}", wait.waiter, wait.recorder);
    }

    for run in 1..=2 {
        ambient.run_plan(&mut plan, |index, launch| -> Result<(), Box<dyn Error>> {
            let stream = launch.stream().map(|stream| stream.handle());
            // SAFETY: both buffers hold four bytes, and the plan orders every access to them.
            unsafe {
                match (index, stream) {
                    (0, None) => host_bytes.write([run; 4]),
                    (1, Some(stream)) => driver.copy(on_device, on_host, 4, stream)?,
                    (2, Some(stream)) => driver.fill(on_device, 9, 2, stream)?,
                    (3, Some(stream)) => driver.copy(on_host, on_device, 4, stream)?,
                    _ => println!("run {run}: {:?}", host_bytes.read()),
                }
            }
            Ok(())
        })?;
    }
    driver.free(on_device)?;
    Ok(driver.free_pinned(on_host)?)
}

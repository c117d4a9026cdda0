//! cudarc#340: change pinned memory while a copy from it is queued.
use cudarc::driver::{CudaDevice, DriverError};

fn main() -> Result<(), DriverError> {
    const N: usize = 10_000;
    let device = CudaDevice::new(0)?;
    // SAFETY: it is filled before it is read.
    let mut pinned = unsafe { device.alloc_pinned::<f32>(N) }?;
    pinned.as_mut_slice().fill(1.0);
    let buffer = device.htod_copy_pinned(&pinned)?;
    pinned.as_mut_slice()[N - 1] += 1.0;
    println!("{}", device.dtoh_sync_copy(&buffer)?[N - 1]);
    Ok(())
}

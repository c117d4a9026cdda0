//! cudarc#340: refill a pinned staging buffer while the upload from it is queued.
use cudarc::driver::{CudaDevice, DriverError};

fn main() -> Result<(), DriverError> {
    let device = CudaDevice::new(0)?;
    // SAFETY: each batch fills it before it is read.
    let mut staging = unsafe { device.alloc_pinned::<u8>(1 << 16) }?;
    let mut batches = Vec::new();
    for batch in 1..=2 {
        staging.as_mut_slice().fill(batch);
        batches.push(device.htod_copy_pinned(&staging)?);
    }
    println!("{:?}", device.dtoh_sync_copy(&batches[0])?.last());
    Ok(())
}

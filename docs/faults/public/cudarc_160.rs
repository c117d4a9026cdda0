//! cudarc#160: drop a second device, then the first one's buffer. Needs two GPUs.
use cudarc::driver::{CudaDevice, DriverError};

fn main() -> Result<(), DriverError> {
    let first = CudaDevice::new(0)?;
    let buffer = first.alloc_zeros::<f32>(10)?;
    drop(CudaDevice::new(1)?);
    drop(buffer);
    Ok(())
}

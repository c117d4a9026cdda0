//! cudarc#559: copy a slice from one GPU to another. Needs two GPUs.
use cudarc::driver::{CudaContext, DriverError};

fn main() -> Result<(), DriverError> {
    let first = CudaContext::new(0)?.default_stream();
    let a = first.alloc_zeros::<f64>(10)?;
    let second = CudaContext::new(1)?.default_stream();
    let b = second.clone_dtod(&a)?;
    second.clone_dtoh(&b)?;
    first.clone_dtoh(&a)?;
    Ok(())
}

//! A production user: `ambient` beside a cudarc of its own, with another `cuda-*` feature.

use ctxcheck::ambient::Ambient;
use ctxcheck::driver::Device;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let theirs = cudarc::driver::CudaContext::new(1)?.new_stream()?;
    let ambient = Ambient::cuda()?;
    let stream = ambient.adopt_cudarc_stream(&theirs)?;
    ambient.use_(Device(0))?;
    let inside = ambient.with(&stream, || ambient.current_device())??;
    assert_eq!(inside, Some(Device(1)));
    assert_eq!(ambient.current_device()?, Some(Device(0)));
    Ok(())
}

//! cudarc#559: pass a slice round a ring of GPUs. Needs two or more.
use cudarc::driver::{CudaContext, DriverError};

fn main() -> Result<(), DriverError> {
    let streams = (0..CudaContext::device_count()? as usize)
        .map(|ordinal| Ok(CudaContext::new(ordinal)?.default_stream()))
        .collect::<Result<Vec<_>, DriverError>>()?;
    let mut copies = vec![streams[0].clone_htod(b"ring")?];
    for (previous, stream) in streams[1..].iter().enumerate() {
        copies.push(stream.clone_dtod(&copies[previous])?);
    }
    for (stream, copy) in streams.iter().zip(&copies) {
        println!("{:?}", stream.clone_dtoh(copy)?);
    }
    Ok(())
}

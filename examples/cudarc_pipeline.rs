//! Uploads on one of `ambient`'s streams while another works, all through cudarc's safe API.
//!
//! It needs a GPU, or the mock: `ctxcheck run -- cargo run --example cudarc_pipeline`.

use std::error::Error;

use ctxcheck::ambient::Ambient;
use ctxcheck::driver::Device;

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let ambient = Ambient::cuda()?;
    // cudarc leaves its context current, and this puts back what the thread had.
    let _scope = ambient.enter(Device(0))?;
    let make_stream = || ambient.to_cudarc(&ambient.make_stream(Device(0), Default::default())?);
    let (upload, compute) = (make_stream()?, make_stream()?);

    let mut results = Vec::new();
    for batch in 0..4 {
        let input = upload.clone_htod(&[batch; 1024])?;
        // The copy stands for a kernel. It waits for the upload, and the free of `input` for it.
        results.push(compute.clone_dtod(&input)?);
    }
    for (batch, result) in (0..).zip(&results) {
        assert_eq!(compute.clone_dtoh(result)?, [batch; 1024]);
    }
    println!("{} batches came out right", results.len());
    Ok(())
}

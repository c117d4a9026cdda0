//! Runs a case on a real GPU.

use std::ffi::CString;
use std::fs;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::result::{launch_kernel, module};
use cudarc::driver::sys::CUlimit;
use cudarc::driver::{CudaContext, DevicePtr, DriverError};

use crate::case::{Case, DYNAMIC_SHARED, KERNEL};

/// Compiles with `ptxas` from the path, which unlike the driver's compiler can use every core.
pub fn assemble(case: &Case) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let (source, cubin) = (folder.path().join("in.ptx"), folder.path().join("out"));
    fs::write(&source, &case.ptx).unwrap();
    let mut ptxas = Command::new("ptxas");
    ptxas.args(["-arch=sm_90a", "-o"]).args([&cubin, &source]);
    // The optimiser of ptxas 13.0 crashes on some random programs, and changes the result of others.
    if case.is_program() {
        ptxas.arg("-O0");
    }
    let output = ptxas.output().expect("ptxas is on the path");
    let errors = String::from_utf8_lossy(&output.stderr);
    fs::read(cubin).map_err(|_| format!("ptxas: {}\n{errors}", output.status))
}

pub fn open() -> Result<Arc<CudaContext>, DriverError> {
    let context = CudaContext::new(0)?;
    // Random programs recurse.
    context.set_limit(CUlimit::CU_LIMIT_STACK_SIZE, 8192)?;
    Ok(context)
}

pub fn run(context: &Arc<CudaContext>, case: &Case, cubin: &[u8]) -> Result<Vec<u8>, DriverError> {
    let stream = context.default_stream();
    let memory = stream.clone_htod(&case.memory)?;
    let (mut address, _) = memory.device_ptr(&stream);
    // SAFETY: the image is a cubin. Its kernel takes one pointer, and stays inside the memory that
    // its case lays out.
    unsafe {
        let module = module::load_data(cubin.as_ptr().cast())?;
        let kernel = module::get_function(module, CString::new(KERNEL).unwrap())?;
        let (grid, block) = (case.grid.into(), case.block.into());
        let parameters = &mut [(&raw mut address).cast()];
        launch_kernel(
            kernel,
            grid,
            block,
            DYNAMIC_SHARED,
            stream.cu_stream(),
            parameters,
        )?;
        stream.synchronize()?;
        module::unload(module)?;
    }
    Ok(stream.clone_dtoh(&memory)?.split_off(case.results))
}

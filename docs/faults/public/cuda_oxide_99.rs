//! cuda-oxide#99: drop an owned launch's future after its first poll.
use std::future::{Future, IntoFuture};
use std::sync::Arc;
use std::task::{Context, Waker};

use cuda_async::device_box::DeviceBox;
use cuda_async::device_context::{init_device_contexts, load_module_from_ptx, with_cuda_context};
use cuda_async::launch::{AsyncKernelLaunch, OwnedAsyncKernelLaunch};
use cuda_core::LaunchConfig;

const PTX: &str = ".version 7.0
.target sm_70
.address_size 64
.visible .entry fill(.param .u64 out) {
    .reg .u64 %rd<2>;
    ld.param.u64 %rd0, [out];
    cvta.to.global.u64 %rd1, %rd0;
    st.global.u32 [%rd1], 1;
    ret;
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    init_device_contexts(0, 1)?;
    let kernel = load_module_from_ptx(PTX, 0)?.load_function("fill")?;
    let stream = with_cuda_context(0, |context| context.new_stream())??;
    // SAFETY: the allocation is complete before the box, its only owner, is made.
    let buffer = unsafe {
        let address = cuda_core::memory::malloc_async(stream.cu_stream(), 4)?;
        stream.synchronize()?;
        DeviceBox::<[u32]>::from_raw_parts(address, 1, 0)
    };
    let mut launch = AsyncKernelLaunch::new(Arc::new(kernel));
    launch.push_arg(buffer.device_pointer());
    launch.set_launch_config(LaunchConfig::for_num_elems(1));
    let mut future = Box::pin(OwnedAsyncKernelLaunch::new(launch, buffer).into_future());
    let poll = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    println!("pending: {}", poll.is_pending());
    drop(future);
    drop(poll);
    Ok(stream.context().synchronize()?)
}

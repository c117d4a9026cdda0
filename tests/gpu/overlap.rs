//! A planned pipeline gives the right data, however slow one of its streams is.

use ctxcheck::ambient::{Buffer, Error, Kind, Operation, Place};
use ctxcheck::driver::Driver;

use super::pipeline::Pipeline;
use super::support::{GPU0, Gpu};

const CHUNKS: u32 = 5;

/// For each stream in turn, whether two runs back to back give the right data with it delayed.
fn right_when_held_up(describe: impl Fn(&Pipeline<'_>) -> Vec<Operation>) -> [bool; 3] {
    let gpu = Gpu::take();
    assert!(!gpu.driver.is_mock(), "the mock runs no kernels");
    let (ambient, pipeline) = (&gpu.ambient, Pipeline::new(&gpu, 1 << 16, 3));
    let mut plan = ambient.plan(&describe(&pipeline)).unwrap();
    assert_eq!(plan.streams().len(), 3);
    // The first launch of a kernel loads it, which can wait for every stream.
    let warm_up = pipeline.chunks(0, CHUNKS);
    ambient
        .run_plan(&mut plan, |index, on| pipeline.queue(&warm_up, index, on))
        .unwrap();
    ambient.synchronize_plan(&plan).unwrap();

    [0, 1, 2].map(|delayed| {
        let runs = [1, 2].map(|run| pipeline.chunks(2 * delayed + run, CHUNKS));
        gpu.delay(&plan.streams()[delayed as usize]);
        for chunks in &runs {
            ambient
                .run_plan(&mut plan, |index, on| pipeline.queue(chunks, index, on))
                .unwrap();
        }
        ambient.synchronize_plan(&plan).unwrap();
        assert_eq!(gpu.driver.current_context(), Ok(None));
        runs.iter().flatten().all(|chunk| pipeline.is_right(chunk))
    })
}

#[test]
#[ignore = "needs a GPU"]
fn the_data_is_right_with_any_one_stream_held_up() {
    let planned = right_when_held_up(|pipeline| pipeline.operations(CHUNKS as usize));
    assert_eq!(planned, [true; 3]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_data_is_wrong_if_the_plan_is_not_told_of_the_buffers() {
    let kinds = [Kind::HostToDevice, Kind::Compute, Kind::DeviceToHost].repeat(CHUNKS as usize);
    let unordered = |_: &Pipeline<'_>| {
        kinds
            .iter()
            .map(|&kind| Operation::new(kind, GPU0))
            .collect()
    };
    assert_eq!(right_when_held_up(unordered), [false; 3]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_host_operation_sees_a_download_that_waited_for_another_context() {
    let gpu = Gpu::take();
    let ambient = &gpu.ambient;
    let elsewhere = ambient.make_context(GPU0).unwrap();
    let producer = ambient
        .make_stream_in(&elsewhere, Default::default())
        .unwrap();
    let (on_device, on_host) = (gpu.device_memory(64), gpu.pinned_memory(&[0; 64]));
    let operations = [
        Operation::new(Kind::DeviceToHost, GPU0).writes(Buffer(0)),
        Operation::new(Kind::Compute, Place::Host).reads(Buffer(0)),
    ];
    let mut plan = ambient.plan(&operations).unwrap();

    gpu.delay(&producer);
    gpu.driver
        .fill(on_device.start, 7, 64, producer.handle())
        .unwrap();
    ambient.wait_for(&plan.streams()[0], &producer).unwrap();
    let mut seen = Vec::new();
    let ran = ambient.run_plan(&mut plan, |_, launch| {
        match launch.stream() {
            Some(stream) => gpu.copy(&on_host, &on_device, stream),
            None => seen = on_host.read(),
        }
        Ok::<(), Error>(())
    });
    assert_eq!((ran, seen), (Ok(()), vec![7; 64]));
}

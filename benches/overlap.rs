//! What routing gains: an upload, kernel and download pipeline on three streams and on one.

#[path = "../tests/gpu/pipeline.rs"]
mod pipeline;
#[path = "../tests/gpu/support.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod support;

use criterion::{Criterion, Throughput};
use ctxcheck::ambient::Ambient;
use pipeline::Pipeline;
use support::Gpu;

const CHUNKS: u32 = 16;
const WORDS: usize = 4 << 20;
/// On an H100 this makes the kernel about as slow as a copy.
const ROUNDS: u32 = 600;

fn overlap(criterion: &mut Criterion) {
    if let Err(error) = Ambient::cuda() {
        return eprintln!("overlap: not measured: {error}");
    }
    let gpu = Gpu::take();
    if gpu.driver.is_mock() {
        return eprintln!("overlap: not measured: the mock runs no kernels");
    }
    let (ambient, pipeline) = (&gpu.ambient, Pipeline::new(&gpu, WORDS, ROUNDS));
    let routed = pipeline.operations(CHUNKS as usize);
    let single = routed
        .iter()
        .map(|it| it.clone().on_stream("only"))
        .collect();

    let mut group = criterion.benchmark_group("overlap");
    group.throughput(Throughput::Bytes(u64::from(CHUNKS) * 4 * WORDS as u64));
    for (batch, (name, operations)) in (1..).zip([("routed", routed), ("one stream", single)]) {
        let chunks = pipeline.chunks(batch, CHUNKS);
        let mut plan = ambient.plan(&operations).unwrap();
        let mut run = || {
            ambient
                .run_plan(&mut plan, |index, on| pipeline.queue(&chunks, index, on))
                .unwrap();
            ambient.synchronize_plan(&plan).unwrap();
        };
        run();
        assert!(chunks.iter().all(|chunk| pipeline.is_right(chunk)));
        group
            .sample_size(10)
            .bench_function(name, |bencher| bencher.iter(&mut run));
    }
}

fn main() {
    overlap(&mut Criterion::default().configure_from_args());
}

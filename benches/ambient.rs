//! What `ambient` costs, beside the raw driver calls that it needs. The real driver is measured
//! too where there is one.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BatchSize, Criterion};
use ctxcheck::ambient::{Ambient, Buffer, Kind, Operation, Place, Ring};
use ctxcheck::driver::{Cuda, Device, Driver, Model};

const GPU0: Device = Device(0);

/// Each line of `ambient` follows the `raw` line that it is to be compared with.
fn scopes<D: Driver + 'static>(criterion: &mut Criterion, backend: &str, driver: &Arc<D>) {
    let ambient = &Ambient::builder().build(driver.clone()).unwrap();
    let [a, b] = &[(); 2].map(|()| ambient.make_stream(GPU0, Default::default()).unwrap());
    let other = &ambient.make_context(GPU0).unwrap();
    let in_other = &ambient.make_stream_in(other, Default::default()).unwrap();
    let own = a.context().handle();
    let _scope = ambient.enter(a).unwrap();

    let (shared, driver): (_, &D) = (Arc::new(()), driver);
    let get = || black_box(driver.current_context().unwrap());
    let set = |context| driver.set_context(Some(context)).unwrap();
    let mut group = criterion.benchmark_group(backend);
    macro_rules! measure {
        ($($name:literal => $body:expr,)*) => {$(
            group.bench_function($name, |bencher| bencher.iter(|| $body));
        )*};
    }
    measure! {
        "raw get, get" => (get(), get()),
        "stream guard" => drop(ambient.enter(black_box(b)).unwrap()),
        "stream closure" => ambient.with(black_box(b), || ()).unwrap(),
        "stream push, pop" => (ambient.push(black_box(b)).unwrap(), ambient.pop().unwrap()),
        "device guard" => drop(ambient.enter(black_box(GPU0)).unwrap()),
        "use, use" => (ambient.use_(black_box(b)).unwrap(), ambient.use_(black_box(a)).unwrap()),

        "raw get, set, get, set" => (get(), set(other.handle()), get(), set(own)),
        "stream guard, other context" => drop(ambient.enter(black_box(in_other)).unwrap()),
        "context guard, other context" => drop(ambient.enter(black_box(other)).unwrap()),

        "raw get" => get(),
        "current_stream_handle" => ambient.current_stream_handle().unwrap(),
        "raw get, Arc clone and drop" => (get(), drop(black_box(shared.clone()))),
        "current_stream" => ambient.current_stream().unwrap(),
        "current_context" => ambient.current_context().unwrap(),

        "raw device" => driver.current_device().unwrap(),
        "current_device" => ambient.current_device().unwrap(),

        "npp_context" => ambient.npp_context().unwrap(),
        "npp_context_on" => ambient.npp_context_on(black_box(GPU0)).unwrap(),
    }
    for threads in [1, 16] {
        let scopes = |count, start: &Barrier| {
            let _bound = ambient.enter(GPU0).unwrap();
            start.wait();
            let began = Instant::now();
            (0..count).for_each(|_| drop(ambient.enter(black_box(b)).unwrap()));
            began.elapsed()
        };
        group.bench_function(format!("stream guard, {threads} thread(s)"), |bencher| {
            bencher.iter_custom(|count| mean_of_threads(threads, |start| scopes(count, start)));
        });
    }
}

fn mean_of_threads(count: u32, timed: impl Fn(&Barrier) -> Duration + Sync) -> Duration {
    let start = Barrier::new(count as usize);
    thread::scope(|threads| {
        let running: Vec<_> = (0..count)
            .map(|_| threads.spawn(|| timed(&start)))
            .collect();
        let times = running.into_iter().map(|thread| thread.join().unwrap());
        times.sum::<Duration>() / count
    })
}

/// Operations on eight streams and the host, with mixed scheduling priorities. Each writes a new
/// buffer and reads two recent ones, as a model's layers do.
fn operations(count: u64) -> Vec<Operation> {
    let mut state = 1_u64;
    let mut below = move |limit: u64| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) % limit
    };
    let reduce = Kind::AllReduceInPlace {
        ring: Ring(0),
        on_compute_stream: false,
    };
    let operation = |index: u64| {
        let operation = match below(32) {
            0 => Operation::new(Kind::Compute, Place::Host),
            1..4 => Operation::new(Kind::HostToDevice, GPU0),
            4..7 => Operation::new(Kind::DeviceToHost, GPU0),
            7..10 => Operation::new(reduce, GPU0),
            10..18 => Operation::new(Kind::Compute, GPU0).on_stream(below(4).to_string()),
            _ => Operation::new(Kind::Compute, GPU0),
        };
        let [left, right] = [(); 2].map(|()| Buffer(index.saturating_sub(1 + below(32))));
        let operation = operation.reads(left).reads(right).writes(Buffer(index));
        operation.scheduling_priority(below(3) as i32)
    };
    (0..count).map(operation).collect()
}

/// Includes making the plan's events.
fn planning(criterion: &mut Criterion, backend: &str, driver: Arc<dyn Driver>) {
    let ambient = Ambient::builder().build(driver).unwrap();
    let mut group = criterion.benchmark_group(backend);
    for count in [10_000, 100_000] {
        let operations = operations(count);
        let plan = |()| ambient.plan(&operations).unwrap();
        group
            .sample_size(10)
            .bench_function(format!("plan {count} operations"), |bencher| {
                bencher.iter_batched(|| (), plan, BatchSize::PerIteration);
            });
    }
}

fn backend<D: Driver + 'static>(criterion: &mut Criterion, name: &str, driver: D) {
    let driver = Arc::new(driver);
    scopes(criterion, name, &driver);
    planning(criterion, name, driver);
}

fn main() {
    let criterion = &mut Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600))
        .configure_from_args();
    backend(criterion, "model", Model::new(1));
    // SAFETY: the raw calls get only handles that `ambient` keeps alive.
    match unsafe { Cuda::load() } {
        Ok(cuda) if cuda.is_mock() => backend(criterion, "mock", cuda),
        Ok(cuda) => backend(criterion, "cuda", cuda),
        Err(error) => eprintln!("cuda: not measured: {error}"),
    }
}

//! What a checked call costs through the C interface, and whether that stays flat in a long run.
//!
//! Each workload runs in a process of its own on the mock. The argument is how many million calls.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use ctxcheck::dropin::DropIn;
use cudarc::driver::sys::{self, CUresult};
use driver_mock::abi::{PROTECT_VARIABLE, SLOW_VARIABLE};

const STREAMS: usize = 32;
const SIZE: usize = 256;
const MILLION: u64 = 1_000_000;
const WORKLOAD_VARIABLE: &str = "CTXCHECK_BENCH_WORKLOAD";

/// Takes the number of the round, and gives how many calls it made.
type Workload = fn(&mut State, usize) -> u64;

const WORKLOADS: [(&str, Workload); 7] = [
    ("fill", State::fill),
    ("launch, with accesses from PTX", State::launch),
    ("one buffer passed round by events", State::pass_round),
    ("fills between legacy-stream barriers", State::barriers),
    ("streams, events and buffers come and go", State::churn),
    ("pinned upload, then a wait", State::upload),
    ("pinned download, then a wait", State::download),
];

#[track_caller]
fn must(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

#[track_caller]
fn made<T>(make: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = std::mem::MaybeUninit::uninit();
    must(make(value.as_mut_ptr()));
    // SAFETY: a call that succeeds has written its result.
    unsafe { value.assume_init() }
}

/// But for the copies, the host never waits, so the checker can never forget an access for that reason.
struct State {
    streams: [sys::CUstream; STREAMS],
    buffers: [u64; STREAMS],
    input: u64,
    pinned: *mut c_void,
    event: sys::CUevent,
    kernel: sys::CUfunction,
}

impl State {
    fn new() -> Self {
        let ptx = CString::new(include_str!("../tests/races/copy.ptx")).unwrap();
        // SAFETY: plain driver calls, each given live objects and room for its result.
        unsafe {
            must(sys::cuInit(0));
            must(sys::cuCtxSetCurrent(made(|out| {
                sys::cuDevicePrimaryCtxRetain(out, 0)
            })));
            let module = made(|out| sys::cuModuleLoadData(out, ptx.as_ptr().cast()));
            State {
                streams: [(); STREAMS].map(|()| made(|out| sys::cuStreamCreate(out, 0))),
                buffers: [(); STREAMS].map(|()| made(|out| sys::cuMemAlloc_v2(out, SIZE))),
                input: made(|out| sys::cuMemAlloc_v2(out, SIZE)),
                pinned: made(|out| sys::cuMemAllocHost_v2(out, SIZE)),
                event: made(|out| sys::cuEventCreate(out, 0)),
                kernel: made(|out| sys::cuModuleGetFunction(out, module, c"copy".as_ptr())),
            }
        }
    }

    fn fill(&mut self, round: usize) -> u64 {
        // SAFETY: the buffer and the stream are alive.
        must(unsafe {
            sys::cuMemsetD8Async(
                self.buffers[round % STREAMS],
                1,
                SIZE,
                self.streams[round % STREAMS],
            )
        });
        1
    }

    /// Every stream reads the one input.
    fn launch(&mut self, round: usize) -> u64 {
        let mut pointers = [self.buffers[round % STREAMS], self.input];
        let mut each: [*mut c_void; 2] = pointers
            .each_mut()
            .map(|pointer| std::ptr::from_mut(pointer).cast());
        let stream = self.streams[round % STREAMS];
        // SAFETY: the kernel takes two pointers.
        must(unsafe {
            sys::cuLaunchKernel(
                self.kernel,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                each.as_mut_ptr(),
                null_mut(),
            )
        });
        1
    }

    fn pass_round(&mut self, round: usize) -> u64 {
        let stream = self.streams[round % STREAMS];
        // SAFETY: the buffer, the stream and the event are alive.
        unsafe {
            must(sys::cuStreamWaitEvent(stream, self.event, 0));
            must(sys::cuMemsetD8Async(self.input, 1, SIZE, stream));
            must(sys::cuEventRecord(self.event, stream));
        }
        3
    }

    fn barriers(&mut self, round: usize) -> u64 {
        if round.is_multiple_of(STREAMS) {
            // SAFETY: the buffer is alive.
            must(unsafe { sys::cuMemsetD8Async(self.buffers[0], 1, SIZE, null_mut()) });
            return 1 + self.fill(round);
        }
        self.fill(round)
    }

    fn upload(&mut self, _: usize) -> u64 {
        // SAFETY: the buffers and the stream are alive.
        unsafe {
            must(sys::cuMemcpyHtoDAsync_v2(
                self.input,
                self.pinned,
                SIZE,
                self.streams[0],
            ));
            must(sys::cuStreamSynchronize(self.streams[0]));
        }
        2
    }

    fn download(&mut self, _: usize) -> u64 {
        // SAFETY: the buffers and the stream are alive.
        unsafe {
            must(sys::cuMemcpyDtoHAsync_v2(
                self.pinned,
                self.input,
                SIZE,
                self.streams[0],
            ));
            must(sys::cuStreamSynchronize(self.streams[0]));
        }
        2
    }

    /// Replaces one stream with its buffer, and hands over through a new event.
    fn churn(&mut self, round: usize) -> u64 {
        let (stream, buffer) = (
            &mut self.streams[round % STREAMS],
            &mut self.buffers[round % STREAMS],
        );
        // SAFETY: each object is used only before it is destroyed.
        unsafe {
            let (next, event) = (
                made(|out| sys::cuStreamCreate(out, 0)),
                made(|out| sys::cuEventCreate(out, 0)),
            );
            must(sys::cuEventRecord(event, *stream));
            must(sys::cuStreamWaitEvent(next, event, 0));
            must(sys::cuEventDestroy_v2(event));
            must(sys::cuStreamDestroy_v2(std::mem::replace(stream, next)));
            must(sys::cuMemFreeAsync(*buffer, next));
            *buffer = made(|out| sys::cuMemAllocAsync(out, SIZE, next));
        }
        8 + self.fill(round)
    }
}

fn resident_kib() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.unwrap().trim().trim_end_matches(" kB").to_owned()
}

/// The processor time that this thread has had, which other load on the machine leaves alone.
fn nanoseconds() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each million is timed in a hundred parts, and gives their median.
fn measure(name: &str, workload: Workload, millions: u64) {
    let (mut state, mut round) = (State::new(), 0);
    let mut part = || {
        let (start, mut calls) = (nanoseconds(), 0);
        while calls < MILLION / 100 {
            calls += workload(&mut state, round);
            round += 1;
        }
        (nanoseconds() - start) / calls
    };
    let figures = (0..millions).map(|_| {
        let mut parts = [(); 100].map(|()| part());
        format!(
            "{} ns, {} KiB",
            parts.select_nth_unstable(50).1,
            resident_kib()
        )
    });
    let figures: Vec<_> = figures.collect();
    println!("{name:42}{:22}{}", figures[0], figures[figures.len() - 1]);
}

fn main() {
    let millions = std::env::args()
        .find_map(|word| word.parse().ok())
        .unwrap_or(10_u64)
        .max(1);
    if let Ok(wanted) = std::env::var(WORKLOAD_VARIABLE) {
        let (name, workload) = WORKLOADS
            .into_iter()
            .find(|(name, _)| *name == wanted)
            .unwrap();
        return measure(name, workload, millions);
    }
    println!(
        "{:42}{:22}million {millions}",
        "each call, and resident memory", "million 1"
    );
    for (name, _) in WORKLOADS {
        let mock = DropIn::new(1).unwrap();
        let mut child = mock.command(std::env::current_exe().unwrap());
        assert!(
            child
                .arg(millions.to_string())
                .env(WORKLOAD_VARIABLE, name)
                .envs([(SLOW_VARIABLE, "1"), (PROTECT_VARIABLE, "1")])
                .status()
                .unwrap()
                .success()
        );
        let records = mock.records().unwrap().violations;
        let is_race = |violation: &_| matches!(violation, driver_mock::check::Violation::Race(_));
        assert!(
            !records.iter().any(|record| is_race(&record.violation)),
            "{name} has a race"
        );
    }
}

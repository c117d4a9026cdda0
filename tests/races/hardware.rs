//! Holds the checker's verdicts to a real GPU, on which streams are held up to make races show.

use std::ffi::{CString, c_void};
use std::fmt::Write;
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};

use crate::program::{At, BUFFER_SIZE, EVENTS, Op, PINNED, PITCH, Program, StreamKind, Work};
use crate::{generate, on_model};

const RECORDING: &str = include_str!("recorded-gpu.txt");
const HEADER: &str = "ctxcheck races 1";
const PROGRAMS_OF_EACH_SORT: usize = 1_000;
const HOLD: Duration = Duration::from_millis(2);

type Memory = Vec<[u8; BUFFER_SIZE]>;

/// Neighbouring bytes and buffers differ, and no fill writes any of these values.
fn initial(program: &Program) -> Memory {
    let buffer = |buffer| std::array::from_fn(|byte| ((buffer * 67 + byte) % 199) as u8);
    (0..program.buffers).map(buffer).collect()
}

/// The bytes after `ops`, if each were over before the next began.
fn in_sequence(program: &Program, ops: &[Op]) -> Memory {
    let mut memory = initial(program);
    for op in ops {
        match *op {
            Op::Queue(_, work @ Work::Fill { value, .. }) => {
                work.accesses()
                    .into_iter()
                    .for_each(|row| memory[row.buffer][row.bytes].fill(value));
            }
            Op::Queue(_, Work::Copy { to, from, size } | Work::Kernel { to, from, size }) => {
                let source = memory[from.0];
                memory[to.0][to.1..][..size].copy_from_slice(&source[from.1..][..size]);
            }
            Op::HostWrite { ref bytes, value } => memory[PINNED][bytes.clone()].fill(value),
            _ => {}
        }
    }
    memory
}

/// FNV-1a.
fn digest(memory: &Memory) -> String {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    format!("{:08x}", memory.iter().flatten().fold(0x811c_9dc5, step))
}

#[track_caller]
pub fn must(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

#[track_caller]
pub fn made<T>(make: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = std::mem::MaybeUninit::uninit();
    must(make(value.as_mut_ptr()));
    // SAFETY: a call that succeeds has written its result.
    unsafe { value.assume_init() }
}

pub unsafe extern "C" fn hold(_: *mut c_void) {
    std::thread::sleep(HOLD);
}

pub struct Gpu {
    kernel: sys::CUfunction,
    /// Addresses that both the host and the device can use, the pinned buffer's first.
    buffers: Vec<u64>,
    pub name: String,
}

impl Gpu {
    pub fn open() -> Self {
        let ptx = CString::new(include_str!("copy.ptx")).unwrap();
        // SAFETY: plain driver calls, each given live objects and room for its result.
        unsafe {
            must(sys::cuInit(0));
            must(sys::cuCtxSetCurrent(made(|out| {
                sys::cuDevicePrimaryCtxRetain(out, 0)
            })));
            let module = made(|out| sys::cuModuleLoadData(out, ptx.as_ptr().cast()));
            let mut buffers = vec![made(|out| sys::cuMemAllocHost_v2(out, BUFFER_SIZE)) as u64];
            buffers.extend([(); 3].map(|()| made(|out| sys::cuMemAlloc_v2(out, BUFFER_SIZE))));
            let mut name = [0_u8; 100];
            must(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 99, 0));
            let name = String::from_utf8_lossy(&name)
                .trim_end_matches('\0')
                .to_owned();
            let name = format!("{name}, CUDA {}", made(|out| sys::cuDriverGetVersion(out)));
            let kernel = made(|out| sys::cuModuleGetFunction(out, module, c"copy".as_ptr()));
            Gpu {
                kernel,
                buffers,
                name,
            }
        }
    }

    fn queue(&self, work: Work, stream: sys::CUstream) {
        let address = |At(buffer, offset)| self.buffers[buffer] + offset as u64;
        // SAFETY: generated work stays within the buffers, and the kernel takes two pointers.
        must(unsafe {
            match work {
                Work::Fill {
                    to,
                    width,
                    rows: 1,
                    value,
                } => sys::cuMemsetD8Async(address(to), value, width, stream),
                Work::Fill {
                    to,
                    width,
                    rows,
                    value,
                } => sys::cuMemsetD2D8Async(address(to), PITCH, value, width, rows, stream),
                Work::Copy { to, from, size } => {
                    sys::cuMemcpyAsync(address(to), address(from), size, stream)
                }
                Work::Kernel { to, from, size } => {
                    let mut pointers = [address(to), address(from)];
                    let mut each = pointers
                        .each_mut()
                        .map(|pointer| std::ptr::from_mut(pointer).cast());
                    sys::cuLaunchKernel(
                        self.kernel,
                        1,
                        1,
                        1,
                        size as u32,
                        1,
                        1,
                        0,
                        stream,
                        each.as_mut_ptr(),
                        null_mut(),
                    )
                }
            }
        });
    }

    /// The bytes after `ops`, with the work at index `held` made to start late.
    fn run(&self, program: &Program, ops: &[Op], held: Option<usize>) -> Memory {
        let mut memory = initial(program);
        // SAFETY: every object is alive until the context has been synchronized, and every access
        // is within a buffer. A race can only give other bytes.
        unsafe {
            for (bytes, &buffer) in memory.iter().zip(&self.buffers) {
                must(sys::cuMemcpy(buffer, bytes.as_ptr() as u64, BUFFER_SIZE));
            }
            must(sys::cuCtxSynchronize());
            let streams = program.streams.iter().map(|stream| match stream.kind {
                StreamKind::Legacy => null_mut(),
                StreamKind::PerThread => 2 as sys::CUstream,
                kind => {
                    made(|out| sys::cuStreamCreate(out, (kind == StreamKind::NonBlocking).into()))
                }
            });
            let streams: Vec<_> = streams.collect();
            let events =
                [(); EVENTS].map(|()| made(|out| sys::cuEventCreate(out, program.event_flags())));
            for (index, op) in ops.iter().enumerate() {
                match *op {
                    Op::Queue(stream, work) => {
                        if held == Some(index) {
                            must(sys::cuLaunchHostFunc(
                                streams[stream],
                                Some(hold),
                                null_mut(),
                            ));
                        }
                        self.queue(work, streams[stream]);
                    }
                    Op::Record { event, stream } => {
                        must(sys::cuEventRecord(events[event], streams[stream]))
                    }
                    Op::Wait { stream, event } => {
                        must(sys::cuStreamWaitEvent(streams[stream], events[event], 0))
                    }
                    Op::SyncStream(stream) => must(sys::cuStreamSynchronize(streams[stream])),
                    Op::SyncEvent(event) => must(sys::cuEventSynchronize(events[event])),
                    Op::SyncDevice(_) => must(sys::cuCtxSynchronize()),
                    Op::HostWrite { ref bytes, value } => {
                        (self.buffers[PINNED] as *mut u8)
                            .add(bytes.start)
                            .write_bytes(value, bytes.len());
                    }
                    _ => unreachable!("not generated for a GPU"),
                }
            }
            must(sys::cuCtxSynchronize());
            for (bytes, &buffer) in memory.iter_mut().zip(&self.buffers) {
                must(sys::cuMemcpy(
                    bytes.as_mut_ptr() as u64,
                    buffer,
                    BUFFER_SIZE,
                ));
            }
            events
                .into_iter()
                .for_each(|event| must(sys::cuEventDestroy_v2(event)));
            let created = streams.into_iter().filter(|stream| *stream as usize > 2);
            created.for_each(|stream| must(sys::cuStreamDestroy_v2(stream)));
        }
        memory
    }

    /// The digest of the bytes, if they are the same whichever piece of work is held up.
    fn try_race_free(&self, program: &Program) -> String {
        let plain = self.run(program, &program.ops, None);
        let mut work =
            (0..program.ops.len()).filter(|&index| matches!(program.ops[index], Op::Queue(..)));
        match work.find(|&held| self.run(program, &program.ops, Some(held)) != plain) {
            Some(held) => format!("differs-with-{held}-held"),
            None => digest(&plain),
        }
    }

    /// Later work can cover a race's traces, so the program is also tried up to the second access.
    fn try_racy(&self, program: &Program, races: &[(usize, usize)]) -> &'static str {
        let is_wrong = |ops: &[Op], held| self.run(program, ops, held) != in_sequence(program, ops);
        if is_wrong(&program.ops, None) {
            "wrong-unaided"
        } else if races
            .iter()
            .any(|&(first, _)| is_wrong(&program.ops, Some(first)))
        {
            "wrong"
        } else if races
            .iter()
            .any(|&(first, second)| is_wrong(&program.ops[..=second], Some(first)))
        {
            "wrong-until-overwritten"
        } else {
            "not-confirmed"
        }
    }
}

/// The first programs of each sort, by seed, with the races that the checker finds in them.
fn judged() -> impl Iterator<Item = (u64, Program, Vec<(usize, usize)>)> {
    let all = (0..).map(|seed| {
        let program = generate::for_gpu(seed);
        let races = on_model::races(&program).into_iter();
        let races: Vec<_> = races
            .map(|race| (race.first.call.tag as usize, race.second.call.tag as usize))
            .collect();
        (seed, program, races)
    });
    let mut counts = [0; 2];
    let wanted = all.filter(move |(.., races)| {
        counts[usize::from(races.is_empty())] += 1;
        counts[usize::from(races.is_empty())] <= PROGRAMS_OF_EACH_SORT
    });
    wanted.take(2 * PROGRAMS_OF_EACH_SORT)
}

/// No program judged race-free gave wrong bytes, and at least 80% of the racy ones did.
fn assert_agreement(recording: &str) {
    let mut lines = recording.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(lines.next(), Some(HEADER));
    let mut confirmed = 0;
    for (seed, program, races) in judged() {
        let answer = lines
            .next()
            .and_then(|line| line.strip_prefix(&format!("{seed} ")));
        match answer
            .unwrap_or_else(|| panic!("seed {seed} was not judged so when this was recorded"))
        {
            answer if races.is_empty() => {
                assert_eq!(
                    answer,
                    digest(&in_sequence(&program, &program.ops)),
                    "seed {seed}: {program:#?}"
                );
            }
            "not-confirmed" => {}
            answer => {
                assert!(
                    answer.starts_with("wrong"),
                    "seed {seed} was judged race-free when this was recorded"
                );
                confirmed += 1;
            }
        }
    }
    println!(
        "{confirmed} of {PROGRAMS_OF_EACH_SORT} racy programs gave wrong bytes, and no race-free one did"
    );
    assert!(confirmed * 5 >= PROGRAMS_OF_EACH_SORT * 4);
}

#[test]
fn verdicts_agree_with_a_recorded_gpu() {
    assert_agreement(RECORDING);
}

/// Set `CTXCHECK_RECORD` to a file's name to keep the answers.
#[test]
#[ignore = "needs a GPU"]
fn verdicts_agree_with_this_gpu() {
    let gpu = Gpu::open();
    let mut recording = format!(
        "{HEADER}\n# {}\n# A seed, then the digest of a race-free program's bytes, or what a racy one gave.\n",
        gpu.name
    );
    for (seed, program, races) in judged() {
        let answer = if races.is_empty() {
            gpu.try_race_free(&program)
        } else {
            gpu.try_racy(&program, &races).into()
        };
        writeln!(recording, "{seed} {answer}").unwrap();
    }
    if let Some(path) = std::env::var_os("CTXCHECK_RECORD") {
        std::fs::write(path, &recording).unwrap();
    }
    assert_agreement(&recording);
}

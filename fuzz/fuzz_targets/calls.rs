//! Sequences of calls into libcuda, with live, stale and wild handles. None may crash or panic.
//!
//! The library is loaded as users load it, so its state runs on from one input to the next.

#![no_main]

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::LazyLock;

use ctxcheck::dropin::DropIn;
use driver_mock::Status;

/// A letter for each argument; see [`Run::argument`]. A capital receives what that letter takes.
const CALLS: &[(&str, &str)] = &[
    ("cuCtxCreate_v2", "C0d"),
    ("cuCtxDestroy_v2", "c"),
    ("cuCtxPushCurrent_v2", "c"),
    ("cuCtxPopCurrent_v2", "C"),
    ("cuCtxSetCurrent", "c"),
    ("cuCtxSynchronize", ""),
    ("cuCtxEnablePeerAccess", "c0"),
    ("cuDevicePrimaryCtxRetain", "Cd"),
    ("cuDevicePrimaryCtxRelease_v2", "d"),
    ("cuDevicePrimaryCtxReset_v2", "d"),
    ("cuStreamCreate", "Sd"),
    ("cuStreamDestroy_v2", "s"),
    ("cuStreamQuery", "s"),
    ("cuStreamSynchronize", "s"),
    ("cuStreamWaitEvent", "se0"),
    ("cuLaunchHostFunc", "sh0"),
    ("cuEventCreate", "Ed"),
    ("cuEventDestroy_v2", "e"),
    ("cuEventRecord", "es"),
    ("cuEventRecord_ptsz", "es"),
    ("cuEventSynchronize", "e"),
    ("cuEventElapsedTime", "Oee"),
    ("cuMemAlloc_v2", "Mn"),
    ("cuMemAllocAsync", "Mns"),
    ("cuMemAllocHost_v2", "Mn"),
    ("cuMemAllocManaged", "Mn1"),
    ("cuMemFree_v2", "m"),
    ("cuMemFreeAsync", "ms"),
    ("cuMemFreeHost", "m"),
    ("cuMemsetD8Async", "m1bs"),
    ("cuMemsetD32_v2", "m1b"),
    ("cuMemsetD2D8Async", "mb1bbs"),
    ("cuMemcpyDtoD_v2", "mmb"),
    ("cuMemcpyDtoDAsync_v2", "mmbs"),
    ("cuMemcpyHtoDAsync_v2", "mtns"),
    ("cuModuleLoadData", "Lt"),
    ("cuModuleUnload", "l"),
    ("cuModuleGetFunction", "Flw"),
    ("cuLaunchKernel", "f1111110sa0"),
    ("cuStreamBeginCapture_v2", "sd"),
    ("cuStreamEndCapture", "sG"),
    ("cuGraphInstantiateWithFlags", "Xg0"),
    ("cuGraphLaunch", "xs"),
    ("cuGraphDestroy", "g"),
    ("cuGraphExecDestroy", "x"),
    ("ctxcheck_declare", "imbs"),
];

/// On the platforms that have the library, a function ignores integer arguments past its own.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

static PTX: LazyLock<CString> =
    LazyLock::new(|| CString::new(include_str!("../../tests/races/copy.ptx")).unwrap());

static LIBRARY: LazyLock<libloading::Library> = LazyLock::new(|| {
    let path = DropIn::new(2).unwrap().libraries().join("libcuda.so.1");
    // SAFETY: no other thread reads the environment, and the library is our own.
    unsafe {
        std::env::set_var(driver_mock::abi::DEVICES_VARIABLE, "2");
        libloading::Library::new(path).unwrap()
    }
});

fn call(name: &str, arguments: &[u64]) -> Status {
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: each host pointer is to enough live bytes. Handles and device addresses may be anything.
    let status =
        Status(unsafe { LIBRARY.get::<Function>(name).unwrap()(a, b, c, d, e, f, g, h, i, j, k) });
    assert_ne!(status, Status::UNKNOWN, "{name} panicked");
    status
}

extern "C" fn host_function(_: usize) {}

struct Run<'a> {
    choices: std::slice::Iter<'a, u8>,
    made: HashMap<char, Vec<u64>>,
}

impl Run<'_> {
    fn choice(&mut self) -> u64 {
        self.choices.next().map_or(0, |&byte| byte.into())
    }

    fn argument(&mut self, letter: char) -> u64 {
        match letter {
            '0' => return 0,
            '1' => return 1,
            't' => return PTX.as_ptr() as u64,
            'w' => return c"copy".as_ptr() as u64,
            'h' => return host_function as *const () as u64,
            _ => {}
        }
        let choice = self.choice();
        let made = self.made.get(&letter).filter(|_| choice < 230);
        match (letter, made) {
            ('d', _) => choice % 3,
            ('i', _) => choice % 7,
            ('b', _) if choice >= 250 => u64::MAX >> (choice - 250),
            ('b', _) => choice % 16 * 4,
            ('n', _) => choice,
            ('m', Some(made)) if choice >= 200 => made[choice as usize % made.len()] + 4,
            (_, Some(made)) => made[choice as usize % made.len()],
            (_, None) => [0, 1, 2, u64::MAX - choice][choice as usize % 4],
        }
    }

    fn step(&mut self, (name, letters): (&str, &str)) {
        let (mut result, mut pointers) = (0_u64, [0_u64; 2]);
        let mut each = [0; 2];
        let arguments = letters.chars().map(|letter| match letter {
            'A'..='Z' => &raw mut result as u64,
            'a' => {
                pointers = [self.argument('m'), self.argument('m')];
                each = pointers
                    .each_ref()
                    .map(|pointer| std::ptr::from_ref(pointer) as u64);
                each.as_ptr() as u64
            }
            _ => self.argument(letter),
        });
        let status = call(name, &arguments.collect::<Vec<_>>());
        if let Some(letter) = letters
            .chars()
            .find(char::is_ascii_uppercase)
            .filter(|_| status == Status::SUCCESS)
        {
            self.made
                .entry(letter.to_ascii_lowercase())
                .or_default()
                .push(result);
        }
    }

    fn clear_up(&self) {
        let enders = [
            ('x', "cuGraphExecDestroy"),
            ('g', "cuGraphDestroy"),
            ('c', "cuCtxDestroy_v2"),
        ];
        let end_all = |(letter, name)| {
            self.made
                .get(&letter)
                .into_iter()
                .flatten()
                .for_each(|&handle| _ = call(name, &[handle]))
        };
        enders.into_iter().for_each(end_all);
        for device in 0..2 {
            while call("cuDevicePrimaryCtxRelease_v2", &[device]) == Status::SUCCESS {}
        }
        end_all(('m', "cuMemFree_v2"));
        while call("cuCtxPopCurrent_v2", &[]) == Status::SUCCESS {}
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut run = Run {
        choices: bytes.iter(),
        made: HashMap::new(),
    };
    call("cuInit", &[]);
    run.step(("cuCtxCreate_v2", "C00"));
    while let Some(&choice) = run.choices.next() {
        run.step(CALLS[usize::from(choice) % CALLS.len()]);
    }
    run.clear_up();
});

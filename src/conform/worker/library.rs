//! Calls into whichever libcuda the loader finds, and into a libcudart.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::path::Path;

use libloading::Library;

use super::registration;
use crate::conform::calls::{Api, CallSpec};

pub(super) const SUCCESS: u32 = 0;
pub(super) const NOT_READY: u32 = 600;

/// Every parameter used here is an integer or a pointer, and on x86-64 and AArch64 Linux a
/// function ignores those that it does not take.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;

/// What release 12 calls the forms that are the only ones in release 13.
const IN_RELEASE_12: [(&str, &str); 4] = [
    ("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2"),
    ("cudaMemAdvise", "cudaMemAdvise_v2"),
    ("cudaMemPrefetchAsync", "cudaMemPrefetchAsync_v2"),
    ("cudaStreamGetCaptureInfo", "cudaStreamGetCaptureInfo_v3"),
];

pub(super) struct Cuda {
    functions: HashMap<&'static str, Function>,
    pub is_mock: bool,
    libraries: Vec<Library>,
}

/// The address of a place that a call may write to.
pub(super) fn out<T>(place: &mut T) -> u64 {
    std::ptr::from_mut(place) as u64
}

fn names_of(api: Api) -> impl Iterator<Item = &'static str> {
    let calls = CallSpec::all().filter(move |call| call.api() == Some(api));
    calls.map(|call| call.name)
}

impl Cuda {
    /// Loads the libraries, and starts neither.
    pub(super) fn load(runtime: Option<&Path>) -> Result<Self, String> {
        // SAFETY: the driver's initialisers are safe to run at any time.
        let driver = unsafe { Library::new("libcuda.so.1") }
            .map_err(|_| "no CUDA driver: libcuda.so.1 cannot be loaded")?;
        let mut cuda = Self {
            functions: HashMap::new(),
            // SAFETY: the symbol is looked up, never used.
            is_mock: unsafe { driver.get::<*const ()>("ctxcheck_mock_version") }.is_ok(),
            libraries: vec![driver],
        };
        for name in names_of(Api::Driver).chain(["cuGetErrorName", "cuDeviceGetName"]) {
            let lacking = || format!("the driver has no {name}: CUDA 12.1 or later is needed");
            cuda.look_up(name, name).ok_or_else(lacking)?;
        }
        runtime.map(|file| cuda.load_runtime(file)).transpose()?;
        Ok(cuda)
    }

    fn load_runtime(&mut self, file: &Path) -> Result<(), String> {
        let unfit = |why: &str| format!("{} {why}", file.display());
        // SAFETY: as for the driver. The user vouches for a file that they name.
        let library = unsafe { Library::new(file) }.map_err(|_| unfit("cannot be loaded"))?;
        self.libraries.push(library);
        let version = "cudaRuntimeGetVersion";
        self.look_up(version, version)
            .ok_or_else(|| unfit("is no libcudart"))?;
        let renamed: &[_] = match self.get(version, &[])? {
            12_080..13_000 => &IN_RELEASE_12,
            13_000..14_000 => &[],
            _ => return Err(unfit("is not of CUDA 12.8 to 13")),
        };
        for name in names_of(Api::Runtime)
            .chain(["cudaGetErrorName"])
            .chain(registration::CALLS)
        {
            let symbol = renamed
                .iter()
                .find(|it| it.0 == name)
                .map_or(name, |it| it.1);
            self.look_up(name, symbol)
                .ok_or_else(|| unfit(&format!("has no {symbol}")))?;
        }
        registration::register(self);
        Ok(())
    }

    /// Takes a function from the library that was loaded last.
    fn look_up(&mut self, name: &'static str, symbol: &str) -> Option<()> {
        // SAFETY: see `Function`.
        let function = unsafe { self.libraries.last()?.get::<Function>(symbol) }.ok()?;
        self.functions.insert(name, *function);
        Some(())
    }

    pub(super) fn has_runtime(&self) -> bool {
        self.libraries.len() > 1
    }

    /// A call that returns a status.
    ///
    /// # Safety
    /// The arguments must be ones for which the call is defined.
    pub(super) unsafe fn call(&self, name: &str, arguments: &[u64]) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.call_for_pointer(name, arguments) as u32 }
    }

    /// # Safety
    /// As for [`Self::call`].
    pub(super) unsafe fn call_for_pointer(&self, name: &str, arguments: &[u64]) -> u64 {
        let mut all = [0; 11];
        all[..arguments.len()].copy_from_slice(arguments);
        let [a, b, c, d, e, f, g, h, i, j, k] = all;
        // SAFETY: the caller's promise.
        unsafe { self.functions[name](a, b, c, d, e, f, g, h, i, j, k) }
    }

    /// The value of a call whose first parameter receives it and whose others are numbers.
    pub(super) fn get(&self, name: &str, numbers: &[u64]) -> Result<u64, String> {
        let mut value = 0_u64;
        // SAFETY: the only pointer is to a live local.
        let status = unsafe { self.call(name, &[&[out(&mut value)], numbers].concat()) };
        self.check(name, status).map(|()| value)
    }

    pub(super) fn check(&self, name: &str, status: u32) -> Result<(), String> {
        match status {
            SUCCESS => Ok(()),
            _ => Err(format!("{name} failed: {}", self.status_name(name, status))),
        }
    }

    /// The calling thread's current context, or 0.
    pub(super) fn current(&self) -> u64 {
        self.get("cuCtxGetCurrent", &[]).unwrap_or(0)
    }

    /// The id of the capture that a live stream is in.
    pub(super) fn capture_of(&self, stream: u64) -> Option<u64> {
        let (mut state, mut id) = (0_u32, 0_u64);
        // SAFETY: the stream is alive, and the pointers are to live locals or optional.
        let status = unsafe {
            self.call(
                "cuStreamGetCaptureInfo_v2",
                &[stream, out(&mut state), out(&mut id)],
            )
        };
        (status == SUCCESS && state != 0).then_some(id)
    }

    pub(super) fn primary_is_active(&self) -> bool {
        let (mut flags, mut active) = (0_u32, 0_i32);
        // SAFETY: the pointers are to live locals.
        unsafe {
            self.call(
                "cuDevicePrimaryCtxGetState",
                &[0, out(&mut flags), out(&mut active)],
            )
        };
        active != 0
    }

    /// The library's own name for a status of this call, without its prefix.
    pub(super) fn status_name(&self, call: &str, status: u32) -> String {
        if status == SUCCESS {
            return "ok".into();
        }
        let mut name: *const c_char = std::ptr::null();
        // SAFETY: the pointer is to a live local, which then holds null or a static string.
        let name = unsafe {
            match call.starts_with("cuda") {
                true => name = self.call_for_pointer("cudaGetErrorName", &[status.into()]) as _,
                false => _ = self.call("cuGetErrorName", &[status.into(), out(&mut name)]),
            }
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        };
        let short = |name: &str| {
            let rest = name
                .strip_prefix("CUDA_ERROR_")
                .or(name.strip_prefix("cudaError"));
            rest.map(String::from)
        };
        name.and_then(|name| short(&name))
            .unwrap_or(format!("STATUS_{status}"))
    }

    /// The card, and the versions of its driver and of CUDA.
    pub(super) fn describe(&self) -> Result<String, String> {
        let mut name = [0_u8; 256];
        // SAFETY: the length is less than the buffer's.
        unsafe {
            self.check("cuInit", self.call("cuInit", &[0]))?;
            self.call("cuDeviceGetName", &[out(&mut name), 255, 0]);
        }
        let name = CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy();
        let cuda = self.get("cuDriverGetVersion", &[])?;
        let about = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let is_version =
            |word: &&str| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit());
        let driver = about
            .split_whitespace()
            .find(is_version)
            .unwrap_or("unknown");
        Ok(format!(
            "{name}, driver {driver}, CUDA {}.{}",
            cuda / 1000,
            cuda % 1000 / 10
        ))
    }
}

//! Calls into whichever libcuda the loader finds.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};

use libloading::Library;

use crate::conform::calls::CALLS;

pub(super) const SUCCESS: u32 = 0;
pub(super) const NOT_READY: u32 = 600;

/// Every parameter used here is an integer or a pointer, and on x86-64 and AArch64 Linux a
/// function ignores those that it does not take.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

pub(super) struct Libcuda {
    functions: HashMap<&'static str, Function>,
    pub is_mock: bool,
    _library: Library,
}

/// The address of a place that a call may write to.
pub(super) fn out<T>(place: &mut T) -> u64 {
    std::ptr::from_mut(place) as u64
}

impl Libcuda {
    pub(super) fn load() -> Result<Self, String> {
        // SAFETY: the driver's initialisers are safe to run at any time.
        let library = unsafe { Library::new("libcuda.so.1") }
            .map_err(|_| "no CUDA driver: libcuda.so.1 cannot be loaded")?;
        let names = CALLS
            .iter()
            .filter(|call| call.is_drivers())
            .map(|call| call.name);
        let mut functions = HashMap::new();
        for name in names.chain(["cuGetErrorName", "cuDeviceGetName"]) {
            // SAFETY: see `Function`.
            let function = unsafe { library.get::<Function>(name) };
            let lacking = |_| format!("the driver has no {name}: CUDA 12.1 or later is needed");
            functions.insert(name, *function.map_err(lacking)?);
        }
        // SAFETY: the symbol is looked up, never used.
        let is_mock = unsafe { library.get::<*const ()>("ctxcheck_mock_version") }.is_ok();
        Ok(Self {
            functions,
            is_mock,
            _library: library,
        })
    }

    /// # Safety
    /// The arguments must be ones for which the call is defined.
    pub(super) unsafe fn call(&self, name: &str, arguments: &[u64]) -> u32 {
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
            _ => Err(format!("{name} failed: {}", self.status_name(status))),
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

    /// The driver's own name for a status, without its prefix.
    pub(super) fn status_name(&self, status: u32) -> String {
        if status == SUCCESS {
            return "ok".into();
        }
        let mut name: *const c_char = std::ptr::null();
        // SAFETY: the pointer is to a live local, which then holds null or a static string.
        let name = unsafe {
            self.call("cuGetErrorName", &[status.into(), out(&mut name)]);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        };
        name.map_or(format!("STATUS_{status}"), |name| {
            name.replace("CUDA_ERROR_", "")
        })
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

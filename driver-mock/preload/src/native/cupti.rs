//! Hears of a real driver's calls, through the callbacks of NVIDIA's profiling interface.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use super::preemption;

const DRIVER_DOMAIN: u32 = 1;
const RUNTIME_DOMAIN: u32 = 2;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    /// 0 at a call's entry, and 1 at its exit.
    site: u32,
    function: *const c_char,
}

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const CallbackData);
type Subscribe = unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> u32;
type EnableDomain = unsafe extern "C" fn(u32, *mut c_void, u32) -> u32;

static CUPTI: LazyLock<Option<(Subscribe, EnableDomain)>> = LazyLock::new(|| {
    let names = [
        c"libcupti.so.13",
        c"libcupti.so.12",
        c"libcupti.so",
        c"/usr/local/cuda/lib64/libcupti.so",
        c"/usr/local/cuda/extras/CUPTI/lib64/libcupti.so",
    ];
    // SAFETY: the names are C strings, the library stays loaded, and these are the documented signatures.
    unsafe {
        let open =
            |flags| names.map(|name| move || libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags));
        // The one that the library under test has loaded suits its runtime.
        let attempts = open(libc::RTLD_NOLOAD).into_iter().chain(open(0));
        let library = attempts.map(|open| open()).find(|it| !it.is_null())?;
        let find =
            |name: &CStr| Some(libc::dlsym(library, name.as_ptr())).filter(|it| !it.is_null());
        Some((
            std::mem::transmute::<*mut c_void, Subscribe>(find(c"cuptiSubscribe")?),
            std::mem::transmute::<*mut c_void, EnableDomain>(find(c"cuptiEnableDomain")?),
        ))
    }
});

unsafe extern "C" fn on_call(_: *mut c_void, _domain: u32, _id: u32, data: *const CallbackData) {
    // SAFETY: in the two domains, CUPTI gives this structure, with the function's name.
    let (name, site) = unsafe { (CStr::from_ptr((*data).function), (*data).site) };
    preemption::at_call(&name.to_string_lossy(), site == 1);
}

/// `ctxcheck_overlap_subscribe`. Says whether the real driver's calls can now be preempted.
pub fn subscribe() -> bool {
    static SUBSCRIBED: LazyLock<bool> = LazyLock::new(|| {
        let mut subscriber = null_mut();
        // SAFETY: the pointer is to a live local, and the callback is never unloaded.
        CUPTI.is_some_and(|(subscribe, enable)| unsafe {
            subscribe(&mut subscriber, on_call, null_mut()) == 0
                && [DRIVER_DOMAIN, RUNTIME_DOMAIN]
                    .iter()
                    .all(|&it| enable(1, subscriber, it) == 0)
        })
    });
    *SUBSCRIBED
}

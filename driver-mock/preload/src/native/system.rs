//! Calls into the C library for threads, stacks, forks, exit and the loader.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use super::mapping::Mapping;
use super::stacks;

/// How often POSIX goes over a thread's keys as it ends.
pub const DESTRUCTOR_ROUNDS: usize = 4;

type Handler = unsafe extern "C" fn();

unsafe extern "C" {
    /// glibc has it, and the `libc` crate does not.
    fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

/// A value for each thread. If it is not zero as the thread ends, a function gets it.
pub struct ThreadKey(Option<libc::pthread_key_t>);

impl ThreadKey {
    pub fn new(destructor: extern "C" fn(*mut c_void)) -> Self {
        let mut key = 0;
        // SAFETY: this library is never unloaded, so the function stays.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        Self((status == 0).then_some(key))
    }

    pub fn set(&self, value: usize) {
        if let Some(key) = self.0 {
            // SAFETY: the key is ours and is never deleted.
            unsafe { libc::pthread_setspecific(key, value as *const c_void) };
        }
    }
}

pub fn usage() -> model::Usage {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let duration = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    model::Usage {
        time: duration(usage.ru_utime) + duration(usage.ru_stime),
        sleeps: usage.ru_nvcsw as u64,
    }
}

pub fn page_size() -> u64 {
    // SAFETY: it only reads a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// For work in the middle of the program's own, which may be about to read `errno`.
pub fn keeping_errno<R>(act: impl FnOnce() -> R) -> R {
    // SAFETY: each thread has an `errno` for as long as it runs.
    unsafe {
        let errno = *libc::__errno_location();
        let result = act();
        *libc::__errno_location() = errno;
        result
    }
}

/// Calls `function` with `data` on the stack that ends at `top`. A backtrace leads back through it.
#[unsafe(naked)]
unsafe extern "C" fn call_on_stack(
    data: *mut c_void,
    function: extern "C" fn(*mut c_void),
    top: u64,
) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "mov rsp, rdx; call rsi",
        "mov rsp, rbp; pop rbp; ret; .cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; stp x29, x30, [sp, #-16]!; mov x29, sp",
        ".cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov sp, x2; blr x1",
        "mov sp, x29; ldp x29, x30, [sp], #16; ret; .cfi_endproc",
    );
}

/// None if there is no memory for a stack. `act` must not unwind.
pub fn on_large_stack<R>(act: impl FnOnce() -> R) -> Option<R> {
    extern "C" fn call(data: *mut c_void) {
        // SAFETY: it points to `run`, which lives until this has returned.
        unsafe { (*data.cast::<&mut dyn FnMut()>())() }
    }
    let (stack, mut act, mut result) = (Mapping::anonymous(1 << 20)?, Some(act), None);
    let mut run: &mut dyn FnMut() = &mut || result = act.take().map(|act| act());
    // SAFETY: the stack is ours, aligned, and outlives the call.
    unsafe { call_on_stack((&raw mut run).cast(), call, stack.address + stack.size) };
    result
}

pub fn on_fork(before: Handler, parent: Handler, child: Handler) {
    // SAFETY: this library is never unloaded, so the functions stay.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Unlike `atexit`, this is not tied to our library, so it runs after every library's destructors.
pub fn after_exit_handlers(handler: extern "C" fn(c_int, usize)) {
    // SAFETY: this library is never unloaded, so the function stays.
    unsafe { on_exit(handler, 0) };
}

/// The program or library that holds the code at `address`. Takes the loader's lock.
pub fn file_of(address: usize) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, any address may be asked about, and a name that comes
    // back is a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address as *const c_void, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}

/// The address of a stub in the libcuda that lies beside this library. Takes the loader's lock.
pub fn driver_stub(name: &str) -> Option<usize> {
    let path = file_of(driver_stub as *const () as usize)?.with_file_name("libcuda.so.1");
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let name = CString::new(name).ok()?;
    // SAFETY: both are C strings, and the library has no code that runs on loading.
    let address = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()) as usize)
    };
    address.filter(|address| *address != 0)
}

/// The function that ours of the same name hides from its caller. Takes the loader's lock.
///
/// A process can hold two releases of a library, so the caller's own dependencies come first.
pub fn hidden_function(name: &CStr) -> Option<usize> {
    let own = file_of(hidden_function as *const () as usize);
    let files = stacks::native()
        .into_iter()
        .filter_map(|it| file_of(it as usize));
    let caller = files.map(Some).find(|file| *file != own).flatten();
    let caller = caller.and_then(|file| CString::new(file.as_os_str().as_bytes()).ok());
    // SAFETY: both are C strings, and no library is loaded that was not.
    let places = unsafe {
        let library =
            caller.map(|it| libc::dlopen(it.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        let places = library
            .filter(|it| !it.is_null())
            .into_iter()
            .chain([libc::RTLD_NEXT]);
        Vec::from_iter(places.map(|place| libc::dlsym(place, name.as_ptr()) as usize))
    };
    places
        .into_iter()
        .find(|it| *it != 0 && file_of(*it) != own)
}

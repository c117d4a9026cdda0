//! Calls into the C library for threads, forks, exit and the loader.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use model::check::Frame;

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
        .filter_map(|frame| match frame {
            Frame::Native { address, .. } => file_of(address as usize),
            Frame::Python { .. } => None,
        });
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

//! The few calls into the C library, declared here because this crate has no dependencies.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::fs::OpenOptions;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::{ptr, slice};

use model::HostMemory;

const READ_WRITE: c_int = 3;
const NO_ACCESS: c_int = 0;
const MAP_FIXED: c_int = 0x10;
const MAP_SHARED: c_int = 0x1;
const MAP_PRIVATE_ANONYMOUS_UNRESERVED: c_int = 0x2 | 0x20 | 0x4000;
const RTLD_LAZY: c_int = 1;

/// How often POSIX goes over a thread's keys as it ends.
pub const DESTRUCTOR_ROUNDS: usize = 4;

#[repr(C)]
struct AddressInfo {
    file: *const c_char,
    rest: [usize; 3],
}

type Handler = extern "C" fn();

unsafe extern "C" {
    fn mmap(at: usize, size: usize, protection: c_int, flags: c_int, fd: c_int, from: i64)
    -> isize;
    fn munmap(at: usize, size: usize) -> c_int;
    fn pthread_key_create(key: &mut c_uint, destructor: extern "C" fn(*mut c_void)) -> c_int;
    fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
    fn pthread_atfork(before: Handler, parent: Handler, child: Handler) -> c_int;
    fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    fn dladdr(address: usize, info: &mut AddressInfo) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> usize;
}

fn map(size: usize, flags: c_int, fd: c_int) -> Option<usize> {
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let address = unsafe { mmap(0, size, READ_WRITE, flags, fd, 0) };
    (address != -1).then_some(address as usize)
}

/// Maps a file of exactly `slots` counts, for good.
pub fn map_counts(path: &Path, slots: usize) -> Option<&'static [AtomicU64]> {
    let file = OpenOptions::new().read(true).write(true).open(path).ok()?;
    let size = slots * size_of::<AtomicU64>();
    (file.metadata().ok()?.len() == size as u64).then_some(())?;
    let address = map(size, MAP_SHARED, file.as_raw_fd())?;
    // SAFETY: the mapping is aligned, this long and never unmapped, and all writers use atomics.
    Some(unsafe { slice::from_raw_parts(address as *const AtomicU64, slots) })
}

/// The real address space of this process.
pub struct ProcessMemory;

impl HostMemory for ProcessMemory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        map(size as usize, MAP_PRIVATE_ANONYMOUS_UNRESERVED, -1).map(|address| address as u64)
    }

    /// The pages go back to the system, and the program's own stale accesses fault as on a GPU.
    fn discard(&mut self, address: u64, size: u64) {
        let flags = MAP_PRIVATE_ANONYMOUS_UNRESERVED | MAP_FIXED;
        // SAFETY: this replaces a mapping that `allocate` made, and that the model is done with.
        unsafe { mmap(address as usize, size as usize, NO_ACCESS, flags, -1, 0) };
    }

    fn release(&mut self, address: u64, size: u64) {
        // SAFETY: the model gives back only what `allocate` returned, once.
        unsafe { munmap(address as usize, size as usize) };
    }

    fn read(&self, address: u64, into: &mut [u8]) {
        // SAFETY: the program named these bytes in a copy, and answers for them as on a GPU.
        unsafe { ptr::copy(address as *const u8, into.as_mut_ptr(), into.len()) }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) }
    }
}

/// A value for each thread. If it is not zero as the thread ends, a function gets it.
pub struct ThreadKey(Option<c_uint>);

impl ThreadKey {
    pub fn new(destructor: extern "C" fn(*mut c_void)) -> Self {
        let mut key = 0;
        // SAFETY: this library is never unloaded, so the function stays.
        let status = unsafe { pthread_key_create(&mut key, destructor) };
        Self((status == 0).then_some(key))
    }

    pub fn set(&self, value: usize) {
        if let Some(key) = self.0 {
            // SAFETY: the key is ours and is never deleted.
            unsafe { pthread_setspecific(key, value) };
        }
    }
}

pub fn on_fork(before: Handler, parent: Handler, child: Handler) {
    // SAFETY: this library is never unloaded, so the functions stay.
    unsafe { pthread_atfork(before, parent, child) };
}

/// Unlike `atexit`, this is not tied to our library, so it runs after every library's destructors.
pub fn after_exit_handlers(handler: extern "C" fn(c_int, usize)) {
    // SAFETY: this library is never unloaded, so the function stays.
    unsafe { on_exit(handler, 0) };
}

/// The program or library that holds the code at `address`. Takes the loader's lock.
pub fn file_of(address: usize) -> Option<PathBuf> {
    let mut info = AddressInfo {
        file: ptr::null(),
        rest: [0; 3],
    };
    // SAFETY: any address may be asked about, and a name that comes back is a C string.
    let name = unsafe {
        (dladdr(address, &mut info) != 0 && !info.file.is_null()).then(|| CStr::from_ptr(info.file))
    };
    Some(std::ffi::OsStr::from_bytes(name?.to_bytes()).into())
}

/// The address of a stub in the libcuda that lies beside this library. Takes the loader's lock.
pub fn driver_stub(name: &str) -> Option<usize> {
    let path = file_of(driver_stub as *const () as usize)?.with_file_name("libcuda.so.1");
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let name = CString::new(name).ok()?;
    // SAFETY: both are C strings, and the library has no code that runs on loading.
    let address = unsafe {
        let library = dlopen(path.as_ptr(), RTLD_LAZY);
        (!library.is_null()).then(|| dlsym(library, name.as_ptr()))
    };
    address.filter(|address| *address != 0)
}

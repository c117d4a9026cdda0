//! Tells which code is one of libc's scans of a string. It picks each for the processor, at load.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

#[rustfmt::skip]
const NAMES: [&CStr; 18] = [
    c"strlen", c"strnlen", c"strchr", c"strchrnul", c"strrchr", c"memchr", c"memrchr", c"rawmemchr",
    c"strcmp", c"strncmp", c"strcasecmp", c"strncasecmp", c"strcpy", c"stpcpy", c"strncpy",
    c"strcat", c"strstr", c"strcspn",
];

static STARTS: OnceLock<[usize; NAMES.len()]> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(address: *mut c_void) -> *mut c_void;
}

pub(super) fn start() {
    // SAFETY: each name is a C string.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize;
    STARTS.get_or_init(|| NAMES.map(find));
}

pub fn scans_strings(instruction: u64) -> bool {
    // SAFETY: any address may be asked about. It takes a return address, so it looks one byte back.
    let start = unsafe { _Unwind_FindEnclosingFunction((instruction + 1) as _) } as usize;
    // Some fall through into a function that they share.
    let is_near = |it: &usize| start.wrapping_sub(*it) <= 32;
    start != 0 && STARTS.get().is_some_and(|all| all.iter().any(is_near))
}

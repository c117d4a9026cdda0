//! Native stacks. They leave the process as files and addresses, and get their names later.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;

use model::check::Frame;

const MAX_FRAMES: usize = 128;
/// The `libc` crate has neither this nor `link_map`.
const RTLD_DL_LINKMAP: c_int = 2;

/// The start of the loader's `link_map`.
#[repr(C)]
struct Loaded {
    bias: u64,
    path: *const c_char,
}

pub fn unlocated(address: u64) -> Frame {
    Frame::Native {
        library: String::new(),
        address,
    }
}

/// The calling thread's return addresses, the mock's own among them.
pub fn native() -> Vec<Frame> {
    let mut addresses = [std::ptr::null_mut(); MAX_FRAMES];
    // SAFETY: the buffer has that much room.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), MAX_FRAMES as c_int) };
    addresses[..count as usize]
        .iter()
        .map(|&address| unlocated(address as u64))
        .collect()
}

/// The file that holds `address`, and how far it was moved when loaded. Takes the loader's lock.
fn file_at(address: u64) -> Option<(PathBuf, u64)> {
    let mut loaded: Option<&Loaded> = None;
    // SAFETY: any address may be asked about, and the entry that comes back has a C string.
    let (path, bias) = unsafe {
        let (mut info, entry) = (std::mem::zeroed(), (&raw mut loaded).cast());
        let found = libc::dladdr1(address as *const _, &mut info, entry, RTLD_DL_LINKMAP) != 0;
        loaded
            .filter(|_| found)
            .map(|loaded| (CStr::from_ptr(loaded.path).to_string_lossy(), loaded.bias))?
    };
    let path = if path.is_empty() {
        std::env::current_exe()
    } else {
        std::path::absolute(&*path)
    };
    Some((path.ok()?, bias))
}

/// The frames in terms of their files, without the mock's own.
pub fn located(frames: &[Frame]) -> impl Iterator<Item = Frame> {
    let own = file_at(native as *const () as u64);
    frames.iter().filter_map(move |frame| {
        let &Frame::Native { address, .. } = frame else {
            return Some(frame.clone());
        };
        match file_at(address) {
            None => Some(frame.clone()),
            file if file == own => None,
            Some((path, bias)) => Some(Frame::Native {
                library: path.to_string_lossy().into(),
                address: address.wrapping_sub(bias),
            }),
        }
    })
}

//! Stacks. Native frames leave the process as files and addresses, and get their names later.
//!
//! Any call may turn out to be the first side of a race, and unwinding takes microseconds. So a
//! thread remembers where on its stack it found each return address, and only compares those words.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use model::check::Frame;

use super::python;

pub const WHOLE: usize = 128;
/// Enough to get out of Thrust or a Python package.
pub const USUAL: usize = 32;
const MAX_REMEMBERED: usize = 4096;
/// Frames that lie further apart are on different stacks, and the outer one may go away.
const LARGEST_FRAME: u64 = 1 << 20;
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

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    fn _Unwind_GetCFA(frame: *mut c_void) -> u64;
}

/// Gives each frame's return address and stack pointer, innermost first.
fn unwind(mut visit: &mut dyn FnMut(u64, u64) -> ControlFlow<()>) {
    extern "C" fn each(frame: *mut c_void, data: *mut c_void) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder gives a live frame, and the pointer to `visit`.
        let (visit, address, top) = unsafe {
            let visit = &mut *data.cast::<&mut dyn FnMut(u64, u64) -> ControlFlow<()>>();
            (visit, _Unwind_GetIP(frame), _Unwind_GetCFA(frame))
        };
        if address == 0 || visit(address, top).is_break() {
            STOP
        } else {
            0
        }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { _Unwind_Backtrace(each, (&raw mut visit).cast()) };
}

/// The calling thread's return addresses, the mock's own among them.
pub fn native() -> Vec<u64> {
    let mut addresses = Vec::new();
    unwind(&mut |address, _| {
        addresses.push(address);
        if addresses.len() < WHOLE {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    addresses
}

/// The calling thread's frames. In a signal handler, they start at the instruction that `faulted`.
pub fn whole(faulted: Option<u64>) -> Arc<[Frame]> {
    let mut addresses = native();
    if let Some(instruction) = faulted {
        let outer = addresses
            .iter()
            .skip_while(|it| **it != instruction)
            .skip(1);
        // Like a return address, it must lie after the start of its instruction.
        addresses = [instruction + 1].iter().chain(outer).copied().collect();
    }
    let native = addresses.into_iter().map(unlocated);
    python::stack(WHOLE).into_iter().chain(native).collect()
}

struct Known {
    /// Each place on the stack, innermost first, and the return address that it held.
    words: Vec<(u64, u64)>,
    frames: Arc<[Frame]>,
}

#[derive(Default)]
struct Remembered {
    /// By the return address, the stack pointer and Python's frames. The latest used comes first.
    stacks: BTreeMap<[u64; 3], Vec<Known>>,
    count: usize,
}

thread_local! {
    static REMEMBERED: Cell<Option<ManuallyDrop<Box<Remembered>>>> = const { Cell::new(None) };
}

/// # Safety
/// It is an aligned place on the calling thread's stack, above the stack pointer.
unsafe fn word_at(place: u64) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { (place as *const u64).read_volatile() }
}

impl Known {
    fn take(return_address: u64, depth: usize) -> Self {
        let (mut words, mut bottom) = (Vec::new(), 0);
        unwind(&mut |address, top| {
            let frame = std::mem::replace(&mut bottom, top)..top;
            if words.is_empty() && address != return_address {
                return ControlFlow::Continue(());
            }
            let is_on_this_stack = top.wrapping_sub(frame.start) <= LARGEST_FRAME;
            let places = (frame.start / 8..frame.end / 8).rev().map(|it| it * 8);
            // SAFETY: these places lie in the frame that returns to `address`.
            let place = places
                .take_while(|_| is_on_this_stack)
                .find(|it| unsafe { word_at(*it) } == address);
            words.extend(place.map(|it| (it, address)));
            if place.is_some() && words.len() < depth {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let outer = words.iter().skip(1).map(|(_, address)| *address);
        let native = [return_address].into_iter().chain(outer).map(unlocated);
        let frames = python::stack_if_quick(depth)
            .into_iter()
            .chain(native)
            .collect();
        Self { words, frames }
    }

    fn is_current(&self) -> bool {
        // SAFETY: the stack pointer is what it was, and each frame that matches has the same caller.
        self.words
            .iter()
            .all(|(place, address)| unsafe { word_at(*place) } == *address)
    }
}

/// The innermost `depth` frames, native and Python's, of a call that returns to this address.
#[inline(never)]
pub fn of_call(return_address: u64, depth: usize) -> Arc<[Frame]> {
    let mut remembered = REMEMBERED.take().unwrap_or_default();
    if remembered.count == MAX_REMEMBERED {
        **remembered = Remembered::default();
    }
    let key = [
        return_address,
        (&raw const remembered) as u64,
        python::stack_hash(depth),
    ];
    let Remembered { stacks, count } = &mut **remembered;
    let alike = stacks.entry(key).or_default();
    let index = alike.iter().position(Known::is_current).unwrap_or_else(|| {
        *count += 1;
        alike.push(Known::take(return_address, depth));
        alike.len() - 1
    });
    alike[..=index].rotate_right(1);
    let frames = Arc::clone(&alike[0].frames);
    REMEMBERED.set(Some(remembered));
    frames
}

pub fn thread_ends() {
    drop(REMEMBERED.take().map(ManuallyDrop::into_inner));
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

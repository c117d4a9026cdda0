//! The C library's functions that the mock stands in front of. `symbols/libc.txt` lists them.
//!
//! Any code may call these: a signal handler, a child of `vfork`, a constructor before ours.

mod exec;
mod io;
mod signals;
mod strings;

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use strings::scans_strings;

/// No function here takes more, or any that is not a number or a pointer.
type Arguments = [usize; 7];
/// They unwind when a thread is cancelled.
type Function =
    unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;
type Shim =
    extern "C-unwind" fn(f64, f64, usize, usize, usize, usize, usize, usize, usize) -> usize;
type Body = fn(LibcCall) -> usize;

const BODIES: &[(&CStr, Body)] = include!(concat!(env!("OUT_DIR"), "/libc_calls.rs"));

pub type Shims = [Shim; BODIES.len()];
pub const SHIMS: Shims = [shim; _];

static NEXT: [AtomicUsize; BODIES.len()] = [const { AtomicUsize::new(0) }; _];

#[derive(Clone, Copy)]
struct LibcCall {
    index: usize,
    arguments: Arguments,
}

impl LibcCall {
    fn name(self) -> &'static str {
        BODIES[self.index].0.to_str().unwrap_or_default()
    }

    /// Calls the function that ours hides.
    fn pass_on(self) -> usize {
        let [a, b, c, d, e, f, g] = self.arguments;
        // SAFETY: the program called a function of this name with these arguments, and both ABIs
        // ignore those that it does not take. A function that libc lacks has no caller.
        unsafe { std::mem::transmute::<usize, Function>(next(self.index))(a, b, c, d, e, f, g) }
    }
}

fn next(index: usize) -> usize {
    if NEXT[index].load(Relaxed) == 0 {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, BODIES[index].0.as_ptr()) };
        NEXT[index].store(address as usize, Relaxed);
    }
    NEXT[index].load(Relaxed)
}

/// `dlsym` is not safe in a signal handler, so this asks beforehand.
pub(super) fn start() {
    (0..BODIES.len()).for_each(|index| _ = next(index));
    strings::start();
    // SAFETY: it only forgets the error for a function that libc lacks.
    unsafe { libc::dlerror() };
}

#[rustfmt::skip]
#[allow(clippy::too_many_arguments, reason = "they are those of any function")]
extern "C-unwind" fn shim(
    _caller: f64, index: f64, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
) -> usize {
    let (index, arguments) = (index.to_bits() as usize, [a, b, c, d, e, f, g]);
    (BODIES[index].1)(LibcCall { index, arguments })
}

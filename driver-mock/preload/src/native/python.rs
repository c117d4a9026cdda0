//! Python's start and its stack, if the process runs it. Hold no lock of ours meanwhile.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libc::{MFD_CLOEXEC, dlsym, memfd_create};
use model::check::Frame;

use super::environment;
use crate::HOOKS_VARIABLE;

const MAX_FRAMES: usize = 100;

type Object = *mut c_void;

/// Each process does this for itself, as scripts and test runners set `PYTHONPATH` afresh. The
/// hooks' `sitecustomize` takes the folder out again.
pub fn put_hooks_on_path() {
    let Some(mut path) = environment::get(HOOKS_VARIABLE) else {
        return;
    };
    if let Some(own) = environment::get("PYTHONPATH").filter(|own| !own.is_empty()) {
        if std::env::split_paths(&own).any(|folder| folder == path) {
            return;
        }
        path.extend([":".as_ref(), own.as_os_str()]);
    }
    // SAFETY: a preloaded library starts before the program can have a second thread.
    unsafe { std::env::set_var("PYTHONPATH", path) };
}

/// A function of the process, by name.
///
/// # Safety
/// `F` must be a pointer to a function with its signature.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

macro_rules! interpreter {
    ($($field:ident: $name:literal $signature:ty,)*) => {
        struct Interpreter {
            $($field: $signature,)*
        }

        impl Interpreter {
            fn find() -> Option<Self> {
                // SAFETY: these are the signatures in Python's C API, since 3.9.
                unsafe { Some(Self { $($field: function($name)?,)* }) }
            }
        }
    };
}

interpreter! {
    is_up: c"Py_IsInitialized" unsafe extern "C" fn() -> c_int,
    thread_state: c"PyGILState_GetThisThreadState" unsafe extern "C" fn() -> Object,
    lock: c"PyGILState_Ensure" unsafe extern "C" fn() -> c_int,
    unlock: c"PyGILState_Release" unsafe extern "C" fn(c_int),
    take_error: c"PyErr_Fetch" unsafe extern "C" fn(&mut Object, &mut Object, &mut Object),
    put_error: c"PyErr_Restore" unsafe extern "C" fn(Object, Object, Object),
    top_frame: c"PyThreadState_GetFrame" unsafe extern "C" fn(Object) -> Object,
    outer_frame: c"PyFrame_GetBack" unsafe extern "C" fn(Object) -> Object,
    code: c"PyFrame_GetCode" unsafe extern "C" fn(Object) -> Object,
    line: c"PyFrame_GetLineNumber" unsafe extern "C" fn(Object) -> c_int,
    attribute: c"PyObject_GetAttrString" unsafe extern "C" fn(Object, *const c_char) -> Object,
    utf8: c"PyUnicode_AsUTF8" unsafe extern "C" fn(Object) -> *const c_char,
    release: c"Py_DecRef" unsafe extern "C" fn(Object),
}

/// The interpreter and this thread's state in it, if it is up and knows the thread.
fn running() -> Option<(&'static Interpreter, Object)> {
    static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
    // Searching takes the loader's lock, so no other thread may be made to wait for it.
    if FOUND.get().is_none() {
        let _ = FOUND.set(Interpreter::find());
    }
    let python = FOUND.get()?.as_ref()?;
    // SAFETY: neither call needs the interpreter's lock.
    let state = unsafe { ((python.is_up)() != 0).then(|| (python.thread_state)())? };
    (!state.is_null()).then_some((python, state))
}

impl Interpreter {
    /// # Safety
    /// The interpreter's lock is held, and `code` is alive.
    unsafe fn text(&self, code: Object, attribute: &CStr) -> String {
        // SAFETY: the text is copied before its owner is released, and null is never read.
        unsafe {
            let value = (self.attribute)(code, attribute.as_ptr());
            let text = if value.is_null() {
                std::ptr::null()
            } else {
                (self.utf8)(value)
            };
            let text = if text.is_null() {
                "?".into()
            } else {
                CStr::from_ptr(text).to_string_lossy().into()
            };
            (self.release)(value);
            text
        }
    }
}

/// Quick, but it takes the interpreter's lock, which can deadlock a caller with a lock of its own.
pub fn stack() -> Vec<Frame> {
    let Some((python, state)) = running() else {
        return Vec::new();
    };
    let (mut frames, [mut kind, mut value, mut traceback]) = (Vec::new(), [null_mut(); 3]);
    // SAFETY: the lock is held throughout, each new reference is released once, and an exception
    // that was on its way is put back.
    unsafe {
        let lock = (python.lock)();
        (python.take_error)(&mut kind, &mut value, &mut traceback);
        let mut frame = (python.top_frame)(state);
        while !frame.is_null() && frames.len() < MAX_FRAMES {
            let (code, outer) = ((python.code)(frame), (python.outer_frame)(frame));
            frames.push(Frame::Python {
                function: python.text(code, c"co_name"),
                file: python.text(code, c"co_filename"),
                line: (python.line)(frame).max(0) as u64,
            });
            (python.release)(code);
            (python.release)(std::mem::replace(&mut frame, outer));
        }
        (python.release)(frame);
        (python.put_error)(kind, value, traceback);
        (python.unlock)(lock);
    }
    frames
}

/// Slow, but it takes no lock: the function behind `faulthandler`, where Python exports it.
pub fn stack_without_locking() -> Option<Vec<Frame>> {
    type Dump = unsafe extern "C" fn(c_int, Object);
    let (_, state) = running()?;
    // SAFETY: both names have that signature, this thread's frames stand still during its own
    // call, and the descriptor is new.
    let mut file = unsafe {
        let dump: Dump =
            function(c"PyUnstable_DumpTraceback").or_else(|| function(c"_Py_DumpTraceback"))?;
        let descriptor =
            Some(memfd_create(c"ctxcheck".as_ptr(), MFD_CLOEXEC)).filter(|fd| *fd >= 0)?;
        let file = File::from_raw_fd(descriptor);
        dump(file.as_raw_fd(), state);
        file
    };
    let mut text = String::new();
    file.rewind()
        .and_then(|()| file.read_to_string(&mut text))
        .ok()?;
    let frame = |line: &str| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(" in ")?;
        Some(Frame::Python {
            function: function.into(),
            file: file.into(),
            line: line.parse().unwrap_or(0),
        })
    };
    Some(text.lines().filter_map(frame).collect())
}

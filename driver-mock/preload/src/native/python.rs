//! Python's stack, if the process runs it. Hold no lock of ours meanwhile.
//!
//! Taking the interpreter's lock can deadlock a caller that holds a lock of its own. But a thread's
//! frames stand still during its own call, so they are read without it, as `faulthandler` does.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;

use libc::{MFD_CLOEXEC, dlsym, memfd_create};
use model::check::Frame;

type Object = usize;

/// Where the fields lie in one release, from its headers.
struct Layout {
    /// The offsets to follow from the thread's state to its innermost frame.
    top: &'static [usize],
    code: usize,
    outer: usize,
    position: usize,
    counts: Position,
    /// In a code object. The function's name comes next.
    file: usize,
}

enum Position {
    /// An `int`, in units of this many bytes.
    Index(c_int),
    /// A pointer into the instructions, which start this far into the code object.
    Pointer(usize),
}

impl Layout {
    /// `version` is `sys.version`.
    #[rustfmt::skip]
    fn of(version: &str) -> Option<Self> {
        use Position::{Index, Pointer};
        let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
        let (top, code, outer, position, counts, file): (&[usize], _, _, _, _, _) = match minor {
            _ if version.contains("free-threading") || version.contains("PyPy") => return None,
            8 | 9 => (&[24], 32, 24, 104, Index(1), 104),
            10 => (&[24], 32, 24, 96, Index(2), 104),
            11 => (&[56, 8], 32, 48, 56, Pointer(184), 112),
            12 => (&[56, 0], 0, 8, 56, Pointer(192), 112),
            13 => (&[72], 0, 8, 56, Pointer(200), 112),
            14 | 15 => (&[72], 0, 8, 56, Pointer(208), 112),
            _ => return None,
        };
        Some(Self { top, code, outer, position, counts, file })
    }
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

struct Interpreter {
    is_up: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> Object,
    line: unsafe extern "C" fn(Object, c_int) -> c_int,
    length: unsafe extern "C" fn(Object) -> isize,
    letter: unsafe extern "C" fn(Object, isize) -> u32,
    code_type: Object,
    layout: Option<Layout>,
}

impl Interpreter {
    fn find() -> Option<Self> {
        // SAFETY: these are the signatures in Python's C API, and the version is a C string.
        unsafe {
            let is_up: extern "C" fn() -> c_int = function(c"Py_IsInitialized")?;
            let version: extern "C" fn() -> *const c_char = function(c"Py_GetVersion")?;
            // A debug build's objects may be laid out otherwise.
            let is_debug = function::<Object>(c"_Py_NegativeRefcount").is_some();
            Some(Self {
                is_up,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                line: function(c"PyCode_Addr2Line")?,
                length: function(c"PyUnicode_GetLength")?,
                letter: function(c"PyUnicode_ReadChar")?,
                code_type: function(c"PyCode_Type")?,
                layout: Layout::of(&CStr::from_ptr(version()).to_string_lossy())
                    .filter(|_| !is_debug),
            })
        }
    }

    /// # Safety
    /// It is a live `str`.
    unsafe fn text(&self, text: Object) -> String {
        // SAFETY: neither call needs the lock, and each index is in range.
        let letters = unsafe { (0..(self.length)(text)).map(|it| (self.letter)(text, it)) };
        letters
            .map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }
}

/// # Safety
/// `object` is alive, and has a word at this offset.
unsafe fn field(object: Object, offset: usize) -> usize {
    // SAFETY: the caller vouches for it.
    unsafe { ((object + offset) as *const usize).read() }
}

/// The interpreter and this thread's state in it, if it is up and knows the thread.
fn running() -> Option<(&'static Interpreter, Object)> {
    static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
    // Searching takes the loader's lock, so no other thread may be made to wait for it.
    if FOUND.get().is_none() {
        let _ = FOUND.set(Interpreter::find());
    }
    let python = FOUND.get()?.as_ref()?;
    let state = ((python.is_up)() != 0).then(|| (python.thread_state)())?;
    (state != 0).then_some((python, state))
}

/// A frame of the calling thread. It keeps these objects alive.
struct Running {
    code: Object,
    file: Object,
    name: Object,
    /// In bytes, into the instructions.
    position: c_int,
}

/// None for a release whose layout is not known.
fn frames() -> Option<(&'static Interpreter, impl Iterator<Item = Running>)> {
    /// Since 3.14 the low bits of a reference are tags.
    const TAGS: usize = 7;
    const TYPE: usize = 8;
    let (python, state) = running()?;
    let layout = python.layout.as_ref()?;
    // SAFETY: the state and its frames are alive, and have this layout.
    let follow = |from: Object, offset| Some(unsafe { field(from, offset) }).filter(|it| *it != 0);
    let top = layout
        .top
        .iter()
        .try_fold(state, |from, offset| follow(from, *offset));
    let all = std::iter::successors(top, move |frame| follow(*frame, layout.outer));
    let frames = all.filter_map(move |frame| {
        // The interpreter's own entry frames have no code.
        let code = Some(follow(frame, layout.code)? & !TAGS).filter(|it| *it != 0)?;
        (follow(code, TYPE)? == python.code_type).then_some(())?;
        let position = follow(frame, layout.position).unwrap_or(0);
        Some(Running {
            code,
            file: follow(code, layout.file)?,
            name: follow(code, layout.file + size_of::<Object>())?,
            position: match layout.counts {
                Position::Index(unit) => position as c_int * unit,
                Position::Pointer(start) => position.wrapping_sub(code + start) as c_int,
            },
        })
    });
    Some((python, frames))
}

/// Tells this thread's stacks apart, in nanoseconds.
pub fn stack_hash(depth: usize) -> u64 {
    let frames = frames()
        .into_iter()
        .flat_map(|(_, frames)| frames)
        .take(depth);
    let words = frames.flat_map(|it| [it.code, it.file, it.name, it.position as usize]);
    words.fold(0, |hash, word| {
        (hash.rotate_left(23) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

/// The innermost frames, or none if that would take milliseconds.
pub fn stack_if_quick(depth: usize) -> Vec<Frame> {
    let Some((python, frames)) = frames() else {
        return Vec::new();
    };
    // SAFETY: the frame keeps all three alive, and finding a line needs no lock.
    let describe = |it: Running| unsafe {
        Frame::Python {
            function: python.text(it.name),
            file: python.text(it.file),
            line: (python.line)(it.code, it.position).max(0) as u64,
        }
    };
    let is_written = |it: &Frame| !matches!(it, Frame::Python { file, .. } if file == "<shim>");
    frames
        .take(depth)
        .map(describe)
        .filter(is_written)
        .collect()
}

pub fn stack(depth: usize) -> Vec<Frame> {
    match frames() {
        Some(_) => stack_if_quick(depth),
        None => dumped_stack().unwrap_or_default(),
    }
}

/// Slow, but for any release: the function behind `faulthandler`, where Python exports it.
fn dumped_stack() -> Option<Vec<Frame>> {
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

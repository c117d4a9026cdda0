//! Notices a program that is started without the variables that put it on the mock.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::LibcCall;
use crate::native::{recorder, settings, system};
use crate::records::Record;

pub fn inheriting(call: LibcCall) -> usize {
    // SAFETY: the variable itself is always there.
    let variables = unsafe { (&raw const libc::environ).read() };
    start(call, call.arguments[0], variables as usize)
}

pub fn with_environment(call: LibcCall) -> usize {
    start(call, call.arguments[0], call.arguments[2])
}

pub fn spawn(call: LibcCall) -> usize {
    start(call, call.arguments[1], call.arguments[5])
}

fn start(call: LibcCall, program: usize, variables: usize) -> usize {
    let variables = variables as *const *const c_char;
    // SAFETY: the list is null or ends with null, and holds C strings, as for libc's own.
    let entry = |index| unsafe {
        let entry = *variables.as_ref().map(|_| &*variables.add(index))?;
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    };
    if program != 0 && settings::are_lost_in((0..).map_while(entry)) {
        // SAFETY: so is the path.
        let program = unsafe { CStr::from_ptr(program as *const c_char) };
        system::keeping_errno(|| note_lost(program));
    }
    call.pass_on()
}

fn note_lost(program: &CStr) {
    let path = PathBuf::from(OsStr::from_bytes(program.to_bytes()));
    // SAFETY: it is a C string.
    let can_run = || unsafe { libc::access(program.as_ptr(), libc::X_OK) == 0 };
    // Python tries each folder of the search path in turn.
    let path = match program.to_bytes().contains(&b'/') {
        true => std::path::absolute(path).ok().filter(|_| can_run()),
        false => Some(path),
    };
    if let Some(path) = path {
        recorder::write(&Record::LostChild(path.to_string_lossy().into()));
    }
}

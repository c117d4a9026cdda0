//! Starting the driver, finding its functions, and naming its errors.

use std::ffi::{CStr, c_char};

use model::{Api, Model, Status};

use crate::SYMBOLS;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, recorder, system, valid};
use crate::records::Record;

pub const PER_THREAD_FORMS: u64 = 2;
/// The version of CUDA that brought them.
const PER_THREAD_SINCE: u32 = 7000;
const NO_SUCH_SYMBOL: u32 = 1;
const VERSION_TOO_OLD: u32 = 2;

/// NVIDIA's compilers ask for a private table too, and carry on without it.
const COMPILERS: [&str; 4] = ["libnvrtc", "libnvJitLink", "libnvvm", "libnvfatbin"];

pub fn init(call: &Call, flags: u32) -> Result {
    call.model(|model, _| model.init(flags))
}

pub fn version(_: &Call, out: Out<i32>) -> Result {
    out.set(Model::DRIVER_VERSION)
}

/// The newest form of a call that `version` knows, or why there is none.
fn look_up(name: &str, version: u32, per_thread: bool) -> std::result::Result<usize, u32> {
    let forms = SYMBOLS.iter().filter(|symbol| {
        symbol.api == Api::Driver && symbol.name.starts_with(name) && symbol.call() == name
    });
    let per_thread = per_thread && forms.clone().any(|it| it.per_thread);
    let mut forms = forms.filter(|it| it.per_thread == per_thread).peekable();
    forms.peek().ok_or(NO_SUCH_SYMBOL)?;
    let known = forms
        .filter(|symbol| symbol.since <= version && (!per_thread || PER_THREAD_SINCE <= version));
    let newest = known.max_by_key(|symbol| symbol.since);
    system::driver_stub(newest.ok_or(VERSION_TOO_OLD)?.name).ok_or(NO_SUCH_SYMBOL)
}

pub fn address(
    _: &Call,
    name: In<u8>,
    out: Out<usize>,
    version: u32,
    flags: u64,
    detail: Out<u32>,
) -> Result {
    valid(flags <= PER_THREAD_FORMS)?;
    model::permit_entry_points_of(version)?;
    let found = look_up(name.text()?, version, flags == PER_THREAD_FORMS);
    detail.offer(found.err().unwrap_or(0));
    out.set(found.unwrap_or(0))
}

pub fn address_v1(_: &Call, name: In<u8>, out: Out<usize>, version: u32, flags: u64) -> Result {
    let found = look_up(name.text()?, version, flags == PER_THREAD_FORMS);
    out.set(found.unwrap_or(0))?;
    found.map(drop).or(Err(Status::NOT_FOUND))
}

/// The private tables are undocumented, so they are not imitated. A CUDA runtime that is linked
/// into its user cannot start without them.
pub fn export_table(call: &Call, out: Out<usize>) -> Result {
    out.offer(0);
    let file = system::file_of(call.caller).unwrap_or_default();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    if !COMPILERS.iter().any(|compiler| name.starts_with(compiler)) {
        recorder::write(&Record::StaticRuntime(file.to_string_lossy().into()));
        crate::native::reporter::lacks(format!("{name} has a static CUDA runtime"));
    }
    Err(call.not_supported())
}

fn set_or_null(out: Out<*const c_char>, text: Option<&CStr>) -> Result {
    out.set(text.map_or(std::ptr::null(), CStr::as_ptr))?;
    valid(text.is_some())
}

pub fn error_name(_: &Call, status: u32, out: Out<*const c_char>) -> Result {
    set_or_null(out, Status(status).c_name())
}

pub fn error_text(call: &Call, status: u32, out: Out<*const c_char>) -> Result {
    let refusal = call.refusal_text(Status(status));
    set_or_null(out, refusal.or(Status(status).c_text()))
}

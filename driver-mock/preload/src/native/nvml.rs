//! As much of NVML as counting and naming devices needs. It sees hidden devices too.

use std::ffi::c_char;

use super::call::{Call, Plain};
use super::pointers::Out;
use super::{Result, process};
use model::{Device, Model, Status, VirtualHost};

const INVALID_ARGUMENT: Status = Status(2);
pub const NOT_SUPPORTED: Status = Status(3);

/// A device's handle is this plus its index.
const FIRST_HANDLE: u64 = 0x4e56_0000;

/// Asks a model of its own, as NVML needs no `cuInit` and must not cause one.
fn ask(question: impl FnOnce(&Model) -> Result) -> Result {
    let mut model = Model::new(process::config(), Box::new(VirtualHost::default()));
    let answer = model.init(0).and_then(|()| question(&model));
    answer.or(Err(INVALID_ARGUMENT))
}

fn device(handle: u64) -> Device {
    Device(i32::try_from(handle.wrapping_sub(FIRST_HANDLE)).unwrap_or(-1))
}

pub fn start_or_stop(_: &Call) -> Result {
    Ok(())
}

pub fn error_text(_: &Call, status: u32) -> Plain<*const c_char> {
    let text = match Status(status) {
        Status::SUCCESS => c"success",
        INVALID_ARGUMENT => c"invalid argument",
        NOT_SUPPORTED => c"not supported",
        _ => c"unknown error",
    };
    Plain(text.as_ptr())
}

pub fn count(_: &Call, out: Out<u32>) -> Result {
    let count = process::config().devices.len();
    out.set(count as u32).or(Err(INVALID_ARGUMENT))
}

pub fn handle(_: &Call, index: i32, out: Out<u64>) -> Result {
    ask(|model| out.set(FIRST_HANDLE + model.device_get(index)?.0 as u64))
}

pub fn name(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|model| out.set_text(&model.device_spec(device(handle))?.name, room))
}

pub fn uuid(_: &Call, handle: u64, out: Out<u8>, room: i32) -> Result {
    ask(|model| {
        let uuid = u128::from_be_bytes(model.device_uuid(device(handle))?);
        let mut text = format!("GPU-{uuid:032x}");
        for at in [12, 17, 22, 27] {
            text.insert(at, '-');
        }
        out.set_text(&text, room)
    })
}

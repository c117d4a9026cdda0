//! The driver's linker.

use model::{Link, LinkInput, Status};

use super::module::read_file;
use crate::native::call::Call;
use crate::native::compilers::image_of;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

const OBJECT: u32 = 3;
const LIBRARY: u32 = 4;
/// More than there are kinds of option.
const MAX_OPTIONS: u32 = 256;

/// Programs print the logs unchecked, so each is made an empty string. No other option is read.
pub fn create(
    call: &Call,
    count: u32,
    options: In<u32>,
    values: In<u64>,
    out: Out<Link>,
) -> Result {
    const LOGS_AND_SIZES: [(u32, u32); 2] = [(3, 4), (5, 6)];
    valid(count <= MAX_OPTIONS)?;
    let value_of = |option| {
        let index = (0..count as usize).find(|it| options.at(*it) == Ok(option))?;
        values.at(index).ok()
    };
    for (log, size) in LOGS_AND_SIZES {
        if let (Some(log), Some(1..)) = (value_of(log), value_of(size).map(|it| it as u32)) {
            // SAFETY: the program gave this as a buffer of at least one byte.
            unsafe { Out::at(log) }.offer(0_u8);
        }
    }
    out.fill(|| call.model(|m, t| m.link_create(t)))
}

fn add(call: &Call, link: Link, kind: u32, bytes: &[u8]) -> Result {
    let input = match kind {
        ..OBJECT => LinkInput::Image(image_of(bytes)),
        OBJECT | LIBRARY => LinkInput::HostFile(bytes),
        _ => return Err(Status::NOT_SUPPORTED),
    };
    call.model(|m, _| m.link_add(link, input))
}

pub fn add_data(call: &Call, link: Link, kind: u32, data: In<u8>, size: usize) -> Result {
    valid(size > 0)?;
    add(call, link, kind, data.bytes(size)?)
}

pub fn add_file(call: &Call, link: Link, kind: u32, path: In<u8>) -> Result {
    add(call, link, kind, &read_file(path)?)
}

pub fn complete(call: &Call, link: Link, image: Out<*const u8>, size: Out<usize>) -> Result {
    call.model(|m, _| {
        let bytes = m.link_complete(link)?;
        size.offer(bytes.len());
        image.set(bytes.as_ptr())
    })
}

pub fn destroy(call: &Call, link: Link) -> Result {
    call.model(|m, _| m.link_destroy(link))
}

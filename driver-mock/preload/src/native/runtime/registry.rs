//! The calls by which a program registers what nvcc compiled into it.

use model::runtime::Lazy;

use crate::native::Result;
use crate::native::call::{Call, Plain};
use crate::native::driver::module::image_in_memory;
use crate::native::pointers::{In, Out};

fn lazy(name: In<u8>) -> Lazy<Result<String>> {
    Box::new(move || name.text().map(String::from))
}

/// The image's address serves as its handle.
pub fn add_image(call: &Call, image: In<u8>) -> Plain<u64> {
    let handle = image.address() as u64;
    call.model(|m, _| m.register_image(handle, Box::new(move || image_in_memory(image))));
    Plain(handle)
}

/// For the end of an image's symbols, and for variables that only the host has.
pub fn add_nothing(_: &Call) -> Plain<()> {
    Plain(())
}

pub fn add_kernel(call: &Call, image: u64, host: u64, _: usize, name: In<u8>) -> Plain<()> {
    call.model(|m, _| m.register_kernel(image, host, lazy(name)));
    Plain(())
}

pub fn add_variable(
    call: &Call,
    image: u64,
    host: u64,
    _: usize,
    name: In<u8>,
    _external: i32,
    size: u64,
) -> Plain<()> {
    call.model(|m, _| m.register_variable(image, host, lazy(name), size));
    Plain(())
}

pub fn add_managed_variable(
    call: &Call,
    image: u64,
    pointer: u64,
    _: usize,
    name: In<u8>,
    _external: i32,
    size: u64,
) -> Plain<()> {
    call.model(|m, _| m.register_managed_variable(image, pointer, lazy(name), size));
    Plain(())
}

/// The host's code calls this before it first uses a managed variable. It says whether that worked.
pub fn load_managed_variables(call: &Call, image: u64) -> Plain<u8> {
    let variables = call.model(|m, t| m.managed_variables(t, image));
    for &(pointer, address) in variables.iter().flatten() {
        // SAFETY: the program registered this pointer for that purpose.
        unsafe { Out::at(pointer) }.offer(address);
    }
    Plain(variables.is_ok().into())
}

pub fn remove_image(call: &Call, image: u64) -> Plain<()> {
    call.model(|m, _| m.unregister_image(image));
    Plain(())
}

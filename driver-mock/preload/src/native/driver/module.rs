//! Modules, libraries and their functions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use model::{Function, Image, Module, NullOutput};
use ptx::fatbin;
use ptx::image::Format;

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};

/// An image comes with no length, so its own bytes must tell.
fn read_image(image: In<u8>) -> Result<Image> {
    const VERSION_1: &[u8] = &[1];
    // Up to the first zero, which comes after a binary's magic number and version.
    let start = image.c_bytes()?;
    let fat = match (Format::of(start), start.get(4..)) {
        (Format::FatBinary, Some(VERSION_1)) => image,
        (Format::Wrapper, Some(VERSION_1)) => image.cast::<In<u8>>().at(1)?,
        _ => return Ok(Image::new(start)),
    };
    let size = fat.bytes(fatbin::HEADER_SIZE).ok().and_then(fatbin::size);
    Ok(Image::new(size.map_or(Ok(start), |size| fat.bytes(size))?))
}

pub fn image_in_memory(image: In<u8>) -> Image {
    read_image(image).unwrap_or_else(Image::from)
}

fn image_in_file(path: In<u8>) -> Image {
    let read = |path| Image::of_file(std::fs::read(OsStr::from_bytes(path)));
    path.c_bytes().map_or_else(Image::from, read)
}

fn load(call: &Call, out: Out<Module>, image: Image) -> Result {
    call.make(out, NullOutput::Module, |m, t| m.module_load(t, image))
}

fn load_library(call: &Call, out: Out<Module>, image: Image) -> Result {
    out.fill(|| call.model(|m, _| m.library_load(image)))
}

/// Nothing is compiled, so the compiler's options are not read.
pub fn from_memory(call: &Call, out: Out<Module>, image: In<u8>) -> Result {
    load(call, out, image_in_memory(image))
}

pub fn from_file(call: &Call, out: Out<Module>, path: In<u8>) -> Result {
    load(call, out, image_in_file(path))
}

pub fn library_from_memory(call: &Call, out: Out<Module>, image: In<u8>) -> Result {
    load_library(call, out, image_in_memory(image))
}

pub fn library_from_file(call: &Call, out: Out<Module>, path: In<u8>) -> Result {
    load_library(call, out, image_in_file(path))
}

pub fn of_library(call: &Call, out: Out<Module>, library: Module) -> Result {
    out.fill(|| call.model(|m, t| m.library_module(t, library)))
}

pub fn unload(call: &Call, module: Module) -> Result {
    call.wait(|m, _| m.module_drain(module))?;
    call.model(|m, _| m.module_unload(module))
}

pub fn unload_library(call: &Call, library: Module) -> Result {
    call.wait(|m, _| m.library_drain(library))?;
    call.model(|m, _| m.module_unload(library))
}

pub fn kernel(call: &Call, out: Out<Function>, library: Module, name: In<u8>) -> Result {
    out.fill(|| call.model(|m, _| m.library_kernel(library, name.text())))
}

pub fn function(call: &Call, out: Out<Function>, module: Module, name: In<u8>) -> Result {
    out.set(call.model(|m, _| m.module_function(module, name.text()?))?)
}

pub fn variable(
    call: &Call,
    address: Out<u64>,
    size: Out<u64>,
    module: Module,
    name: In<u8>,
) -> Result {
    let found = call.model(|m, t| m.module_variable(t, module, name.text()?, None))?;
    address.offer(found.0);
    size.offer(found.1);
    Ok(())
}

pub fn function_of_kernel(call: &Call, out: Out<Function>, kernel: Function) -> Result {
    out.fill(|| {
        call.model(|m, t| {
            call.function(m, kernel)
                .and_then(|it| m.kernel_function(t, it))
        })
    })
}

pub fn of_function(call: &Call, out: Out<Module>, function: Function) -> Result {
    out.fill(|| call.model(|m, _| Ok(m.kernel(function)?.module)))
}

pub fn attribute(call: &Call, out: Out<i32>, attribute: u32, function: Function) -> Result {
    out.fill(|| call.model(|m, _| m.function_attribute(function, attribute)))
}

pub fn set_attribute(call: &Call, function: Function, attribute: u32, value: i32) -> Result {
    call.model(|m, _| {
        let function = call.function(m, function)?;
        m.function_set_attribute(function, attribute, value)
    })
}

pub fn set_kernel_attribute(call: &Call, attribute: u32, value: i32, kernel: Function) -> Result {
    set_attribute(call, kernel, attribute, value)
}

pub fn set_cache_preference(call: &Call, function: Function, preference: u32) -> Result {
    call.model(|m, _| {
        let function = call.function(m, function)?;
        m.function_set_cache_preference(function, preference)
    })
}

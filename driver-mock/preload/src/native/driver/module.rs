//! Modules, libraries and their functions.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use model::{Allocation, Device, Function, Image, Module, NullOutput, Status};
use ptx::image::{self, Format, Linker};
use ptx::{cubin, fatbin};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::compilers::image_of;
use crate::native::pointers::{In, Out};

/// An image comes with no length, so its own bytes must tell.
fn read_image(image: In<u8>) -> Result<Image> {
    const VERSION_1: &[u8] = &[1];
    const LINKED: &[u8] = &[2];
    // Up to the first zero, which comes after a binary's magic number and version.
    let (start, words) = (image.c_bytes()?, image.cast::<In<u8>>());
    Ok(match (Format::of(start), start.get(4..)) {
        (Format::FatBinary, Some(VERSION_1)) => Image::new(fat_binary(&image).unwrap_or(start)),
        (Format::Wrapper, Some(VERSION_1)) => {
            Image::new(fat_binary(&words.at(1)?).unwrap_or(start))
        }
        // With `-rdc`, the linked code has no PTX. The third word lists what it was linked from.
        (Format::Wrapper, Some(LINKED)) => {
            let (mut linker, parts) = (Linker::default(), words.at(2)?.cast::<In<u8>>());
            for part in (0..).map_while(|index| parts.at(index).ok().filter(|it| !it.is_null())) {
                let text = fat_binary(&part).and_then(|it| image::text(it).ok()?);
                linker.add_text(text.as_deref());
            }
            // It may also have been linked with a library.
            linker.add_text(None);
            Image::of_compiled(linker.text())
        }
        (Format::Cubin, _) if cubin::has_header(start) => {
            let size = cubin::size(image.bytes(cubin::HEADER_SIZE)?);
            image_of(image.bytes(size.ok_or(Status::INVALID_IMAGE)?)?)
        }
        _ => Image::new(start),
    })
}

fn fat_binary(start: &In<u8>) -> Option<&[u8]> {
    let size = fatbin::size(start.bytes(fatbin::HEADER_SIZE).ok()?)?;
    start.bytes(size).ok()
}

pub fn image_in_memory(image: In<u8>) -> Image {
    read_image(image).unwrap_or_else(Image::from)
}

pub fn read_file(path: In<u8>) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.c_bytes()?)).or(Err(Status::FILE_NOT_FOUND))
}

fn image_in_file(path: In<u8>) -> Image {
    read_file(path).map_or_else(Image::from, |bytes| image_of(&bytes))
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
    offer(
        call.model(|m, t| m.module_variable(t, module, name.text()?))?,
        address,
        size,
    )
}

pub fn managed_variable(
    call: &Call,
    address: Out<u64>,
    size: Out<u64>,
    library: Module,
    name: In<u8>,
) -> Result {
    offer(
        call.model(|m, t| m.managed_variable(t, library, name.text()?))?,
        address,
        size,
    )
}

fn offer(variable: Allocation, address: Out<u64>, size: Out<u64>) -> Result {
    address.offer(variable.base);
    size.offer(variable.size);
    Ok(())
}

pub fn name(call: &Call, out: Out<*const c_char>, function: Function) -> Result {
    out.fill(|| {
        call.model(|m, t| {
            let function = call.function(m, t, function)?;
            Ok(m.function_name(function)?.as_ptr())
        })
    })
}

pub fn parameter(
    call: &Call,
    function: Function,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Result {
    let found = call.model(|m, t| {
        let function = call.function(m, t, function)?;
        m.function_parameter(function, index)
    })?;
    size.offer(found.1);
    offset.set(found.0)
}

pub fn function_of_kernel(call: &Call, out: Out<Function>, kernel: Function) -> Result {
    out.fill(|| call.model(|m, t| m.kernel_function(t, kernel)))
}

pub fn of_function(call: &Call, out: Out<Module>, function: Function) -> Result {
    out.fill(|| call.model(|m, _| Ok(m.kernel(function)?.module)))
}

pub fn attribute(call: &Call, out: Out<i32>, attribute: u32, function: Function) -> Result {
    let device = call.model(|m, t| m.function_device(t, function));
    kernel_attribute(call, out, attribute, function, device)
}

pub fn kernel_attribute(
    call: &Call,
    out: Out<i32>,
    attribute: u32,
    kernel: Function,
    device: Device,
) -> Result {
    out.fill(|| call.model(|m, _| m.function_attribute(kernel, device, attribute)))
}

pub fn set_attribute(call: &Call, function: Function, attribute: u32, value: i32) -> Result {
    call.model(|m, t| {
        m.function_set_attribute(function, m.function_device(t, function), attribute, value)
    })
}

pub fn set_kernel_attribute(
    call: &Call,
    attribute: u32,
    value: i32,
    kernel: Function,
    device: Device,
) -> Result {
    call.model(|m, _| m.function_set_attribute(kernel, device, attribute, value))
}

pub fn set_cache_preference(call: &Call, function: Function, preference: u32) -> Result {
    call.model(|m, _| m.function_set_cache_preference(function, preference))
}

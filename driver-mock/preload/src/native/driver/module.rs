//! Modules, libraries and their functions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::runtime::registry::resolve;
use crate::native::{Result, valid};
use model::{Function, Module, Status};
use ptx::fatbin;

/// How a cubin, a fat binary and the compiler's wrapper round one begin.
const BINARY_MAGIC: [[u8; 4]; 3] = [
    *b"\x7fELF",
    0xba55_ed50_u32.to_le_bytes(),
    0x4662_43b1_u32.to_le_bytes(),
];

/// The text of an image if it is PTX or holds some that can be read, or else none.
fn ptx(image: &[u8]) -> Result<Option<String>> {
    if BINARY_MAGIC.iter().any(|magic| image.starts_with(magic)) {
        return Ok(fatbin::text(image));
    }
    let text = String::from_utf8_lossy(image);
    match text.contains(".version") {
        true => Ok(Some(text.into_owned())),
        false => Err(Status::INVALID_IMAGE),
    }
}

/// No magic number holds a zero byte, so reading up to the first one tells what an image is.
pub fn ptx_in_memory(image: In<u8>) -> Result<Option<String>> {
    const VERSION_1: &[u8] = &[1];
    let start = image.c_bytes()?;
    let fat = match start.split_first_chunk() {
        Some((magic, VERSION_1)) if *magic == BINARY_MAGIC[1] => image,
        // The wrapper's second word points to the fat binary.
        Some((magic, VERSION_1)) if *magic == BINARY_MAGIC[2] => image.cast::<In<u8>>().at(1)?,
        _ => return ptx(start),
    };
    let size = fat.bytes(fatbin::HEADER_SIZE).ok().and_then(fatbin::size);
    Ok(size.and_then(|size| fatbin::text(fat.bytes(size).ok()?)))
}

fn ptx_in_file(path: In<u8>) -> Result<Option<String>> {
    let image = std::fs::read(OsStr::from_bytes(path.c_bytes()?));
    ptx(&image.or(Err(Status::FILE_NOT_FOUND))?)
}

fn load(call: &Call, out: Out<Module>, ptx: Result<Option<String>>) -> Result {
    call.model(|m, t| {
        m.context_in_use(t)?;
        out.fill(|| m.module_load(t, ptx?.as_deref()))
    })
}

fn load_library(call: &Call, out: Out<Module>, ptx: Result<Option<String>>) -> Result {
    out.fill(|| call.model(|m, _| m.library_load(ptx?.as_deref())))
}

/// Nothing is compiled, so the compiler's options are not read.
pub fn from_memory(call: &Call, out: Out<Module>, image: In<u8>) -> Result {
    load(call, out, ptx_in_memory(image))
}

pub fn from_file(call: &Call, out: Out<Module>, path: In<u8>) -> Result {
    load(call, out, ptx_in_file(path))
}

pub fn library_from_memory(call: &Call, out: Out<Module>, image: In<u8>) -> Result {
    load_library(call, out, ptx_in_memory(image))
}

pub fn library_from_file(call: &Call, out: Out<Module>, path: In<u8>) -> Result {
    load_library(call, out, ptx_in_file(path))
}

pub fn of_library(call: &Call, out: Out<Module>, library: Module) -> Result {
    out.fill(|| call.model(|m, t| m.library_module(t, library)))
}

pub fn unload(call: &Call, module: Module) -> Result {
    call.wait(|m, _| m.module_drain(module))?;
    call.model(|m, _| m.module_unload(module))
}

/// Measured: some calls refuse a null handle even before `cuInit`.
fn named(handle: u64) -> Result {
    (handle != 0).then_some(()).ok_or(Status::INVALID_HANDLE)
}

pub fn unload_library(call: &Call, library: Module) -> Result {
    named(library.0)?;
    unload(call, library)
}

pub fn kernel(call: &Call, out: Out<Function>, library: Module, name: In<u8>) -> Result {
    valid(!out.is_null())?;
    named(library.0)?;
    function(call, out, library, name)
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
    valid(!out.is_null())?;
    named(kernel.0)?;
    call.model(|m, t| {
        let kernel = resolve(call, m, kernel)?;
        out.fill(|| m.kernel_function(t, kernel))
    })
}

pub fn of_function(call: &Call, out: Out<Module>, function: Function) -> Result {
    out.fill(|| call.model(|m, _| Ok(m.kernel(function)?.module)))
}

pub fn attribute(call: &Call, out: Out<i32>, attribute: u32, function: Function) -> Result {
    out.fill(|| {
        named(function.0)
            .and_then(|()| call.model(|m, _| m.function_attribute(function, attribute)))
    })
}

pub fn set_attribute(call: &Call, function: Function, attribute: u32, value: i32) -> Result {
    call.model(|m, _| {
        let function = resolve(call, m, function)?;
        m.function_set_attribute(function, attribute, value)
    })
}

pub fn set_kernel_attribute(call: &Call, attribute: u32, value: i32, kernel: Function) -> Result {
    set_attribute(call, kernel, attribute, value)
}

/// A hint that nothing reads back, so it is only checked.
pub fn set_cache_preference(call: &Call, function: Function, preference: u32) -> Result {
    call.model(|m, _| resolve(call, m, function).and_then(|it| m.kernel(it).map(drop)))?;
    valid(preference <= 3)
}

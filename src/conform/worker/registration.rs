//! Registers kernels and a variable with the runtime, as the code that nvcc adds to a program does.

use std::ffi::CStr;

use super::library::Cuda;
use crate::conform::calls::{BUFFER, KERNELS, KERNELS_PTX, Object, TRAP, VARIABLE};

pub(super) const CALLS: [&str; 4] = [
    "__cudaRegisterFatBinary",
    "__cudaRegisterFunction",
    "__cudaRegisterVar",
    "__cudaRegisterFatBinaryEnd",
];

/// The runtime knows each symbol by an address of the host's, which it never follows.
static STAND_INS: [[u8; BUFFER as usize]; KERNELS.len() + 2] = [[0; _]; _];

/// The name, the kind and the host's address of each.
pub(super) fn symbols() -> impl Iterator<Item = (&'static CStr, Object, u64)> {
    let kernels = KERNELS.iter().chain([&TRAP]);
    let all = kernels.map(|name| (*name, Object::RegisteredKernel));
    let all = all.chain([(VARIABLE, Object::Variable)]).zip(&STAND_INS);
    all.map(|((name, object), stand_in)| (name, object, stand_in.as_ptr() as u64))
}

/// The PTX as `fatbinary --compress=false` packs it, for PTX 7.0 and `sm_75`.
fn fat_binary() -> Vec<u64> {
    let text = KERNELS_PTX.chunks(8).map(|bytes| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(word)
    });
    let size = 8 * text.len() as u64;
    let header = [0x0010_0001_ba55_ed50, 80 + size];
    let entry = [
        80 << 32 | 0x0101_0001,
        size,
        64 << 32,
        75 << 32 | 7 << 16,
        0,
        0x11,
        0,
        0,
        72,
        0,
    ];
    header.into_iter().chain(entry).chain(text).collect()
}

pub(super) fn register(cuda: &Cuda) {
    const WRAPPER_VERSION_1: u64 = 1 << 32 | 0x4662_43b1;
    const NO_THREAD_LIMIT: u64 = u64::MAX;
    let [add_image, add_kernel, add_variable, end] = CALLS;
    let wrapper = vec![WRAPPER_VERSION_1, fat_binary().leak().as_ptr() as u64, 0].leak();
    // SAFETY: the image, the names and the stand-ins are there for good.
    unsafe {
        let image = cuda.call_for_pointer(add_image, &[wrapper.as_ptr() as u64]);
        for (name, object, host) in symbols() {
            let name = name.as_ptr() as u64;
            match object {
                Object::Variable => cuda.call(add_variable, &[image, host, name, name, 0, BUFFER]),
                _ => cuda.call(add_kernel, &[image, host, name, name, NO_THREAD_LIMIT]),
            };
        }
        cuda.call(end, &[image]);
    }
}

//! `cudaDeviceProp`, which is device attributes laid end to end. Its layout differs by release.

use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::{Result, valid};
use model::Device;

use Fields::{Int, Only12, Only13, Size};

/// A run of fields, each named by its `CUdevice_attribute`.
enum Fields {
    Int(&'static [u32]),
    Size(&'static [u32]),
    Only12(&'static [u32]),
    Only13(&'static [u32]),
}

const NAME_BYTES: usize = 256;
/// Where the total memory stands, after the name, the UUID and an id that only Windows has.
const MEMORY_OFFSET: usize = 288;

/// All that follows the total memory.
#[rustfmt::skip]
const LAYOUT: &[Fields] = &[
    Size(&[8]), Int(&[12, 10]), Size(&[11]), Int(&[1, 2, 3, 4, 5, 6, 7]), Only12(&[13]),
    Size(&[9]), Int(&[75, 76]), Size(&[14, 51]), Only12(&[15]), Int(&[16]), Only12(&[17]),
    Int(&[18, 19]), Only12(&[20]),
    // Textures, then surfaces.
    Int(&[21, 77]), Only12(&[69]),
    Int(&[22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54]),
    Int(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]), Size(&[30]),
    Int(&[31, 32, 33, 34, 50, 35, 40, 41]), Only12(&[36]), Int(&[37, 38, 108, 39, 78, 79, 80]),
    Size(&[81]), Int(&[82, 83, 84, 85, 86]), Only12(&[87]), Int(&[88, 89, 90, 91, 95]), Only12(&[96]),
    Size(&[97]), Int(&[100, 101, 106, 109]), Size(&[111]),
    Int(&[99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129]),
    Only13(&[130, 131, 133, 134, 139, 140, 143]),
];

fn fill(call: &Call, out: Out<u8>, device: Device, release: u32, size: usize) -> Result {
    valid(!out.is_null())?;
    call.model(|m, _| {
        let spec = m.device_spec(device)?;
        let mut bytes: Vec<u8> = spec.name.bytes().take(NAME_BYTES - 1).collect();
        bytes.resize(NAME_BYTES, 0);
        bytes.extend(m.device_uuid(device)?);
        bytes.resize(MEMORY_OFFSET, 0);
        bytes.extend(spec.memory.to_le_bytes());
        for fields in LAYOUT {
            let (attributes, width) = match (fields, release) {
                (Int(run), _) | (Only12(run), 12) | (Only13(run), 13) => (*run, 4),
                (Size(run), _) => (*run, 8),
                _ => continue,
            };
            bytes.resize(bytes.len().next_multiple_of(width), 0);
            for attribute in attributes {
                let value = i64::from(m.device_attribute(device, *attribute)?);
                bytes.extend(&value.to_le_bytes()[..width]);
            }
        }
        bytes.resize(size, 0);
        out.set_all(&bytes)
    })
}

pub fn release_12(call: &Call, out: Out<u8>, device: Device) -> Result {
    fill(call, out, device, 12, 1032)
}

/// The symbol without a suffix kept the struct of CUDA 11, which ends earlier.
pub fn release_11(call: &Call, out: Out<u8>, device: Device) -> Result {
    fill(call, out, device, 12, 728)
}

pub fn release_13(call: &Call, out: Out<u8>, device: Device) -> Result {
    fill(call, out, device, 13, 1008)
}

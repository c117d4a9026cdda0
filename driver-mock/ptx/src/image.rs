//! The forms in which a program hands code to the driver.

use crate::fatbin;
use crate::parse::words;

/// What an image is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Machine code for one architecture.
    Cubin,
    /// Code for several.
    FatBinary,
    /// What nvcc puts in a program. Its second word points to a fat binary.
    Wrapper,
    /// Anything else.
    Text,
}

impl Format {
    /// Tells by the first four bytes, none of which is zero in a binary format.
    pub fn of(image: &[u8]) -> Self {
        match image.first_chunk().map(|magic| u32::from_le_bytes(*magic)) {
            Some(0x464c_457f) => Self::Cubin,
            Some(0xba55_ed50) => Self::FatBinary,
            Some(0x4662_43b1) => Self::Wrapper,
            _ => Self::Text,
        }
    }
}

/// The bytes are neither PTX nor a binary format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotAnImage;

/// The PTX of an image, or none if it is a binary that holds none that can be read.
pub fn text(image: &[u8]) -> Result<Option<String>, NotAnImage> {
    let is_ptx = |text: &String| words(text).any(|it| it == ".version");
    match Format::of(image) {
        Format::Text => {
            let text = String::from_utf8_lossy(image).into_owned();
            is_ptx(&text).then_some(Some(text)).ok_or(NotAnImage)
        }
        _ => Ok(fatbin::text(image).filter(is_ptx)),
    }
}

//! The forms in which a program hands code to the driver.

use crate::parse::words;
use crate::{cubin, fatbin};

/// Ends a text that may lack some of its image's functions, which are there only as machine code.
pub const PARTIAL: &str = "\n// ctxcheck: there may be more, as machine code\n";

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

/// The architecture of a text's first unit, such as `sm_90a`.
pub fn target(text: &str) -> Option<&str> {
    words(text).skip_while(|it| *it != ".target").nth(1)
}

/// The PTX of an image, or none if it is a binary that holds none that can be read.
pub fn text(image: &[u8]) -> Result<Option<String>, NotAnImage> {
    let is_ptx = |text: &String| words(text).any(|it| it == ".version");
    match Format::of(image) {
        Format::Text => {
            let text = String::from_utf8_lossy(image).trim_end_matches('\0').into();
            is_ptx(&text).then_some(Some(text)).ok_or(NotAnImage)
        }
        Format::Cubin => Ok(cubin::text(image).filter(is_ptx).map(|it| it + PARTIAL)),
        _ => Ok(fatbin::text(image).filter(is_ptx)),
    }
}

/// Joins what a linker is given into one text. It resolves nothing: a module does that by name.
#[derive(Default)]
pub struct Linker {
    text: String,
    is_partial: bool,
}

impl Linker {
    /// Adds the [`text`] of an image.
    pub fn add_text(&mut self, text: Option<&str>) {
        self.is_partial |= text.is_none_or(|text| text.ends_with(PARTIAL));
        self.text.extend(text.into_iter().chain(["\n"]));
    }

    /// Adds the device code of a host's object file or archive.
    pub fn add_host_file(&mut self, file: &[u8]) {
        fatbin::all_in(file).for_each(|image| self.add_text(fatbin::text(image).as_deref()));
    }

    /// The whole. It is an image itself, even if no input had any PTX.
    pub fn text(&self) -> String {
        let text = match self.text.trim() {
            "" => ".version 8.0\n.target sm_90\n.address_size 64",
            text => text,
        };
        [text, if self.is_partial { PARTIAL } else { "\n" }].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cubin::tests::cubin;

    fn fat_binary(entries: &[(u64, u64, &[u8])]) -> Vec<u8> {
        let mut body = Vec::new();
        for &(kind, architecture, bytes) in entries {
            let (sizes, version) = (kind | 64 << 32, architecture << 32);
            let header = [sizes, bytes.len() as u64, 0, version, 0, 0, 0, 0];
            body.extend([header.map(u64::to_le_bytes).as_flattened(), bytes].concat());
        }
        let header = [0x0010_0001_ba55_ed50, body.len() as u64];
        [header.map(u64::to_le_bytes).as_flattened(), &body].concat()
    }

    fn ptx(target: &str) -> String {
        format!(".version 8.0\n.target {target}, debug\n")
    }

    #[test]
    fn a_fat_binary_gives_what_is_nearest_to_an_h100s_code() {
        let [old, plain, specific, new] = ["sm_75", "sm_90", "sm_90a", "sm_120"].map(ptx);
        let (carrying, bare) = (cubin(&[(".nv_debug_ptx_txt", &plain)]), cubin(&[]));
        let chosen = |entries: &[(u64, u64, &[u8])]| {
            let text = text(&fat_binary(entries)).unwrap().unwrap_or_default();
            Vec::from_iter(words(&text).filter(|it| it.starts_with("sm_"))).join(" ")
        };
        let (old, new) = ((1, 75, old.as_bytes()), (1, 120, new.as_bytes()));
        let both = [(1, 90, plain.as_bytes()), (1, 90, specific.as_bytes())];
        assert_eq!(chosen(&both), "sm_90a");
        assert_eq!(chosen(&[new, old, (2, 90, &bare)]), "sm_75");
        assert_eq!(chosen(&[new, (2, 90, &carrying)]), "sm_90");
        assert_eq!(chosen(&[new, (2, 90, &bare)]), "sm_120");
        assert_eq!(chosen(&[(2, 90, &bare)]), "");
    }

    #[test]
    fn a_link_is_partial_once_an_input_has_no_ptx() {
        let mut linker = Linker::default();
        let member = fat_binary(&[(1, 75, ptx("sm_75").as_bytes())]);
        linker.add_host_file(&[b"!<arch>", &member[..], b"more", &member[..]].concat());
        assert_eq!(linker.text().matches(".version").count(), 2);
        assert!(!linker.text().ends_with(PARTIAL));
        linker.add_text(None);
        assert!(linker.text().ends_with(PARTIAL));
    }
}

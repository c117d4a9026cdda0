//! Finds the PTX that a cubin carries if it was built with line information. Machine code is never read.

use crate::fatbin::field;

/// Of a little-endian, 64-bit ELF file.
const START: &[u8] = b"\x7fELF\x02\x01\x01";
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";

/// How many bytes tell a cubin's size.
pub const HEADER_SIZE: usize = 64;

/// Whether a whole header follows these first bytes.
pub fn has_header(start: &[u8]) -> bool {
    start.starts_with(START)
}

/// The offset, entry size and entry count of the program headers, and of the section headers.
fn tables(header: &[u8]) -> Option<[[usize; 3]; 2]> {
    let get = |offset, size| usize::try_from(field(header, offset, size)?).ok();
    let table = |offset, shape| Some([get(offset, 8)?, get(shape, 2)?, get(shape + 2, 2)?]);
    has_header(header).then_some([table(32, 54)?, table(40, 58)?])
}

/// The size of the cubin that starts with `header`. NVIDIA's tools put the tables last.
pub fn size(header: &[u8]) -> Option<usize> {
    let ends = tables(header)?.map(|[offset, size, count]| offset.checked_add(size * count));
    Some(ends[0]?.max(ends[1]?).max(HEADER_SIZE))
}

/// The text of each unit that it was made of. ptxas leaves out the `.loc` lines.
pub(crate) fn text(image: &[u8]) -> Option<String> {
    let [_, [offset, size, count]] = tables(image)?;
    let table = image.get(offset..)?.get(..size * count)?;
    let sections: Vec<_> = table.chunks(size.max(1)).collect();
    let contents = |section: &[u8]| {
        let rest = image.get(usize::try_from(field(section, 24, 8)?).ok()?..)?;
        rest.get(..usize::try_from(field(section, 32, 8)?).ok()?)
    };
    let names = contents(sections.get(field(image, 62, 2)? as usize)?)?;
    let mut bytes = Vec::new();
    for section in sections {
        let name = names.get(field(section, 0, 4)? as usize..)?;
        if name.starts_with(PTX_SECTION) {
            let lines = contents(section)?.iter().chain(b"\n");
            bytes.extend(lines.map(|&byte| if byte == 0 { b'\n' } else { byte }));
        }
        // Sections of a damaged file can overlap.
        if bytes.len() > image.len() {
            return None;
        }
    }
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// An ELF file with these sections.
    pub fn cubin(sections: &[(&str, &str)]) -> Vec<u8> {
        let names: String = sections.iter().map(|it| format!("{}\0", it.0)).collect();
        let mut file = [START, &[0; HEADER_SIZE - START.len()]].concat();
        let (mut table, mut name) = (Vec::new(), 0);
        for (own_name, contents) in sections.iter().chain([&("", names.as_str())]) {
            let words = [name, 0, 0, file.len(), contents.len(), 0, 0, 0];
            table.extend(words.map(|it| (it as u64).to_le_bytes()).as_flattened());
            file.extend(contents.bytes());
            name += own_name.len() + 1;
        }
        let (offset, last) = (file.len() as u64, sections.len() as u8);
        file[40..48].copy_from_slice(&offset.to_le_bytes());
        file[58..64].copy_from_slice(&[64, 0, last + 1, 0, last, 0]);
        [file, table].concat()
    }

    #[test]
    fn each_section_of_ptx_is_read_and_no_other() {
        let file = cubin(&[
            (".nv_debug_ptx_txt", "a\0b"),
            (".text.k", "machine code"),
            (".nv_debug_ptx_txt.7", "c"),
        ]);
        assert_eq!(size(&file[..HEADER_SIZE]), Some(file.len()));
        assert_eq!(text(&file).unwrap(), "a\nb\nc\n");
        assert_eq!(text(&cubin(&[(".text.k", "machine code")])), None);
    }

    #[test]
    fn damage_causes_no_panic() {
        let file = cubin(&[(".nv_debug_ptx_txt", "a")]);
        for index in 0..file.len() {
            assert_eq!(text(&file[..index]), None);
            let mut damaged = file.clone();
            damaged[index] = 0xff;
            _ = (size(&damaged), text(&damaged));
        }
    }
}

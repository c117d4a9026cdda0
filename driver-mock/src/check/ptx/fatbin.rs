//! Finds the PTX in a fat binary. The layout was read off nvcc's output.

const START: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const PTX: u64 = 1;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const H100: u64 = 90;
/// Larger text is left alone, as if there were none.
const MAX_TEXT: usize = 64 << 20;

/// How many bytes tell a fat binary's size.
pub const HEADER_SIZE: usize = 16;

/// The little-endian number in `size` bytes at `offset`.
fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..offset + size)?.iter().rev();
    Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of the whole fat binary that starts with `header`, if it is one.
pub fn size(header: &[u8]) -> Option<usize> {
    let body = field(header, 8, 8).filter(|_| header.starts_with(&START))?;
    HEADER_SIZE.checked_add(body.try_into().ok()?)
}

/// One piece of PTX, as it is stored.
struct Entry<'a> {
    architecture: u64,
    is_packed: bool,
    bytes: &'a [u8],
}

/// The PTX in `image` that is stored plain or with LZ4. Zstandard is not read.
fn entries(image: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (mut rest, mut entries) = (image.get(HEADER_SIZE..size(image)?)?, Vec::new());
    while let Some(header_size) = field(rest, 4, 4).filter(|size| *size > 0) {
        let header = rest.split_off(..header_size as usize)?;
        let payload = rest.split_off(..usize::try_from(field(header, 8, 8)?).ok()?)?;
        let flags = field(header, 40, 8)?;
        if field(header, 0, 2)? == PTX && flags & ZSTD == 0 {
            let is_packed = flags & LZ4 != 0;
            entries.push(Entry {
                architecture: field(header, 28, 4)?,
                is_packed,
                bytes: match is_packed {
                    true => payload.get(..field(header, 16, 4)? as usize)?,
                    false => payload,
                },
            });
        }
    }
    Some(entries)
}

/// The readable PTX in `image` for the newest architecture that an H100 runs, or failing that for
/// the nearest. A kernel's body is often empty on architectures that are too old for it.
pub fn text(image: &[u8]) -> Option<String> {
    let entries = entries(image)?;
    let architectures = entries.iter().map(|entry| entry.architecture);
    let best = architectures.min_by_key(|it| (*it > H100, it.abs_diff(H100)))?;
    let (mut texts, mut room) = (Vec::new(), MAX_TEXT);
    for entry in entries.iter().filter(|entry| entry.architecture == best) {
        let bytes = match entry.is_packed {
            true => expand(entry.bytes, room)?,
            false => entry.bytes.to_vec(),
        };
        room = room.checked_sub(bytes.len())?;
        texts.push(
            String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .to_owned(),
        );
    }
    Some(texts.join("\n")).filter(|text| text.contains(".version"))
}

/// Expands one LZ4 block: runs of literal bytes, each followed by a repeat of earlier output.
fn expand(mut block: &[u8], room: usize) -> Option<Vec<u8>> {
    fn length(block: &mut &[u8], nibble: u8) -> Option<usize> {
        let (mut length, mut goes_on) = (usize::from(nibble), nibble == 15);
        while goes_on {
            let more = *block.split_off_first()?;
            (length, goes_on) = (length + usize::from(more), more == u8::MAX);
        }
        Some(length)
    }
    let mut out = Vec::new();
    loop {
        let token = *block.split_off_first()?;
        let literals = length(&mut block, token >> 4)?;
        out.extend_from_slice(block.split_off(..literals)?);
        if block.is_empty() {
            return Some(out);
        }
        let distance = field(block.split_off(..2)?, 0, 2)? as usize;
        let start = out.len().checked_sub(distance).filter(|_| distance > 0)?;
        let count = 4 + length(&mut block, token & 15)?;
        if out.len() + count > room {
            return None;
        }
        // The repeat may run on into its own output.
        (start..start + count).for_each(|from| out.push(out[from]));
    }
}

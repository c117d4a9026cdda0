//! Finds the PTX in a fat binary. The layout was read off nvcc's output.

use std::borrow::Cow;

use ruzstd::decoding::FrameDecoder;

use crate::{cubin, image};

const START: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const PTX: u64 = 1;
const CUBIN: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const H100: u64 = 90;
/// Larger text is left alone, as if there were none.
const MAX_TEXT: usize = 64 << 20;

/// How many bytes tell a fat binary's size.
pub const HEADER_SIZE: usize = 16;

/// The little-endian number in `size` bytes at `offset`.
pub(crate) fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..offset + size)?.iter().rev();
    Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of the whole fat binary that starts with `header`, if it is one.
pub fn size(header: &[u8]) -> Option<usize> {
    let body = field(header, 8, 8).filter(|_| header.starts_with(&START))?;
    HEADER_SIZE.checked_add(body.try_into().ok()?)
}

#[derive(Clone, Copy)]
enum Compression {
    Lz4,
    Zstandard,
}

/// One piece of PTX or one cubin, as it is stored.
struct Entry<'a> {
    kind: u64,
    architecture: u64,
    /// With the size of the text.
    compressed: Option<(Compression, usize)>,
    bytes: &'a [u8],
}

fn entries(image: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (mut rest, mut entries) = (image.get(HEADER_SIZE..size(image)?)?, Vec::new());
    while let Some(header_size) = field(rest, 4, 4).filter(|size| *size > 0) {
        let header = rest.split_off(..header_size as usize)?;
        let payload = rest.split_off(..usize::try_from(field(header, 8, 8)?).ok()?)?;
        let kind = field(header, 0, 2)?;
        if kind != PTX && kind != CUBIN {
            continue;
        }
        let compression = match field(header, 40, 8)? {
            flags if flags & ZSTD != 0 => Some(Compression::Zstandard),
            flags if flags & LZ4 != 0 => Some(Compression::Lz4),
            _ => None,
        };
        let (compressed, bytes) = match compression {
            Some(compression) => (
                Some((compression, field(header, 56, 8)?.try_into().ok()?)),
                payload.get(..field(header, 16, 4)? as usize)?,
            ),
            None => (None, payload),
        };
        entries.push(Entry {
            kind,
            architecture: field(header, 28, 4)?,
            compressed,
            bytes,
        });
    }
    Some(entries)
}

/// The PTX in `image` for the newest architecture that an H100 runs. Failing that, what its cubin
/// for an H100 carries, or the nearest newer PTX. A kernel's body is often empty on architectures
/// that are too old for it.
pub fn text(image: &[u8]) -> Option<String> {
    let entries = entries(image)?;
    let ptx = entries.iter().filter(|entry| entry.kind == PTX);
    let best =
        (ptx.map(|entry| entry.architecture)).min_by_key(|it| (*it > H100, it.abs_diff(H100)));
    let carried = best.is_none_or(|it| it > H100);
    let carried = carried.then(|| text_of(&entries, CUBIN, H100)).flatten();
    carried.or_else(|| text_of(&entries, PTX, best?))
}

fn text_of(entries: &[Entry<'_>], kind: u64, architecture: u64) -> Option<String> {
    let (mut texts, mut room) = (Vec::new(), MAX_TEXT);
    let is_wanted = |entry: &&Entry<'_>| (entry.kind, entry.architecture) == (kind, architecture);
    for entry in entries.iter().filter(is_wanted) {
        let bytes = entry.expand(room)?;
        room -= bytes.len();
        texts.push(match kind {
            CUBIN => cubin::text(&bytes)? + image::PARTIAL,
            _ => String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .into(),
        });
    }
    // `compute_90` and `compute_90a` have one number, and hold the same kernels.
    let is_specific = |text: &String| image::target(text).is_some_and(|it| it.ends_with('a'));
    if texts.iter().any(is_specific) {
        texts.retain(is_specific);
    }
    (!texts.is_empty()).then(|| texts.join("\n"))
}

/// The fat binaries in a host's object file or archive.
pub(crate) fn all_in(mut file: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let start = file.windows(START.len()).position(|it| it == START)?;
        file = &file[start..];
        file.split_off(..size(file)?)
    })
}

impl Entry<'_> {
    /// The text's bytes, if they are sound and no more than `room`.
    fn expand(&self, room: usize) -> Option<Cow<'_, [u8]>> {
        let Some((compression, size)) = self.compressed else {
            return (self.bytes.len() <= room).then_some(self.bytes.into());
        };
        let mut text = (size <= room).then(|| vec![0; size])?;
        let written = match compression {
            Compression::Lz4 => lz4_flex::decompress_into(self.bytes, &mut text).ok()?,
            Compression::Zstandard => FrameDecoder::new().decode_all(self.bytes, &mut text).ok()?,
        };
        text.truncate(written);
        Some(text.into())
    }
}

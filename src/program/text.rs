//! Reading text that people type, paste and save. Every typed format goes through here.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::limits;

/// Reads UTF-8, or UTF-16 with a byte-order mark as Windows tools write it. Bytes that are
/// neither become U+FFFD: harmless in a comment, and an error with a position anywhere else.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut limited = File::open(path)?.take(limits::FILE_BYTES + 1);
    if limited.read_to_end(&mut bytes)? as u64 > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "larger than the limit of {limit} MiB"
        )));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
        String::from_utf16_lossy(&units.collect::<Vec<_>>())
    };
    Ok(match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        all => String::from_utf8_lossy(all).into_owned(),
    })
}

/// The lines that say something, numbered from 1, without their comments. Any line ending will
/// do, and the fences of a pasted Markdown block are passed over.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    let lines = text.split('\n');
    let lines = lines.flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..)
        .zip(lines.map(strip_comment))
        .filter(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with("```"))
}

/// Cuts at a `#` that starts a word. One inside a word may be part of a path.
pub(crate) fn strip_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| {
        line[..at]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
    };
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    &line[..marks.find(starts_word).unwrap_or(line.len())]
}

/// A word of the input, as an error shows it: cut short, and with invisible characters spelt out.
pub(crate) fn quoted(word: &str) -> String {
    const SHOWN: usize = 40;
    match word.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("`{}...`", word[..end].escape_debug()),
        None => format!("`{}`", word.escape_debug()),
    }
}

/// "; did you mean `x`?" where one of `known` is close to `word`, else nothing. A prefix such as
/// `specimen:` may be left out.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let near = known.into_iter().filter_map(|known| {
        let forms = [known, known.rsplit(':').next().unwrap_or(known)];
        let edits = forms.into_iter().filter_map(|form| few_edits(&word, form));
        Some((edits.min()?, known))
    });
    match near.min_by_key(|&(edits, _)| edits) {
        Some((_, known)) => format!("; did you mean `{known}`?"),
        None => String::new(),
    }
}

/// The edits that turn `word` into `known`, if they are few enough for a slip.
fn few_edits(word: &str, known: &str) -> Option<usize> {
    let most = known.len().div_ceil(3);
    // A file of another sort can be one word of many megabytes.
    if word.chars().nth(known.len() + most).is_some() {
        return None;
    }
    Some(strsim::osa_distance(word, known)).filter(|&edits| edits <= most)
}

/// The refusal of a format version that this release does not know.
pub(crate) fn too_new(version: u32, newest: u32) -> String {
    format!(
        "format version {version} is newer than this ctxcheck, which reads up to {newest}: upgrade it"
    )
}

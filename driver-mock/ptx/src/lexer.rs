//! Splits PTX into words and punctuation, without comments and strings.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name, number, directive or opcode, with its dots: `ld.global.L1::evict_last.u32`.
    Word(&'a str),
    Symbol(u8),
}

pub(super) fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        loop {
            let first = rest.chars().next()?;
            let word = &rest[..word_length(rest.as_bytes())];
            // These two are the only statements that end with their line instead of a semicolon.
            if rest.starts_with("//") || matches!(word, ".loc" | ".file") {
                rest = after(rest, "\n");
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = after(comment, "*/");
            } else if let Some(string) = rest.strip_prefix('"') {
                rest = after(string, "\"");
            } else if !word.is_empty() {
                rest = &rest[word.len()..];
                return Some(Token::Word(word));
            } else {
                rest = &rest[first.len_utf8()..];
                if first.is_ascii_punctuation() {
                    return Some(Token::Symbol(first as u8));
                }
            }
        }
    })
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match bytes[length..] {
            [b':', b':', ..] if length > 0 => length += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => length += 1,
            _ => return length,
        }
    }
}

/// A decimal or hexadecimal literal.
pub(super) fn number(word: &str) -> Option<usize> {
    let word = word.trim_end_matches('U');
    match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => usize::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}

/// The width in bytes of a type such as `u64` or `f16x2`.
pub(super) fn width(name: &str) -> Option<usize> {
    match name {
        "f16x2" | "bf16x2" => Some(4),
        "bf16" => Some(2),
        "texref" | "samplerref" | "surfref" => Some(8),
        _ => match name.strip_prefix(['b', 'u', 's', 'f'])? {
            "8" => Some(1),
            "16" => Some(2),
            "32" => Some(4),
            "64" => Some(8),
            "128" => Some(16),
            _ => None,
        },
    }
}

use std::fmt;

use super::text::quoted;

/// The name of an object or of a subject's operation: lower-case ASCII, 31 bytes at most.
///
/// It is held inline, so that steps and the contract's state are cheap to copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    bytes: [u8; Self::LONGEST],
    length: u8,
}

impl Name {
    const LONGEST: usize = 31;
    const KEYWORDS: [&str; 5] = ["as", "in", "on", "legacy", "per-thread"];

    /// Checks a name and folds its case. The error says what is wrong.
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if !starts_well || !text.chars().all(allowed) {
            return Err(format!(
                "{} is not a name: start with an ASCII letter, then use letters, digits, `_`, `-` or `.`",
                quoted(text)
            ));
        }
        if text.len() > Self::LONGEST {
            return Err(format!("a name has at most {} characters", Self::LONGEST));
        }
        let mut bytes = [0; Self::LONGEST];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes.make_ascii_lowercase();
        let length = text.len() as u8;
        let name = Self { bytes, length };
        if Self::KEYWORDS.contains(&name.as_str()) || numbered("gpu", name.as_str()).is_some() {
            return Err(format!("`{text}` is a keyword, and cannot be a name"));
        }
        Ok(name)
    }

    /// `a` to `z`, then `a1` to `z1`, and so on.
    pub(crate) fn nth(index: usize) -> Self {
        let mut bytes = [0; Self::LONGEST];
        bytes[0] = b'a' + (index % 26) as u8;
        let round = if index < 26 {
            String::new()
        } else {
            (index / 26).to_string()
        };
        bytes[1..=round.len()].copy_from_slice(round.as_bytes());
        let length = 1 + round.len() as u8;
        Self { bytes, length }
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

/// The digits of a word such as `gpu3`, in any letter case.
pub(super) fn numbered<'a>(prefix: &str, word: &'a str) -> Option<&'a str> {
    let (start, digits) = word.split_at_checked(prefix.len())?;
    let all_digits = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (start.eq_ignore_ascii_case(prefix) && all_digits).then_some(digits)
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Device `printf`. As with a GPU, the host's C library formats each value.

#![allow(unsafe_code)]

use std::ffi::CString;

use crate::execute::{AccessKind, Context, Outcome, Place};

/// No string, and no field, is longer.
const MAX_TEXT: usize = 1 << 16;

/// Reads up to a NUL.
pub(super) fn string(context: &mut Context<'_>, lane: usize, address: u64) -> Outcome<Vec<u8>> {
    let (start, mut text) = (Place::at(None, address, lane), Vec::new());
    while text.len() < MAX_TEXT && address != 0 {
        let mut byte = [0];
        context.read(start.plus(text.len() as u64), &mut byte, AccessKind::Read)?;
        if byte == [0] {
            break;
        }
        text.extend(byte);
    }
    Ok(text)
}

struct Arguments {
    start: Place,
    offset: u64,
    count: u64,
}

impl Arguments {
    fn next(&mut self, context: &mut Context<'_>, size: usize) -> Outcome<u64> {
        let (offset, mut bytes) = (self.offset.next_multiple_of(size as u64), [0; 8]);
        context.read(
            self.start.plus(offset),
            &mut bytes[..size],
            AccessKind::Read,
        )?;
        (self.offset, self.count) = (offset + size as u64, self.count + 1);
        Ok(u64::from_le_bytes(bytes))
    }
}

/// Gives how many arguments it took, or -1 for no format.
pub(super) fn vprintf(context: &mut Context<'_>, lane: usize, operands: &[u64]) -> Outcome<u64> {
    if operands[0] == 0 {
        return Ok(u64::MAX);
    }
    let format = string(context, lane, operands[0])?;
    let mut arguments = Arguments {
        start: Place::at(None, operands[1], lane),
        offset: 0,
        count: 0,
    };
    let (mut rest, mut output) = (&format[..], Vec::new());
    while let Some(at) = rest.iter().position(|it| *it == b'%') {
        output.extend(&rest[..at]);
        rest = &rest[at + 1..];
        let text = match rest.strip_prefix(b"%") {
            Some(after) => {
                rest = after;
                None
            }
            None if operands[1] == 0 => None,
            None => conversion(context, lane, &mut rest, &mut arguments)?,
        };
        output.extend(text.as_deref().unwrap_or(b"%"));
    }
    output.extend(rest);
    context.grid.device.print(&output);
    Ok(arguments.count)
}

/// Takes what follows a `%`. Gives nothing, and takes nothing, if that is no conversion.
fn conversion(
    context: &mut Context<'_>,
    lane: usize,
    format: &mut &[u8],
    arguments: &mut Arguments,
) -> Outcome<Option<Vec<u8>>> {
    let mut rest = *format;
    let mut take = |wanted: &[u8], most: usize| {
        let length = rest
            .iter()
            .take(most)
            .take_while(|it| wanted.contains(it))
            .count();
        rest.split_off(..length).unwrap_or_default()
    };
    let (flags, width) = (take(b"#0- +", 8), take(b"0123456789*", 9));
    let precision = (!take(b".", 1).is_empty()).then(|| take(b"0123456789*", 9));
    let (length, &[letter]) = (take(b"hlzjt", 2), take(b"cdiouxXpeEfFgGaAs", 1)) else {
        return Ok(None);
    };
    *format = rest;
    let mut number = |digits: &[u8]| {
        let value = match digits {
            b"*" => arguments.next(context, 4)? as i32,
            _ => String::from_utf8_lossy(digits).parse().unwrap_or(0),
        };
        Ok(value.clamp(-(MAX_TEXT as i32), MAX_TEXT as i32))
    };
    let (width, precision) = (number(width)?, precision.map_or(Ok(-1), &mut number)?);
    let is_integer = b"diouxX".contains(&letter);
    let is_long = is_integer && length.first().is_some_and(|it| *it != b'h');
    let length: &[u8] = match length {
        _ if is_long => b"ll",
        b"h" | b"hh" if is_integer => length,
        _ => b"",
    };
    let is_word = letter == b'c' || (is_integer && !is_long);
    let value = arguments.next(context, if is_word { 4 } else { 8 })?;
    let specifier = [b"%", flags, b"*.*", length, &[letter, 0]].concat();
    let mut output = Vec::<u8>::new();
    macro_rules! print {
        ($value:expr) => {{
            let print = |to: &mut [u8]| {
                let (at, format) = (to.as_mut_ptr().cast(), specifier.as_ptr().cast());
                // SAFETY: the specifier was built above. It takes two ints and a value of this type.
                unsafe { libc::snprintf(at, to.len(), format, width, precision, $value) }
            };
            output.resize(print(&mut []).max(0) as usize + 1, 0);
            print(&mut output);
            output.pop();
        }};
    }
    match letter {
        b's' => {
            let text = if value == 0 {
                b"(null)".into()
            } else {
                string(context, lane, value)?
            };
            let text = CString::new(text).expect("it ends before a NUL");
            print!(text.as_ptr())
        }
        _ if is_word => print!(value as u32),
        _ if is_long || letter == b'p' => print!(value),
        _ => print!(f64::from_bits(value)),
    }
    Ok(Some(output))
}

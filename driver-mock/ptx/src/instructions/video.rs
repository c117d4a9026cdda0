//! The video instructions, such as `vadd` and `vabsdiff4`, which work on bytes and half-words.

use super::bits::bit_count;
use super::integer::field;
use crate::compile::{Constant, Decoded, Decoder, Source, Target, Unsupported};
use crate::syntax::Operand;

type Operation = fn(i64, i64) -> i64;

fn is_signed(d: &mut Decoder<'_, '_>) -> Decoded<bool> {
    Ok(d.one_of(&["u32", "s32"]).ok_or(Unsupported::TYPE)? == "s32")
}

fn saturate(value: i64, bits: u32, is_signed: bool) -> i64 {
    let max = (1 << (bits - u32::from(is_signed))) - 1;
    value.clamp(if is_signed { !max } else { 0 }, max)
}

fn operation(d: &mut Decoder<'_, '_>, name: &str) -> Decoded<Operation> {
    let comparison = |name| -> Option<Operation> {
        Some(match name {
            "eq" => |a, b| (a == b).into(),
            "ne" => |a, b| (a != b).into(),
            "lt" => |a, b| (a < b).into(),
            "le" => |a, b| (a <= b).into(),
            "gt" => |a, b| (a > b).into(),
            "ge" => |a, b| (a >= b).into(),
            _ => return None,
        })
    };
    Ok(match name {
        "vadd" => |a, b| a + b,
        "vsub" => |a, b| a - b,
        "vavrg" => |a, b| (a + b + i64::from(a + b >= 0)) >> 1,
        "vabsdiff" => |a, b| (a - b).abs(),
        "vmin" => i64::min,
        "vmax" => i64::max,
        "vshl" => |a, b| a << b,
        "vshr" => |a, b| a >> b,
        "vset" => d.take(comparison).ok_or(Unsupported::MODIFIER)?,
        _ => return Err(Unsupported::OPCODE),
    })
}

/// Splits `%r.b20` into the register, and the size and numbers of the parts that it selects.
fn selection<'a>(d: &mut Decoder<'a, '_>, index: usize) -> Decoded<(Operand<'a>, u32, Vec<u32>)> {
    let operand = d.operand(index)?;
    let Some((register, selector)) = operand.name().and_then(|it| it.split_once('.')) else {
        return Ok((operand.clone(), 32, Vec::new()));
    };
    let (bits, digits) = match selector.split_at_checked(1) {
        Some(("b", digits)) if !digits.is_empty() => (8, digits),
        Some(("h", digits)) if !digits.is_empty() => (16, digits),
        _ => return Err(Unsupported::OPERAND),
    };
    let parts = digits.chars().rev().map(|digit| digit.to_digit(64 / bits));
    let parts = parts.collect::<Option<_>>().ok_or(Unsupported::OPERAND)?;
    Ok((Operand::Name(register), bits, parts))
}

/// One byte or half-word of a register, or all of it.
#[derive(Clone, Copy)]
struct Part {
    start: u32,
    bits: u32,
    is_signed: bool,
}

impl Part {
    fn take<'a>(
        d: &mut Decoder<'a, '_>,
        index: usize,
        is_signed: bool,
    ) -> Decoded<(Operand<'a>, Self)> {
        let (register, bits, parts) = selection(d, index)?;
        let start = match parts[..] {
            [] => 0,
            [part] if part * bits < 32 => part * bits,
            _ => return Err(Unsupported::OPERAND),
        };
        Ok((
            register,
            Self {
                start,
                bits,
                is_signed,
            },
        ))
    }

    fn source(d: &mut Decoder<'_, '_>, index: usize) -> Decoded<(Source<u32>, Self)> {
        let is_signed = is_signed(d)?;
        let (register, part) = Self::take(d, index, is_signed)?;
        Ok((d.source(&register)?, part))
    }

    fn of(self, word: u32) -> i64 {
        field(word, self.start, self.bits, self.is_signed)
    }

    /// Replaces this part of `word`.
    fn merge(self, word: u32, value: i64) -> u32 {
        let mask = u32::MAX >> (32 - self.bits) << self.start;
        (value as u32) << self.start & mask | word & !mask
    }
}

pub(super) fn scalar(d: &mut Decoder<'_, '_>) -> Decoded {
    let name = d.name();
    let operation = operation(d, name)?;
    let is_signed = name != "vset" && is_signed(d)?;
    let ((a, a_part), (b, b_part)) = (Part::source(d, 1)?, Part::source(d, 2)?);
    let (register, part) = Part::take(d, 0, is_signed)?;
    let count = matches!(name, "vshl" | "vshr")
        .then(|| bit_count(d))
        .transpose()?;
    let sat = name != "vset" && d.has("sat");
    let second = d.take(|name| match name {
        "add" => Some(i64::wrapping_add as Operation),
        "min" => Some(i64::min),
        "max" => Some(i64::max),
        _ => None,
    });
    let c = match (second, part.bits) {
        (None, 32) => Source::at(d.constant(Constant::Literal(0))),
        (Some(_), 8 | 16) => return Err(Unsupported::OPERAND),
        _ => d.source::<u32>(3)?,
    };
    let target = d.target::<u32>(&register)?;
    d.per_lane(target, (a, b, c), move |(a, b, c)| {
        let b = b_part.of(b);
        let result = operation(
            a_part.of(a),
            count.map_or(b, |count| count(b as u32).into()),
        );
        let result = if sat {
            saturate(result, part.bits, is_signed)
        } else {
            result
        };
        match second {
            Some(second) => second(result, part.of(c)) as u32,
            None => part.merge(c, result),
        }
    })
}

/// Without the negated operands, which nothing emits.
pub(super) fn vmad(d: &mut Decoder<'_, '_>) -> Decoded {
    // The operands' types decide the result's.
    is_signed(d)?;
    let ((a, a_part), (b, b_part)) = (Part::source(d, 1)?, Part::source(d, 2)?);
    let is_signed = a_part.is_signed || b_part.is_signed;
    let (plus_one, sat) = (d.has("po"), d.has("sat"));
    let shift = match d.one_of(&["shr7", "shr15"]) {
        Some("shr7") => 7,
        Some(_) => 15,
        None => 0,
    };
    let (c, target) = (d.source::<u32>(3)?, d.target::<u32>(0)?);
    d.per_lane(target, (a, b, c), move |(a, b, c)| {
        let product = i128::from(a_part.of(a)) * i128::from(b_part.of(b));
        let result =
            (product + i128::from(field(c, 0, 32, is_signed) + i64::from(plus_one))) >> shift;
        let clamped = saturate(result.clamp(-1 << 32, 1 << 32) as i64, 32, is_signed);
        if sat { clamped as u32 } else { result as u32 }
    })
}

/// The forms that end in 2 or 4.
pub(super) fn simd(d: &mut Decoder<'_, '_>) -> Decoded {
    let (name, count) = d.name().split_at(d.name().len() - 1);
    let count = if count == "2" { 2 } else { 4 };
    let bits = 32 / count;
    let operation = operation(d, name)?;
    let result_is_signed = name != "vset" && is_signed(d)?;
    let (a_is_signed, b_is_signed) = (is_signed(d)?, is_signed(d)?);
    let sums = d.has("add");
    let sat = name != "vset" && !sums && d.has("sat");

    // The parts of both sources are numbered together, and those of the first come first.
    let mut operand = |index: usize, first: u32| match selection(d, index)? {
        (register, 32, _) => Ok((register, (first..first + count).collect())),
        (register, size, parts)
            if size == bits && (index == 0 || parts.len() == count as usize) =>
        {
            Ok((register, parts))
        }
        _ => Err(Unsupported::OPERAND),
    };
    let ((register, written), (a, a_parts), (b, b_parts)) =
        (operand(0, 0)?, operand(1, 0)?, operand(2, count)?);
    if written.iter().any(|at| *at >= count) {
        return Err(Unsupported::OPERAND);
    }
    let sources = (
        d.source::<u32>(&a)?,
        d.source::<u32>(&b)?,
        d.source::<u32>(3)?,
    );
    let target: Target<u32> = d.target(&register)?;
    d.per_lane(target, sources, move |(a, b, c)| {
        let read = |part: u32, is_signed| {
            field(
                if part < count { a } else { b },
                part % count * bits,
                bits,
                is_signed,
            )
        };
        written.iter().fold(c, |word, &at| {
            let (a, b) = (a_parts[at as usize], b_parts[at as usize]);
            let result = operation(read(a, a_is_signed), read(b, b_is_signed));
            let result = if sat {
                saturate(result, bits, result_is_signed)
            } else {
                result
            };
            let part = Part {
                start: at * bits,
                bits,
                is_signed: false,
            };
            if sums {
                word.wrapping_add(result as u32)
            } else {
                part.merge(word, result)
            }
        })
    })
}

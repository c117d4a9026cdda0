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
        "vmad" => i64::wrapping_mul,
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

/// A source of a scalar instruction, and how to read the part of it that is selected.
fn part(
    d: &mut Decoder<'_, '_>,
    index: usize,
) -> Decoded<(Source<u32>, impl Fn(u32) -> i64 + use<>)> {
    let is_signed = is_signed(d)?;
    let (register, bits, parts) = selection(d, index)?;
    let start = match parts[..] {
        [] => 0,
        [part] if part * bits < 32 => part * bits,
        _ => return Err(Unsupported::OPERAND),
    };
    Ok((d.source(&register)?, move |word| {
        field(word, start, bits, is_signed)
    }))
}

/// The forms whose result wraps, with or without `.add`.
///
/// Saturation, `.min`, `.max`, scaling and merging are refused. Measured: a GPU's results for them
/// are not those of the manual.
pub(super) fn scalar(d: &mut Decoder<'_, '_>) -> Decoded {
    let name = d.name();
    let operation = operation(d, name)?;
    if name != "vset" {
        is_signed(d)?;
    }
    let ((a, a_part), (b, b_part)) = (part(d, 1)?, part(d, 2)?);
    let count = matches!(name, "vshl" | "vshr")
        .then(|| bit_count(d))
        .transpose()?;
    let plus_one = name == "vmad" && d.has("po");
    let c = if name == "vmad" || d.has("add") {
        d.source::<u32>(3)?
    } else {
        Source::at(d.constant(Constant::Literal(0)))
    };
    let target = d.target::<u32>(0)?;
    d.per_lane(target, (a, b, c), move |(a, b, c)| {
        let b = count.map_or(b_part(b), |count| count(b_part(b) as u32).into());
        (operation(a_part(a), b) as u32)
            .wrapping_add(c)
            .wrapping_add(plus_one.into())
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
            let mask = u32::MAX >> (32 - bits) << (at * bits);
            let merged = (result as u32) << (at * bits) & mask | word & !mask;
            if sums {
                word.wrapping_add(result as u32)
            } else {
                merged
            }
        })
    })
}

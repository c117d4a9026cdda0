//! Logic, shifts and bit fields.

use super::integer::with_integer;
use crate::compile::{Decoded, Decoder, Unsupported};
use crate::syntax::Type::{self, *};

/// Evaluates `$body` with `T` as the unsigned integer that holds the bit type `$ty`.
macro_rules! with_bits {
    ($ty:expr, $body:expr) => {
        with_integer!($ty, $body, B16 u16 u32, B32 u32 u64, B64 u64 u128)
    };
}

/// As `with_bits`, for an instruction that has no 16-bit form.
macro_rules! with_words {
    ($ty:expr, $body:expr) => {
        with_integer!($ty, $body, B32 u32 u64, B64 u64 u128)
    };
}

macro_rules! logic {
    ($d:ident, $ty:ident, $operator:tt) => {
        match $ty {
            Pred => $d.binary(|a: bool, b: bool| a $operator b),
            B16 => $d.binary(|a: u16, b: u16| a $operator b),
            B32 => $d.binary(|a: u32, b: u32| a $operator b),
            B64 => $d.binary(|a: [u32; 2], b: [u32; 2]| [a[0] $operator b[0], a[1] $operator b[1]]),
            _ => Err(Unsupported::TYPE),
        }
    };
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    match (d.name(), ty) {
        ("and", _) => logic!(d, ty, &),
        ("or", _) => logic!(d, ty, |),
        ("xor", _) => logic!(d, ty, ^),
        ("not", Pred) => d.unary(|a: bool| !a),
        ("not", _) => with_bits!(ty, d.unary(|a: T| !a)),
        ("cnot", _) => with_bits!(ty, d.unary(|a: T| T::from(a == 0))),
        ("lop3", B32) => lop3(d),
        ("shl", _) => with_bits!(ty, d.binary(T::unbounded_shl)),
        ("shr", B16 | U16) => d.binary(u16::unbounded_shr),
        ("shr", B32 | U32) => d.binary(u32::unbounded_shr),
        ("shr", B64 | U64) => d.binary(u64::unbounded_shr),
        ("shr", _) => {
            with_integer!(ty, d.binary(T::unbounded_shr), S16 i16 i32, S32 i32 i64, S64 i64 i128)
        }
        ("shf", B32) => funnel_shift(d),
        ("popc", _) => with_words!(ty, d.unary(T::count_ones)),
        ("clz", _) => with_words!(ty, d.unary(T::leading_zeros)),
        ("brev", _) => with_words!(ty, d.unary(T::reverse_bits)),
        ("bfind", _) => bfind(d, ty),
        ("bfe", _) => bfe(d, ty),
        ("bfi", _) => bfi(d, ty),
        ("fns", B32) => {
            let sources = (d.source(1)?, d.source(2)?, d.source(3)?);
            let target = d.target::<u32>(0)?;
            d.per_lane(target, sources, |(mask, base, offset)| {
                nth_set_bit(mask, base, offset)
            })
        }
        ("szext", U32 | S32) => {
            let (count, is_signed) = (bit_count(d)?, ty.is_signed());
            d.binary(move |a: u32, bits| {
                let unused = 32 - count(bits);
                let top = a.unbounded_shl(unused);
                if is_signed {
                    (top as i32).unbounded_shr(unused) as u32
                } else {
                    top.unbounded_shr(unused)
                }
            })
        }
        ("bmsk", B32) => {
            let count = bit_count(d)?;
            d.binary(move |start, bits| {
                (!u32::MAX.unbounded_shl(count(bits))).unbounded_shl(count(start))
            })
        }
        ("prmt", B32) => prmt(d),
        _ => Err(Unsupported::TYPE),
    }
}

/// Brings a number of bits to at most 32, as `.clamp` or `.wrap` says.
pub(super) fn bit_count(d: &mut Decoder<'_, '_>) -> Decoded<impl Fn(u32) -> u32 + Copy + use<>> {
    let mode = d.one_of(&["clamp", "wrap"]).ok_or(Unsupported::MODIFIER)?;
    let mask = if mode == "wrap" { 31 } else { u32::MAX };
    Ok(move |bits: u32| (bits & mask).min(32))
}

fn funnel_shift(d: &mut Decoder<'_, '_>) -> Decoded {
    let count = bit_count(d)?;
    let is_left = d.one_of(&["l", "r"]).ok_or(Unsupported::MODIFIER)? == "l";
    d.ternary(move |low: u32, high: u32, bits| {
        let right = if is_left {
            32 - count(bits)
        } else {
            count(bits)
        };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    })
}

fn lop3(d: &mut Decoder<'_, '_>) -> Decoded {
    let sources = (
        d.source::<u32>(1)?,
        d.source::<u32>(2)?,
        d.source::<u32>(3)?,
    );
    let table = u8::try_from(d.integer(4)?).map_err(|_| Unsupported::OPERAND)?;
    let entries: [u32; 8] = std::array::from_fn(|at| u32::from(table >> at & 1).wrapping_neg());
    let look_up = move |a: u32, b: u32, c: u32| {
        let pick = |by: u32, unset: u32, set: u32| by & set | !by & unset;
        let by_c = |at: usize| pick(c, entries[at], entries[at + 1]);
        pick(a, pick(b, by_c(0), by_c(2)), pick(b, by_c(4), by_c(6)))
    };
    let Some(is_and) = d.one_of(&["and", "or"]).map(|it| it == "and") else {
        let target = d.target::<u32>(0)?;
        return d.vectorized(target, sources, move |(a, b, c)| look_up(a, b, c));
    };
    let sources = (sources, d.source::<bool>(5)?);
    let [result, predicate] = d.pair(0)?;
    let targets = (d.target::<u32>(&result)?, d.target::<bool>(&predicate)?);
    d.per_lane(targets, sources, move |((a, b, c), other)| {
        let result = look_up(a, b, c);
        (
            result,
            if is_and {
                result != 0 && other
            } else {
                result != 0 || other
            },
        )
    })
}

fn bfind(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let (gives_shift, is_signed) = (d.has("shiftamt"), ty.is_signed());
    with_integer!(
        ty,
        d.unary(move |a: T| {
            let sign = if is_signed { a >> (T::BITS - 1) } else { 0 };
            match (a ^ sign).leading_zeros() {
                T::BITS => u32::MAX,
                zeros if gives_shift => zeros,
                zeros => T::BITS - 1 - zeros,
            }
        }),
        U32 u32 u64, S32 i32 i64, U64 u64 u128, S64 i64 i128
    )
}

/// Measured: the 32-bit forms use the low byte of a position and of a length, and the 64-bit forms
/// use all of each.
fn field_mask(ty: Type) -> u32 {
    if ty.bits() == 32 { 0xff } else { u32::MAX }
}

fn bfe(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let mask = field_mask(ty);
    with_integer!(
        ty,
        d.ternary(move |a: T, start: u32, bits: u32| {
            let unused = T::BITS.saturating_sub(bits & mask);
            a.unbounded_shr(start & mask).unbounded_shl(unused).unbounded_shr(unused)
        }),
        U32 u32 u64, S32 i32 i64, U64 u64 u128, S64 i64 i128
    )
}

fn bfi(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let mask = field_mask(ty);
    with_words!(ty, {
        let values = (d.source::<T>(1)?, d.source::<T>(2)?);
        let sources = (values, d.source::<u32>(3)?, d.source::<u32>(4)?);
        let target = d.target::<T>(0)?;
        d.vectorized(target, sources, move |((field, base), start, bits)| {
            let inside = (!T::MAX.unbounded_shl(bits & mask)).unbounded_shl(start & mask);
            field.unbounded_shl(start & mask) & inside | base & !inside
        })
    })
}

/// Counts set bits from `base`, upwards or downwards by the sign of `offset`.
fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    // Measured. It is the one offset that has no magnitude.
    if offset == i32::MIN {
        return 0;
    }
    let step = offset.signum();
    let positions = (0..32).map(|distance| base.wrapping_add_signed(distance * step));
    let mut set = positions.filter(|at| mask.unbounded_shr(*at) & 1 != 0);
    let skipped = offset.unsigned_abs().saturating_sub(1);
    set.nth(skipped as usize).unwrap_or(u32::MAX)
}

/// The selectors that each mode of `prmt` has, for the four values of the low bits of `c`.
const PERMUTE_MODES: [(&str, [u16; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

fn prmt(d: &mut Decoder<'_, '_>) -> Decoded {
    let Some((_, selectors)) = d.take(|it| PERMUTE_MODES.into_iter().find(|mode| mode.0 == it))
    else {
        return d.ternary(permute);
    };
    d.ternary(move |a, b, c: u32| permute(a, b, selectors[c as usize % 4].into()))
}

#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    let mut result = 0;
    for at in 0..4 {
        let selector = selectors >> (4 * at);
        let byte = (if selector & 4 == 0 { a } else { b } >> (8 * (selector & 3))) & 0xff;
        let byte = if selector & 8 == 0 {
            byte
        } else {
            (byte >> 7) * 0xff
        };
        result |= byte << (8 * at);
    }
    result
}

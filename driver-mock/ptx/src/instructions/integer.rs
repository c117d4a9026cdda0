//! Integer arithmetic.

use crate::compile::{Decoded, Decoder, Lane, Unsupported};
use crate::syntax::Type::{self, *};

/// Evaluates `$body` with `T` as the integer that `$ty` names, and `Wide` as one of twice its size.
macro_rules! with_integer {
    ($ty:expr, $body:expr) => {
        with_integer!($ty, $body, U16 u16 u32, S16 i16 i32, U32 u32 u64, S32 i32 i64, U64 u64 u128, S64 i64 i128)
    };
    ($ty:expr, $body:expr, $($name:ident $integer:ident $wide:ident),*) => {
        match $ty {
            $($crate::syntax::Type::$name => {
                type T = $integer;
                #[allow(dead_code)]
                type Wide = $wide;
                $body
            })*
            _ => Err($crate::compile::Unsupported::TYPE),
        }
    };
}

pub(super) use with_integer;

/// Evaluates `$body` with `T` as the unsigned integer of the size of `$ty`.
macro_rules! with_unsigned {
    ($ty:expr, $body:expr) => {
        with_integer!(unsigned($ty), $body, U16 u16 u32, U32 u32 u64, U64 u64 u128)
    };
}

fn unsigned(ty: Type) -> Type {
    match ty {
        S16 => U16,
        S32 => U32,
        S64 => U64,
        _ => ty,
    }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let name = d.name();
    if matches!(name, "add" | "sub" | "mad") && d.has("cc") {
        return extended(d, ty, (false, true));
    }
    match (name, ty) {
        ("addc" | "subc" | "madc", _) => {
            let sets_carry = d.has("cc");
            extended(d, ty, (true, sets_carry))
        }
        (_, U16x2 | S16x2) => pairs(d, ty),
        ("add", S32) if d.has("sat") => d.binary(i32::saturating_add),
        ("sub", S32) if d.has("sat") => d.binary(i32::saturating_sub),
        // In halves, as the rows hold it, since addresses make this one of the commonest.
        ("add", U64 | S64) => d.binary(|a: [u32; 2], b: [u32; 2]| {
            let low = a[0].wrapping_add(b[0]);
            [
                low,
                a[1].wrapping_add(b[1]).wrapping_add(u32::from(low < a[0])),
            ]
        }),
        ("add", _) => {
            with_integer!(unsigned(ty), d.binary(T::wrapping_add), U16 u16 u32, U32 u32 u64)
        }
        ("sub", _) => with_unsigned!(ty, d.binary(T::wrapping_sub)),
        ("mul", _) => mul(d, ty),
        ("mad", _) => mad(d, ty),
        ("mul24" | "mad24", U32 | S32) => mul24(d, ty),
        // Measured: a zero divisor gives all ones.
        ("div", _) => with_integer!(
            ty,
            divide(d, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })
        ),
        ("rem", _) => with_integer!(
            ty,
            divide(d, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })
        ),
        ("sad", _) => with_integer!(
            ty,
            d.ternary(|a: T, b: T, c: T| c.wrapping_add(a.abs_diff(b) as T))
        ),
        ("abs", _) => {
            with_integer!(ty, d.unary(T::wrapping_abs), S16 i16 i32, S32 i32 i64, S64 i64 i128)
        }
        ("neg", S16 | S32 | S64) => with_unsigned!(ty, d.unary(T::wrapping_neg)),
        ("min", S32) if d.has("relu") => d.binary(|a: i32, b: i32| a.min(b).max(0)),
        ("max", S32) if d.has("relu") => d.binary(|a: i32, b: i32| a.max(b).max(0)),
        ("min", _) => with_integer!(ty, d.binary(T::min)),
        ("max", _) => with_integer!(ty, d.binary(T::max)),
        ("dp4a" | "dp2a", U32 | S32) => dot_product(d, ty),
        _ => Err(Unsupported::TYPE),
    }
}

/// No host divides integers in vectors, so inactive lanes are better left out.
fn divide<T: Lane>(
    d: &mut Decoder<'_, '_>,
    f: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Decoded {
    let sources = (d.source(1)?, d.source(2)?);
    let target = d.target::<T>(0)?;
    d.per_lane(target, sources, move |(a, b)| f(a, b))
}

fn mul(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    match d.one_of(&["lo", "hi", "wide"]) {
        Some("lo") => with_unsigned!(ty, d.binary(T::wrapping_mul)),
        Some("hi") => with_integer!(
            ty,
            d.binary(|a: T, b: T| ((a as Wide * b as Wide) >> T::BITS) as T)
        ),
        Some(_) => with_integer!(
            ty,
            d.binary(|a: T, b: T| a as Wide * b as Wide),
            U16 u16 u32, S16 i16 i32, U32 u32 u64, S32 i32 i64
        ),
        None => Err(Unsupported::MODIFIER),
    }
}

fn mad(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    match d.one_of(&["lo", "hi", "wide"]) {
        Some("lo") => with_unsigned!(
            ty,
            d.ternary(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))
        ),
        Some("hi") if ty == S32 && d.has("sat") => d.ternary(|a: i32, b: i32, c: i32| {
            c.saturating_add(((i64::from(a) * i64::from(b)) >> 32) as i32)
        }),
        Some("hi") => with_integer!(
            ty,
            d.ternary(|a: T, b: T, c: T| c.wrapping_add(((a as Wide * b as Wide) >> T::BITS) as T))
        ),
        Some(_) => with_integer!(
            ty,
            d.ternary(|a: T, b: T, c: Wide| c.wrapping_add(a as Wide * b as Wide)),
            U16 u16 u32, S16 i16 i32, U32 u32 u64, S32 i32 i64
        ),
        None => Err(Unsupported::MODIFIER),
    }
}

/// The `bits` bits of `word` from bit `start` up, as a number.
#[inline(always)]
pub(super) fn field(word: u32, start: u32, bits: u32, is_signed: bool) -> i64 {
    let top = word << (32 - start - bits);
    if is_signed {
        (top as i32 >> (32 - bits)).into()
    } else {
        (top >> (32 - bits)).into()
    }
}

fn mul24(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let is_high = d.one_of(&["lo", "hi"]).ok_or(Unsupported::MODIFIER)? == "hi";
    let (shift, is_signed) = (if is_high { 16 } else { 0 }, ty.is_signed());
    let product =
        move |a, b| ((field(a, 0, 24, is_signed) * field(b, 0, 24, is_signed)) >> shift) as i32;
    match d.name() {
        "mul24" => d.binary(product),
        _ if is_high && is_signed && d.has("sat") => {
            d.ternary(move |a, b, c| product(a, b).saturating_add(c))
        }
        _ => d.ternary(move |a, b, c| product(a, b).wrapping_add(c)),
    }
}

/// `.u16x2` and `.s16x2`.
fn pairs(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let is_signed = ty == S16x2;
    let (is_sum, is_max) = match d.name() {
        "add" => (true, false),
        "min" => (false, false),
        "max" => (false, true),
        _ => return Err(Unsupported::TYPE),
    };
    let floor = if is_signed && !is_sum && d.has("relu") {
        0
    } else {
        i32::MIN
    };
    d.binary(move |a: u32, b: u32| {
        let half = |start| {
            let (a, b) = (
                field(a, start, 16, is_signed),
                field(b, start, 16, is_signed),
            );
            let chosen = if is_max { a.max(b) } else { a.min(b) };
            let result = if is_sum { a + b } else { chosen };
            u32::from((result as i32).max(floor) as u16) << start
        };
        half(0) | half(16)
    })
}

/// `dp4a` and `dp2a`.
fn dot_product(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let b_is_signed = d.one_of(&["u32", "s32"]).ok_or(Unsupported::TYPE)? == "s32";
    let a_is_signed = ty.is_signed();
    let term = move |a, a_start, a_bits, b, b_start| {
        field(a, a_start, a_bits, a_is_signed) as i32 * field(b, b_start, 8, b_is_signed) as i32
    };
    if d.name() == "dp4a" {
        return d.ternary(move |a, b, c: i32| {
            let byte = |start| term(a, start, 8, b, start);
            c.wrapping_add(byte(0) + byte(8) + byte(16) + byte(24))
        });
    }
    let is_high = d.one_of(&["lo", "hi"]).ok_or(Unsupported::MODIFIER)? == "hi";
    let start = if is_high { 16 } else { 0 };
    d.ternary(move |a, b, c: i32| {
        c.wrapping_add(term(a, 0, 16, b, start) + term(a, 16, 16, b, start + 8))
    })
}

/// Arithmetic that reads or sets the carry flag.
///
/// Measured: a subtraction adds the complement, so the flag that it leaves is "no borrow".
fn extended(d: &mut Decoder<'_, '_>, ty: Type, (reads, sets): (bool, bool)) -> Decoded {
    let name = d.name();
    let (subtracts, multiplies) = (name.starts_with("sub"), name.starts_with("mad"));
    let (flag, carry) = d.carry();
    let flag = if sets { flag } else { d.scratch().0 };
    with_integer!(
        ty,
        {
            let (mut a, mut b) = (d.source::<T>(1)?, d.source::<T>(2)?);
            if multiplies {
                let is_high = d.one_of(&["lo", "hi"]).ok_or(Unsupported::MODIFIER)? == "hi";
                let shift = if is_high { T::BITS } else { 0 };
                let (target, product) = d.scratch();
                d.per_lane(target, (a, b), move |(a, b)| ((a as Wide * b as Wide) >> shift) as T)?;
                (a, b) = (product, d.source(3)?);
            }
            let target = d.target::<T>(0)?;
            d.per_lane((target, flag), (a, b, carry), move |(a, b, carry)| {
                let carry = if reads { carry } else { subtracts };
                let bits = |value: T| value as u128 & ((1 << T::BITS) - 1);
                let sum = bits(a) + bits(if subtracts { !b } else { b }) + u128::from(carry);
                (sum as T, sum >> T::BITS != 0)
            })
        },
        U32 u32 u64, S32 i32 i64, U64 u64 u128, S64 i64 i128
    )
}

//! `cvt`.

use super::float::rounding;
use super::integer::with_integer;
use crate::compile::{Decoded, Decoder, Lane, Source, Target, Unsupported};
use crate::float::{self, Format, Rounding, double, single};
use crate::syntax::Type::{self, *};

#[derive(Clone, Copy)]
struct Integer {
    bits: u32,
    is_signed: bool,
}

impl Integer {
    fn new(ty: Type) -> Self {
        Self {
            bits: ty.bits(),
            is_signed: ty.is_signed(),
        }
    }

    /// Fills 64 bits from the low ones.
    #[inline(always)]
    fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        if self.is_signed {
            ((value << unused) as i64 >> unused) as u64
        } else {
            value << unused >> unused
        }
    }

    #[inline(always)]
    fn min(self) -> i64 {
        if self.is_signed {
            -1 << (self.bits - 1)
        } else {
            0
        }
    }

    #[inline(always)]
    fn max(self) -> u64 {
        u64::MAX >> (64 - self.bits + u32::from(self.is_signed))
    }
}

enum Number {
    Integer,
    Float(Format),
}

fn number(ty: Type) -> Decoded<Number> {
    Ok(match ty {
        U8 | S8 | U16 | S16 | U32 | S32 | U64 | S64 => Number::Integer,
        F16 => Number::Float(float::F16),
        BF16 => Number::Float(float::BF16),
        F32 => Number::Float(float::F32),
        F64 => Number::Float(float::F64),
        _ => return Err(Unsupported::TYPE),
    })
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let types @ (to, from) = (d.ty()?, d.ty()?);
    match types {
        _ if d.has("pack") => pack(d, types),
        (F16x2 | BF16x2 | E4m3x2 | E5m2x2, _) => to_pair(d, types),
        (TF32, F32) => to_tf32(d),
        _ => match (number(to)?, number(from)?) {
            (Number::Integer, Number::Integer) => between_integers(d, types),
            (Number::Float(format), Number::Integer) => from_integer(d, types, format),
            (Number::Integer, Number::Float(format)) => to_integer(d, types, format),
            (Number::Float(to), Number::Float(from)) => between_floats(d, types, (to, from)),
        },
    }
}

/// Adds an operation from the bits of operand 1 to those of operand 0. Bits above the type's own
/// may be set in the argument of `f`, and must extend its result.
fn on_bits(
    d: &mut Decoder<'_, '_>,
    (to, from): (Type, Type),
    f: impl Fn(u64) -> u64 + Send + Sync + 'static,
) -> Decoded {
    let low = d.source_row(1, from)?;
    let high = low + u32::from(from.bits() == 64);
    let sources = (Source::<u32>::at(low), Source::<u32>::at(high));
    let row = d.target_row(0, to)?;
    let upper = if to.bits() == 64 {
        row + 1
    } else {
        d.scratch_rows(1)
    };
    let targets = (Target::<u32>::at(row), Target::<u32>::at(upper));
    d.vectorized(
        targets,
        sources,
        #[inline(always)]
        move |(low, high)| f(u64::from_words(low, high)).to_words().into(),
    )
}

fn between_integers(d: &mut Decoder<'_, '_>, types: (Type, Type)) -> Decoded {
    let sat = d.has("sat");
    match types {
        _ if sat => {}
        (U64 | S64, U32) => return d.unary(|a: u32| [a, 0]),
        (U64 | S64, S32) => return d.unary(|a: i32| [a as u32, (a >> 31) as u32]),
        (U32 | S32, U16) => return d.unary(|a: u16| u32::from(a)),
        (to @ (U16 | S16 | U32 | S32), from) if to.bits() <= from.bits() => {
            return with_integer!(to, d.unary(|a: T| a), U16 u16 u32, S16 i16 i32, U32 u32 u64, S32 i32 i64);
        }
        _ => {}
    }
    let (to, from) = (Integer::new(types.0), Integer::new(types.1));
    let (min, max) = if sat {
        (to.min(), to.max())
    } else {
        (i64::MIN, u64::MAX)
    };
    on_bits(
        d,
        types,
        #[inline(always)]
        move |bits| {
            let value = from.extend(bits);
            let is_negative = from.is_signed && (value as i64) < 0;
            to.extend(if is_negative {
                (value as i64).max(min) as u64
            } else {
                value.min(max)
            })
        },
    )
}

/// Takes `.ftz`, which acts on `f32` alone.
fn ftz(d: &mut Decoder<'_, '_>, (to, from): (Type, Type)) -> bool {
    (to == F32 || from == F32) && d.has("ftz")
}

/// Takes `.rni`, `.rzi`, `.rmi` or `.rpi`.
fn integer_rounding(d: &mut Decoder<'_, '_>) -> Option<Rounding> {
    d.take(|name| Rounding::named(name.strip_suffix('i')?))
}

fn from_integer(d: &mut Decoder<'_, '_>, types: (Type, Type), format: Format) -> Decoded {
    let rounding = rounding(d).ok_or(Unsupported::MODIFIER)?;
    // No integer is subnormal.
    ftz(d, types);
    let sat = d.has("sat");
    match types {
        _ if sat => {}
        (F64, S32) => return d.unary(|a: i32| f64::from(a)),
        (F32, S32) if rounding == Rounding::Nearest => return d.unary(|a: i32| a as f32),
        (F32, U32) if rounding == Rounding::Nearest => return d.unary(|a: u32| a as f32),
        (F64, S64) if rounding == Rounding::Nearest => return d.unary(|a: i64| a as f64),
        _ => {}
    }
    let from = Integer::new(types.1);
    on_bits(
        d,
        types,
        #[inline(always)]
        move |bits| {
            let value = from.extend(bits);
            let is_negative = from.is_signed && (value as i64) < 0;
            let magnitude = if is_negative {
                value.wrapping_neg()
            } else {
                value
            };
            let magnitude = if sat {
                u64::from(value != 0 && !is_negative)
            } else {
                magnitude
            };
            float::from_integer(magnitude, is_negative && !sat, format, rounding)
        },
    )
}

fn to_integer(d: &mut Decoder<'_, '_>, types: (Type, Type), format: Format) -> Decoded {
    let rounding = integer_rounding(d).ok_or(Unsupported::MODIFIER)?;
    let ftz = ftz(d, types);
    // The result saturates in any case.
    d.has("sat");
    match (types, rounding) {
        ((S32, F32), Rounding::Zero) => return d.unary(|a: f32| a as i32),
        ((S32, F32), Rounding::Nearest) => return d.unary(|a: f32| a.round_ties_even() as i32),
        _ => {}
    }
    let to = Integer::new(types.0);
    // Measured: NaN gives the top bit if either type has 64, and otherwise 0.
    let nan = to.extend(u64::from(types.1 == F64 || to.bits == 64) << (to.bits - 1));
    on_bits(
        d,
        types,
        #[inline(always)]
        move |bits| {
            let value =
                rounding.to_integral(format.widen(if ftz { format.flush(bits) } else { bits }));
            if value.is_nan() {
                nan
            } else if value < 0.0 {
                (value as i64).max(to.min()) as u64
            } else {
                (value as u64).min(to.max())
            }
        },
    )
}

/// `.relu` and `.satfinite`, for a result in `format`.
#[derive(Clone, Copy)]
struct Clamp {
    format: Format,
    relu: bool,
    satfinite: bool,
}

impl Clamp {
    fn take(d: &mut Decoder<'_, '_>, format: Format) -> Self {
        Self {
            format,
            relu: d.has("relu"),
            satfinite: d.has("satfinite"),
        }
    }

    #[inline(always)]
    fn round(self, value: f64, rounding: Rounding) -> u64 {
        let value = if self.relu { float::relu(value) } else { value };
        let value = if self.satfinite {
            self.format.clamp_finite(value)
        } else {
            value
        };
        self.format.round(value, rounding)
    }
}

fn between_floats(
    d: &mut Decoder<'_, '_>,
    types: (Type, Type),
    (to, from): (Format, Format),
) -> Decoded {
    let integral = if to == from {
        integer_rounding(d)
    } else {
        None
    };
    let rounding = match rounding(d) {
        None if types.0.bits() < types.1.bits() => return Err(Unsupported::MODIFIER),
        rounding => rounding.unwrap_or(Rounding::Nearest),
    };
    let (ftz, sat) = (ftz(d, types), d.has("sat"));
    let clamp = match types {
        (F16 | BF16, F32) => Clamp::take(d, to),
        _ => Clamp {
            format: to,
            relu: false,
            satfinite: false,
        },
    };
    if !(ftz || sat || clamp.relu || clamp.satfinite) {
        match (types, rounding, integral) {
            ((F32, F32), _, None) => return d.unary(|a: f32| a),
            ((F64, F64), _, None) => return d.unary(|a: f64| a),
            ((F32, BF16), ..) => return d.unary(|a: u16| u32::from(a) << 16),
            ((F32, F32), _, Some(integral)) => {
                return d
                    .unary(move |a: f32| single::canonical(integral.to_integral(a.into()) as f32));
            }
            _ => {}
        }
    }
    // Measured: the way to `f16` does not flush. A NaN keeps its sign and payload only on the way to
    // or from `f64`, and then not if it is flushed first.
    let flushes_source = ftz && types.1 == F32 && types.0 != F16;
    let flushes_result = ftz && types.0 == F32;
    let keeps_payload = types.0 == F64 || types.1 == F64;
    on_bits(
        d,
        types,
        #[inline(always)]
        move |bits| {
            let flushed = if from.is_nan(bits) {
                from.nan()
            } else {
                from.flush(bits)
            };
            let value = from.widen(if flushes_source { flushed } else { bits });
            let value = match integral {
                Some(integral) if !value.is_nan() => integral.to_integral(value),
                _ => value,
            };
            let value = if sat { float::saturate(value) } else { value };
            let value = if flushes_result {
                to.flush_tiny(value, rounding)
            } else {
                value
            };
            if keeps_payload && value.is_nan() {
                to.narrow_nan(double::quiet(value))
            } else {
                clamp.round(value, rounding)
            }
        },
    )
}

fn to_tf32(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.has("rna") {
        // Measured: this is done on the bits, so that a NaN can come out as a number.
        let step_back = u32::from(d.has("satfinite")) << 13;
        return d.unary(move |a: f32| {
            let rounded = a.to_bits().wrapping_add(u32::from(a.is_finite()) << 12) & !0x1fff;
            if f32::from_bits(rounded).is_finite() {
                rounded
            } else {
                rounded - step_back
            }
        });
    }
    let rounding = rounding(d).ok_or(Unsupported::MODIFIER)?;
    let clamp = Clamp {
        format: float::TF32,
        relu: d.has("relu"),
        satfinite: false,
    };
    d.unary(move |a: f32| (clamp.round(a.into(), rounding) as u32) << 13)
}

/// The format of each value of a pair.
fn element(ty: Type) -> Decoded<Format> {
    Ok(match ty {
        F16x2 => float::F16,
        BF16x2 => float::BF16,
        E4m3x2 => float::E4M3,
        E5m2x2 => float::E5M2,
        _ => return Err(Unsupported::TYPE),
    })
}

fn to_pair(d: &mut Decoder<'_, '_>, types @ (to, from): (Type, Type)) -> Decoded {
    let rounding = rounding(d).ok_or(Unsupported::MODIFIER)?;
    let clamp = Clamp::take(d, element(to)?);
    let width = to.bits() / 2;
    if width == 8 && !clamp.satfinite {
        return Err(Unsupported::MODIFIER);
    }
    if from == F32 {
        return d.binary(
            #[inline(always)]
            move |high: f32, low: f32| {
                (clamp.round(high.into(), rounding) << width | clamp.round(low.into(), rounding))
                    as u32
            },
        );
    }
    let (format, from_width) = (element(from)?, from.bits() / 2);
    on_bits(
        d,
        types,
        #[inline(always)]
        move |bits| {
            let (high, low) = (format.widen(bits >> from_width), format.widen(bits));
            clamp.round(high, rounding) << width | clamp.round(low, rounding)
        },
    )
}

/// `cvt.pack`: clamps two integers, and shifts them into operand 3 from below.
fn pack(d: &mut Decoder<'_, '_>, (to, from): (Type, Type)) -> Decoded {
    if !d.has("sat") {
        return Err(Unsupported::MODIFIER);
    }
    let integer = Integer::new(to);
    let bits = integer.bits;
    let clamp = move |value: i32| {
        i64::from(value)
            .max(integer.min())
            .min(integer.max() as i64) as u32
            & ((1 << bits) - 1)
    };
    match (to, from) {
        (U16 | S16, S32) => d.binary(move |a, b| clamp(a) << 16 | clamp(b)),
        (U2 | S2 | U4 | S4 | U8 | S8, S32) if d.has("b32") => {
            d.ternary(move |a, b, c: u32| (c << bits | clamp(a)) << bits | clamp(b))
        }
        _ => Err(Unsupported::TYPE),
    }
}

//! `f32` arithmetic. Every NaN result is [`NAN`].
//!
//! A product of two `f32` is exact as an `f64`. A quotient or a root is not, but an inexact one
//! lies too far from any `f32` for its rounding to `f64` to reach it.

use super::{F32, Rounding, sum_to_odd};

pub const NAN: f32 = f32::from_bits(F32.nan() as u32);

/// Replaces the host's NaN with the GPU's.
#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { NAN } else { value }
}

/// `.ftz`: a subnormal number becomes a zero of the same sign.
#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE {
        0f32.copysign(value)
    } else {
        value
    }
}

#[inline(always)]
pub fn round(value: f64, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(value as f32),
        _ => f32::from_bits(F32.round(value, rounding) as u32),
    }
}

#[inline(always)]
pub fn add(a: f32, b: f32, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(a + b),
        _ => round(sum_to_odd(a.into(), b.into(), rounding), rounding),
    }
}

#[inline(always)]
pub fn mul(a: f32, b: f32, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(a * b),
        _ => round(f64::from(a) * f64::from(b), rounding),
    }
}

#[inline(always)]
pub fn fma(a: f32, b: f32, c: f32, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(a.mul_add(b, c)),
        _ => {
            let product = f64::from(a) * f64::from(b);
            round(sum_to_odd(product, c.into(), rounding), rounding)
        }
    }
}

#[inline(always)]
pub fn div(a: f32, b: f32, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(a / b),
        _ => round(f64::from(a) / f64::from(b), rounding),
    }
}

#[inline(always)]
pub fn sqrt(a: f32, rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Nearest => canonical(a.sqrt()),
        _ => round(f64::from(a).sqrt(), rounding),
    }
}

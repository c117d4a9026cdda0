//! `f32` arithmetic. Every NaN result is [`NAN`].
//!
//! A product of two `f32` is exact as an `f64`. A quotient or a root is not, but an inexact one
//! lies too far from any `f32`, and from any tie, for its rounding to `f64` to reach it.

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

/// The modifiers of an instruction that decide its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mode {
    pub rounding: Rounding,
    pub ftz: bool,
}

impl Mode {
    pub const NEAREST: Self = Self {
        rounding: Rounding::Nearest,
        ftz: false,
    };

    #[inline(always)]
    pub fn flush(self, value: f32) -> f32 {
        if self.ftz { flush(value) } else { value }
    }

    #[inline(always)]
    fn widen(self, value: f32) -> f64 {
        self.flush(value).into()
    }

    /// The `host`'s result if this is its mode, and otherwise `wide`, rounded.
    #[inline(always)]
    fn result(self, host: f32, wide: f64) -> f32 {
        let wide = if self.ftz {
            F32.flush_tiny(wide, self.rounding)
        } else {
            wide
        };
        match self.rounding {
            _ if self == Self::NEAREST => canonical(host),
            Rounding::Nearest => canonical(wide as f32),
            rounding => f32::from_bits(F32.round(wide, rounding) as u32),
        }
    }

    #[inline(always)]
    pub fn add(self, a: f32, b: f32) -> f32 {
        self.result(
            a + b,
            sum_to_odd(self.widen(a), self.widen(b), self.rounding),
        )
    }

    #[inline(always)]
    pub fn mul(self, a: f32, b: f32) -> f32 {
        self.result(a * b, self.widen(a) * self.widen(b))
    }

    #[inline(always)]
    pub fn fma(self, a: f32, b: f32, c: f32) -> f32 {
        let product = self.widen(a) * self.widen(b);
        self.result(
            a.mul_add(b, c),
            sum_to_odd(product, self.widen(c), self.rounding),
        )
    }

    #[inline(always)]
    pub fn div(self, a: f32, b: f32) -> f32 {
        self.result(a / b, self.widen(a) / self.widen(b))
    }

    #[inline(always)]
    pub fn sqrt(self, a: f32) -> f32 {
        // LLVM drops `canonical` around a bare root, as it takes one NaN for as good as another.
        let root = a.abs().sqrt().copysign(a);
        self.result(if a < 0.0 { NAN } else { root }, self.widen(a).sqrt())
    }
}

//! IEEE 754 arithmetic as a GPU does it: every rounding mode, and the GPU's choice of NaN.
//!
//! Arithmetic that rounds to nearest is the host's own, and needs the host's floating-point
//! control register to be at its defaults. Every other result narrower than 64 bits is computed as
//! an `f64` that is exact or rounded to odd, and then rounded once by [`Format::round`]. None of
//! that branches on a value, so a loop over lanes vectorises.

pub mod double;
mod format;
pub mod single;
#[cfg(test)]
mod tests;

pub use format::{BF16, E4M3, E5M2, F16, F32, F64, Format, TF32};

/// Which neighbour stands for a value that a format cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// `.rn`: the nearest, and the even one at a tie.
    Nearest,
    /// `.rz`
    Zero,
    /// `.rm`
    Down,
    /// `.rp`
    Up,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "rn" => Self::Nearest,
            "rz" => Self::Zero,
            "rm" => Self::Down,
            "rp" => Self::Up,
            _ => return None,
        })
    }

    /// Rounds to a whole number.
    #[inline(always)]
    pub fn to_integral(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// `a + b`, fit to be rounded again to at most 51 bits: an inexact sum is rounded to odd, and so
/// stays on the right side of every narrower number and of every tie. `rounding` only decides the
/// sign of a zero.
#[inline(always)]
pub fn sum_to_odd(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    // Knuth's TwoSum. The error is NaN when the sum is not finite.
    let from_b = sum - a;
    let error = (a - (sum - from_b)) + (b - from_b);
    if error.abs() > 0.0 {
        let overshot = (error < 0.0) != (sum < 0.0);
        f64::from_bits((sum.to_bits() - u64::from(overshot)) | 1)
    } else if rounding == Rounding::Down {
        -(-a - b)
    } else {
        sum
    }
}

/// The integer `magnitude`, or its negative, rounded to `format`.
#[inline(always)]
pub fn from_integer(magnitude: u64, is_negative: bool, format: Format, rounding: Rounding) -> u64 {
    let sign = if is_negative { -1.0 } else { 1.0 };
    let high = sign * f64::from((magnitude >> 32) as u32) * 4_294_967_296.0;
    let low = sign * f64::from(magnitude as u32);
    if format == F64 {
        let nearest = high + low;
        double::nudge(nearest, low - (nearest - high), rounding).to_bits()
    } else {
        format.round(sum_to_odd(high, low, Rounding::Nearest), rounding)
    }
}

/// `.sat`: clamps to [+0, 1]. NaN becomes +0.
#[inline(always)]
pub fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// `.relu`: every negative number, -0 too, becomes +0. NaN stays.
#[inline(always)]
pub fn relu(value: f64) -> f64 {
    if value <= 0.0 { 0.0 } else { value }
}

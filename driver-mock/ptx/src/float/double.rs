//! `f64` arithmetic. A NaN operand passes through, made quiet; an invalid operation gives [`NAN`].

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, StatusAnd};

use super::Rounding;

pub const NAN: f64 = f64::from_bits(0xfff8 << 48);

#[inline(always)]
pub fn quiet(nan: f64) -> f64 {
    f64::from_bits(nan.to_bits() | 1 << 51)
}

/// Replaces the host's NaN with the GPU's: that of the first of `operands` to be one.
#[inline(always)]
pub fn propagate<const N: usize>(result: f64, operands: [f64; N]) -> f64 {
    let mut nan = NAN;
    for operand in operands.into_iter().rev() {
        nan = if operand.is_nan() { operand } else { nan };
    }
    if result.is_nan() { quiet(nan) } else { result }
}

/// Turns a finite result that was rounded to nearest into one of another mode. `error` has the
/// sign of the exact result less `nearest`.
#[inline(always)]
pub(super) fn nudge(nearest: f64, error: f64, rounding: Rounding) -> f64 {
    let (down, up) = match rounding {
        Rounding::Nearest => (false, false),
        Rounding::Zero => (nearest > 0.0, nearest < 0.0),
        Rounding::Down => (true, false),
        Rounding::Up => (false, true),
    };
    if down && error < 0.0 {
        nearest.next_down()
    } else if up && error > 0.0 {
        nearest.next_up()
    } else {
        nearest
    }
}

/// Computes in software what the host has no instruction for.
#[inline(never)]
fn soft<const N: usize>(
    operands: [f64; N],
    rounding: Rounding,
    operation: fn([Double; N], Round) -> StatusAnd<Double>,
) -> f64 {
    let round = match rounding {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    };
    let operands = operands.map(|operand| Double::from_bits(operand.to_bits().into()));
    f64::from_bits(operation(operands, round).value.to_bits() as u64)
}

#[inline(always)]
pub fn add(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = match rounding {
        Rounding::Nearest => a + b,
        _ => soft([a, b], rounding, |[a, b], round| a.add_r(b, round)),
    };
    propagate(sum, [b, a])
}

#[inline(always)]
pub fn sub(a: f64, b: f64, rounding: Rounding) -> f64 {
    propagate(add(a, -b, rounding), [b, a])
}

#[inline(always)]
pub fn mul(a: f64, b: f64, rounding: Rounding) -> f64 {
    let product = match rounding {
        Rounding::Nearest => a * b,
        _ => soft([a, b], rounding, |[a, b], round| a.mul_r(b, round)),
    };
    propagate(product, [b, a])
}

#[inline(always)]
pub fn fma(a: f64, b: f64, c: f64, rounding: Rounding) -> f64 {
    let result = match rounding {
        Rounding::Nearest => a.mul_add(b, c),
        _ => soft([a, b, c], rounding, |[a, b, c], round| {
            a.mul_add_r(b, c, round)
        }),
    };
    propagate(result, [b, c, a])
}

#[inline(always)]
pub fn div(a: f64, b: f64, rounding: Rounding) -> f64 {
    let quotient = match rounding {
        Rounding::Nearest => a / b,
        _ => soft([a, b], rounding, |[a, b], round| a.div_r(b, round)),
    };
    propagate(quotient, [a, b])
}

#[inline(always)]
pub fn sqrt(a: f64, rounding: Rounding) -> f64 {
    let mut root = a.sqrt();
    if rounding != Rounding::Nearest {
        // Scaled so that the residue does not underflow.
        let scale = if a < 1.0 { (1u128 << 100) as f64 } else { 1.0 };
        let residue = (-root * scale).mul_add(root * scale, a * scale * scale);
        root = nudge(root, residue, rounding);
    }
    propagate(root, [a])
}

//! Compares with LLVM's software floating point. `tests/hardware` compares with a GPU.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use super::*;

const MODES: [(Rounding, Round); 4] = [
    (Rounding::Nearest, Round::NearestTiesToEven),
    (Rounding::Zero, Round::TowardZero),
    (Rounding::Down, Round::TowardNegative),
    (Rounding::Up, Round::TowardPositive),
];

fn convert<A: FloatConvert<B>, B: Float>(value: A, round: Round) -> B {
    value.convert_r(round, &mut false).value
}

fn bits_of(value: impl Float, format: Format) -> u64 {
    if value.is_nan() {
        format.nan()
    } else {
        value.to_bits() as u64
    }
}

/// Checks every `step`th value of a format, the tie above it, and the nearest `f64` on both sides of each.
fn check_values<T: FloatConvert<Double>>(format: Format, step: usize)
where
    Double: FloatConvert<T>,
{
    for bits in (0..format.sign_bit() * 2).step_by(step) {
        let expected: Double = convert(T::from_bits(bits.into()), Round::TowardZero);
        let value = format.widen(bits);
        assert_eq!(format.is_nan(bits), expected.is_nan(), "{bits:#x}");
        assert_eq!(value.is_nan(), expected.is_nan(), "{bits:#x}");
        if value.is_nan() {
            continue;
        }
        assert_eq!(u128::from(value.to_bits()), expected.to_bits(), "{bits:#x}");
        let tie = value.midpoint(format.widen(bits + 1));
        for near in [value, tie].map(|at| [at.next_down(), at, at.next_up()]) {
            for (value, (rounding, round)) in near.into_iter().flat_map(|v| MODES.map(|m| (v, m))) {
                // PTX has no conversion to E4M3 that does not saturate.
                let value = if format == E4M3 {
                    format.clamp_finite(value)
                } else {
                    value
                };
                let expected: T = convert(Double::from_bits(value.to_bits().into()), round);
                let rounded = format.round(value, rounding);
                let rounded = bits_of(T::from_bits(rounded.into()), format);
                assert_eq!(rounded, bits_of(expected, format), "{value:e} {rounding:?}");
            }
        }
    }
}

#[test]
fn narrow_formats_round_values_and_ties() {
    check_values::<Half>(F16, 7);
    check_values::<BFloat>(BF16, 7);
    check_values::<Float8E5M2>(E5M2, 1);
    check_values::<Float8E4M3FN>(E4M3, 1);
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn single_precision_rounds_once(operands in [prop::num::f32::ANY; 3]) {
        let [a, b, c] = operands;
        let [x, y, z] = operands.map(|operand| Single::from_bits(operand.to_bits().into()));
        for (rounding, round) in MODES {
            let mode = single::Mode { rounding, ftz: false };
            for (result, expected) in [
                (mode.add(a, b), x.add_r(y, round)),
                (mode.add(a, -a), x.add_r(-x, round)),
                (mode.mul(a, b), x.mul_r(y, round)),
                (mode.div(a, b), x.div_r(y, round)),
                (mode.fma(a, b, c), x.mul_add_r(y, z, round)),
            ] {
                prop_assert_eq!(u64::from(result.to_bits()), bits_of(expected.value, F32));
            }
        }
    }

    #[test]
    fn integers_round_once(bits: u64, shift in 0..64u32, is_negative: bool) {
        let magnitude = (bits >> shift).max(1);
        let value = i128::from(magnitude) * if is_negative { -1 } else { 1 };
        for (rounding, round) in MODES {
            for (format, expected) in [
                (F64, Double::from_i128_r(value, round).value.to_bits()),
                (F32, Single::from_i128_r(value, round).value.to_bits()),
                (F16, Half::from_i128_r(value, round).value.to_bits()),
            ] {
                let result = from_integer(magnitude, is_negative, format, rounding);
                prop_assert_eq!(u128::from(result), expected);
            }
        }
    }

    #[test]
    fn directed_roots_enclose_the_exact_one(
        a in prop::num::f64::POSITIVE | prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL,
    ) {
        let quad = |v: f64| -> Quad { convert(Double::from_bits(v.to_bits().into()), Round::TowardZero) };
        let square = |v| (quad(v) * quad(v)).value;
        let (low, high) = (double::sqrt(a, Rounding::Down), double::sqrt(a, Rounding::Up));
        prop_assert!(square(low) <= quad(a) && quad(a) < square(low.next_up()));
        prop_assert!(square(high.next_down()) < quad(a) && quad(a) <= square(high));
    }
}

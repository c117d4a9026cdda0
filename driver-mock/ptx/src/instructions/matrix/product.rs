//! The arithmetic of an H100's tensor cores.
//!
//! Products of floats are exact. A block of them and the addend are aligned to the largest exponent,
//! cut to a fixed number of bits, and summed. Only the sum is normalised.

use super::fragment::Shape;
use crate::compile::{Decoded, Decoder, Unsupported};
use crate::float::{self, Format, Rounding, double};
use crate::syntax::Type;

/// Columns that are computed side by side.
const WIDTH: usize = 8;
/// The exponent of a zero, which takes no part in the alignment.
const NO_EXPONENT: i32 = -400;

pub(super) struct Product {
    shape: Shape,
    arithmetic: Arithmetic,
}

enum Arithmetic {
    Float(Floats),
    /// `mma` with factors of these 8-bit formats, which the compiler builds from `f16` products.
    Widened([Format; 2], Floats),
    Double(Rounding),
    Integer {
        factors: [Type; 2],
        is_xor: bool,
        saturates: bool,
    },
}

struct Floats {
    /// The result, the two factors and the addend.
    formats: [Float; 4],
    /// How many products are summed at once.
    block: usize,
    /// How many bits after the point the alignment keeps.
    kept_bits: i32,
}

#[derive(Clone, Copy)]
struct Float {
    format: Format,
    /// The bits below it in its register.
    shift: u32,
    min_exponent: i32,
}

impl Float {
    fn of(ty: Type) -> Decoded<Self> {
        let (format, shift, min_exponent) = match ty {
            Type::F32 => (float::F32, 0, -126),
            Type::TF32 => (float::TF32, 13, -126),
            Type::BF16 => (float::BF16, 0, -126),
            Type::F16 => (float::F16, 0, -14),
            Type::E5m2 => (float::E5M2, 0, -14),
            Type::E4m3 => (float::E4M3, 0, -6),
            _ => return Err(Unsupported::TYPE),
        };
        Ok(Self {
            format,
            shift,
            min_exponent,
        })
    }

    #[inline(always)]
    fn exponent(self, value: f64) -> i32 {
        let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        if value == 0.0 {
            NO_EXPONENT
        } else {
            exponent.clamp(self.min_exponent, 128)
        }
    }

    #[inline(always)]
    fn decode(self, bits: &[u64]) -> (Vec<f64>, Vec<i32>) {
        let (mut values, mut exponents) = (vec![0.0; bits.len()], vec![0; bits.len()]);
        for ((value, exponent), bits) in values.iter_mut().zip(&mut exponents).zip(bits) {
            *value = self.format.widen(bits >> self.shift);
            *exponent = self.exponent(*value);
        }
        (values, exponents)
    }
}

impl Product {
    /// `types` are those of the result, the two factors and the addend.
    pub fn take(
        d: &mut Decoder<'_, '_>,
        shape: Shape,
        types: [Type; 4],
        is_warpgroup: bool,
    ) -> Decoded<Self> {
        use Type::*;
        let arithmetic = match types {
            [F64, F64, F64, F64] => {
                Arithmetic::Double(d.take(Rounding::named).unwrap_or(Rounding::Nearest))
            }
            [
                S32,
                a @ (S8 | U8 | S4 | U4 | B1),
                b @ (S8 | U8 | S4 | U4 | B1),
                S32,
            ] => Arithmetic::Integer {
                factors: [a, b],
                is_xor: a == B1 && d.has("popc") && d.one_of(&["and", "xor"]) == Some("xor"),
                saturates: d.has("satfinite"),
            },
            [result @ (F16 | F32), a @ (E4m3 | E5m2), b, addend] if !is_warpgroup => {
                if addend != result {
                    return Err(Unsupported::TYPE);
                }
                let (sum, half) = (Float::of(result)?, Float::of(F16)?);
                let floats = Floats {
                    formats: [sum, half, half, sum],
                    block: shape.k / 2,
                    kept_bits: 25,
                };
                Arithmetic::Widened([Float::of(a)?.format, Float::of(b)?.format], floats)
            }
            [result @ (F16 | F32), a, b, addend @ (F16 | F32)] => {
                let is_narrow = a.bits() == 8;
                Arithmetic::Float(Floats {
                    formats: [
                        Float::of(result)?,
                        Float::of(a)?,
                        Float::of(b)?,
                        Float::of(addend)?,
                    ],
                    // Measured: `wmma` takes two steps for `tf32`.
                    block: if d.name() == "wmma" && a == TF32 {
                        4
                    } else {
                        256 / a.bits() as usize
                    },
                    kept_bits: if is_narrow { 13 } else { 25 },
                })
            }
            _ => return Err(Unsupported::TYPE),
        };
        Ok(Self { shape, arithmetic })
    }

    /// Adds the product of two matrices to a third. Each is the bits of its elements, row by row.
    #[inline(always)]
    pub fn add(&self, a: &[u64], b: &[u64], sums: &mut [u64]) {
        match &self.arithmetic {
            Arithmetic::Float(floats) => floats.add(self.shape, a, b, sums),
            Arithmetic::Widened(formats, floats) => {
                add_widened(*formats, floats, self.shape, [a, b], sums)
            }
            exact => add_in_order(exact, self.shape, a, b, sums),
        }
    }
}

/// Measured: the first two of every four products are one block, and the others a second. The addend
/// comes last, in an ordinary addition.
fn add_widened(
    formats: [Format; 2],
    floats: &Floats,
    shape: Shape,
    [a, b]: [&[u64]; 2],
    sums: &mut [u64],
) {
    let Shape { n, k, .. } = shape;
    let source = |step: usize| step % (k / 2) / 2 * 4 + step / (k / 2) * 2 + step % 2;
    let half = |format: Format, bits| float::F16.round(format.widen(bits), Rounding::Nearest);
    let a = (0..a.len()).map(|at| half(formats[0], a[at / k * k + source(at % k)]));
    let b = (0..b.len()).map(|at| half(formats[1], b[source(at / n) * n + at % n]));
    let mut products = vec![0; sums.len()];
    floats.add(shape, &Vec::from_iter(a), &Vec::from_iter(b), &mut products);
    let format = floats.formats[0].format;
    for (sum, product) in sums.iter_mut().zip(products) {
        let total = float::sum_to_odd(format.widen(*sum), format.widen(product), Rounding::Nearest);
        *sum = format.round(total, Rounding::Nearest);
    }
}

fn add_in_order(arithmetic: &Arithmetic, shape: Shape, a: &[u64], b: &[u64], sums: &mut [u64]) {
    let Shape { n, k, .. } = shape;
    for (index, sum) in sums.iter_mut().enumerate() {
        let pairs = a[index / n * k..][..k]
            .iter()
            .zip(b[index % n..].iter().step_by(n));
        *sum = match *arithmetic {
            Arithmetic::Double(rounding) => pairs.fold(*sum, |sum, (a, b)| {
                let [a, b, sum] = [*a, *b, sum].map(f64::from_bits);
                double::fma(a, b, sum, rounding).to_bits()
            }),
            Arithmetic::Integer {
                factors,
                is_xor,
                saturates,
            } => {
                let value = |bits: u64, ty: Type| {
                    let sign = i64::from(ty.is_signed()) << (ty.bits() - 1);
                    (bits as i64 ^ sign) - sign
                };
                let products = pairs.map(|(a, b)| match is_xor {
                    true => (a ^ b) as i64,
                    false => value(*a, factors[0]) * value(*b, factors[1]),
                });
                let total = value(*sum, Type::S32) + products.sum::<i64>();
                (if saturates {
                    total.clamp(i32::MIN.into(), i32::MAX.into())
                } else {
                    total
                }) as u64
            }
            _ => unreachable!("floats are summed in blocks"),
        };
    }
}

impl Floats {
    #[inline(always)]
    fn add(&self, Shape { m, n, k }: Shape, a: &[u64], b: &[u64], sums: &mut [u64]) {
        let [result, a_format, b_format, mut addend] = self.formats;
        let ((a, a_exponents), (b, b_exponents)) = (a_format.decode(a), b_format.decode(b));
        let (b, b_exponents) = (b.as_chunks::<WIDTH>().0, b_exponents.as_chunks::<WIDTH>().0);
        let across = n / WIDTH;
        for first in (0..k).step_by(self.block) {
            let block = first..k.min(first + self.block);
            let (mut totals, exponents) = addend.decode(sums);
            let (totals_by_width, exponents) = (
                totals.as_chunks_mut::<WIDTH>().0,
                exponents.as_chunks::<WIDTH>().0,
            );
            for index in 0..m * across {
                let (row, column) = (index / across * k, index % across);
                let mut top = exponents[index];
                for step in block.clone() {
                    let (a, b) = (
                        a_exponents[row + step],
                        &b_exponents[step * across + column],
                    );
                    for lane in 0..WIDTH {
                        top[lane] = top[lane].max(a + b[lane]);
                    }
                }
                let (mut scale, mut total) = ([0.0; WIDTH], totals_by_width[index]);
                for lane in 0..WIDTH {
                    let exponent = self.kept_bits - top[lane].max(-133);
                    scale[lane] = f64::from_bits(((1023 + exponent) as u64) << 52);
                    total[lane] = (total[lane] * scale[lane]).trunc() + 0.0;
                }
                for step in block.clone() {
                    let (a, b) = (a[row + step], &b[step * across + column]);
                    for lane in 0..WIDTH {
                        total[lane] += (a * b[lane] * scale[lane]).trunc();
                    }
                }
                for lane in 0..WIDTH {
                    totals_by_width[index][lane] = total[lane] / scale[lane];
                }
            }
            self.round(&totals, sums);
            // Measured: a sum that underflows is +0, whatever its sign.
            let negative_zero = result.format.sign_bit();
            for sum in &mut *sums {
                *sum = if *sum == negative_zero { 0 } else { *sum };
            }
            addend = result;
        }
    }

    #[inline(always)]
    fn round(&self, totals: &[f64], sums: &mut [u64]) {
        if self.formats[0].format == float::F16 {
            for (sum, total) in sums.iter_mut().zip(totals) {
                *sum = float::F16.round(*total, Rounding::Nearest);
            }
            return;
        }
        let kept = !0 << (23 - self.kept_bits).max(0);
        for (sum, total) in sums.iter_mut().zip(totals) {
            // It is cut rather than rounded, and yet it overflows to infinity.
            let overflows = total.abs() >= f64::from_bits((1023 + 128) << 52);
            let bits = float::F32.round(
                if overflows {
                    total * f64::INFINITY
                } else {
                    *total
                },
                Rounding::Zero,
            );
            *sum = if total.is_nan() { bits } else { bits & kept };
        }
    }
}

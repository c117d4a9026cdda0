//! `f16` and `bf16` arithmetic, on one value or on a pair.

use super::float::Extremum;
use crate::compile::{Constant, Decoded, Decoder, Source, Sources, Target, Unsupported};
use crate::float::{self, Format, Rounding};
use crate::syntax::Type;

/// How an instruction reads and writes its 16-bit values.
#[derive(Clone, Copy)]
pub(super) struct Half {
    format: Format,
    ftz: bool,
    pub is_pair: bool,
}

impl Half {
    pub fn new(ty: Type, ftz: bool) -> Option<Self> {
        let format = match ty {
            Type::F16 | Type::F16x2 => float::F16,
            Type::BF16 | Type::BF16x2 => float::BF16,
            _ => return None,
        };
        Some(Self {
            format,
            ftz,
            is_pair: ty.bits() == 32,
        })
    }

    /// The value whose lowest bit is bit `start` of `word`.
    #[inline(always)]
    pub fn read(self, word: u32, start: u32) -> f64 {
        let bits = u64::from(word >> start & 0xffff);
        self.format.widen(if self.ftz {
            self.format.flush(bits)
        } else {
            bits
        })
    }

    #[inline(always)]
    fn write(self, value: f64) -> u32 {
        let value = if self.ftz {
            self.format.flush_tiny(value, Rounding::Nearest)
        } else {
            value
        };
        self.format.round(value, Rounding::Nearest) as u32
    }

    /// Adds an operation that calls `f` with the operands and the start of each value in them.
    fn apply<S: Sources<Values: Copy>>(
        self,
        d: &mut Decoder<'_, '_>,
        sources: S,
        f: impl Fn(S::Values, u32) -> f64 + Send + Sync + 'static,
    ) -> Decoded {
        let ty = if self.is_pair { Type::B32 } else { Type::B16 };
        let target = Target::<u32>::at(d.target_row(0, ty)?);
        if self.is_pair {
            d.vectorized(
                target,
                sources,
                #[inline(always)]
                move |it| self.write(f(it, 0)) | self.write(f(it, 16)) << 16,
            )
        } else {
            d.vectorized(
                target,
                sources,
                #[inline(always)]
                move |it| self.write(f(it, 0)),
            )
        }
    }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let name = d.name();
    let is_f16 = matches!(ty, Type::F16 | Type::F16x2);
    let ftz = match name {
        "tanh" => false,
        "ex2" => !is_f16 && d.has("ftz"),
        _ => is_f16 && d.has("ftz"),
    };
    let half = Half::new(ty, ftz).ok_or(Unsupported::TYPE)?;
    let a = d.source::<u32>(1)?;
    match name {
        "add" | "sub" | "mul" | "fma" => fma(d, half, a),
        "abs" | "neg" => {
            let is_abs = name == "abs";
            half.apply(
                d,
                a,
                #[inline(always)]
                move |a, start| {
                    let a = half.read(a, start);
                    if is_abs { a.abs() } else { -a }
                },
            )
        }
        "min" | "max" => {
            let (extremum, b) = (Extremum::take(d)?, d.source::<u32>(2)?);
            half.apply(
                d,
                (a, b),
                #[inline(always)]
                move |(a, b), start| {
                    extremum
                        .of(half.read(a, start) as f32, half.read(b, start) as f32)
                        .into()
                },
            )
        }
        "ex2" | "tanh" if d.has("approx") => {
            let function = if name == "ex2" {
                libm::exp2
            } else {
                libm::tanh
            };
            half.apply(d, a, move |a, start| function(half.read(a, start)))
        }
        _ => Err(Unsupported::TYPE),
    }
}

/// As on a GPU, a sum and a product are fused multiply-adds with a constant.
fn fma(d: &mut Decoder<'_, '_>, half: Half, a: Source<u32>) -> Decoded {
    let name = d.name();
    if !d.has("rn") && name == "fma" {
        return Err(Unsupported::MODIFIER);
    }
    let sat = half.format == float::F16 && d.has("sat");
    let relu = name == "fma" && !sat && d.has("relu");
    let b = d.source::<u32>(2)?;
    let mut constant = |value: f64| {
        let bits = half.format.round(value, Rounding::Nearest);
        Source::at(d.constant(Constant::Literal(bits << 16 | bits)))
    };
    let sources = match name {
        "add" => (b, constant(1.0), a),
        "sub" => (b, constant(-1.0), a),
        "mul" => (a, b, constant(-0.0)),
        _ => (a, b, d.source(3)?),
    };
    half.apply(
        d,
        sources,
        #[inline(always)]
        move |(a, b, c), start| {
            let product = half.read(a, start) * half.read(b, start);
            let sum = float::sum_to_odd(product, half.read(c, start), Rounding::Nearest);
            let sum = if sat { float::saturate(sum) } else { sum };
            if relu { float::relu(sum) } else { sum }
        },
    )
}

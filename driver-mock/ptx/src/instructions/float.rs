//! `f32` and `f64` arithmetic.

use crate::compile::{Decoded, Decoder, Unsupported};
use crate::float::{Rounding, double, single};
use crate::syntax::Type;

/// Takes `.rn`, `.rz`, `.rm` or `.rp`.
pub(super) fn rounding(d: &mut Decoder<'_, '_>) -> Option<Rounding> {
    d.take(Rounding::named)
}

/// Only `add`, `sub` and `mul` may leave the mode out.
fn rounding_of_arithmetic(d: &mut Decoder<'_, '_>) -> Decoded<Rounding> {
    let default = matches!(d.name(), "add" | "sub" | "mul").then_some(Rounding::Nearest);
    rounding(d).or(default).ok_or(Unsupported::MODIFIER)
}

/// Declares an `f32` operation on the operands `$x`, which rounds with `$mode`. Rounding to nearest
/// is compiled apart, since it is the host's own instruction.
macro_rules! rounded_single {
    ($d:ident.$arity:ident, $saturates:expr, |$($x:ident),*; $mode:ident| $body:expr) => {{
        let (rounding, ftz) = (rounding_of_arithmetic($d)?, $d.has("ftz"));
        let sat = $saturates && $d.has("sat");
        let nearest = single::Mode { rounding: Rounding::Nearest, ftz };
        match (rounding, ftz, sat) {
            (Rounding::Nearest, false, false) => $d.$arity(#[inline(always)] |$($x: f32),*| {
                let $mode = single::Mode::NEAREST;
                $body
            }),
            _ => $d.$arity(#[inline(always)] move |$($x: f32),*| {
                let $mode = single::Mode { rounding, ..nearest };
                let result: f32 = $body;
                if sat { crate::float::saturate(result.into()) as f32 } else { result }
            }),
        }
    }};
}

pub(super) fn single(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.name() {
        "div" if d.has("full") => approximate_quotient(d, false),
        "div" if d.has("approx") => approximate_quotient(d, true),
        _ if d.has("approx") => approximate_single(d),
        "add" => rounded_single!(d.binary, true, |a, b; mode| mode.add(a, b)),
        "sub" => rounded_single!(d.binary, true, |a, b; mode| mode.add(a, -b)),
        "mul" => rounded_single!(d.binary, true, |a, b; mode| mode.mul(a, b)),
        "fma" | "mad" => rounded_single!(d.ternary, true, |a, b, c; mode| mode.fma(a, b, c)),
        "div" => rounded_single!(d.binary, false, |a, b; mode| mode.div(a, b)),
        "rcp" => rounded_single!(d.unary, false, |a; mode| mode.div(1.0, a)),
        "sqrt" => rounded_single!(d.unary, false, |a; mode| mode.sqrt(a)),
        "abs" | "neg" => {
            let (is_abs, mode) = (d.name() == "abs", nearest(d));
            d.unary(move |a: f32| single::canonical(mode.flush(if is_abs { a.abs() } else { -a })))
        }
        "min" | "max" => {
            let (extremum, mode) = (Extremum::take(d)?, nearest(d));
            d.binary(
                #[inline(always)]
                move |a, b| extremum.of(mode.flush(a), mode.flush(b)),
            )
        }
        "copysign" => d.binary(|sign: f32, magnitude: f32| magnitude.copysign(sign)),
        "testp" => testp(d, Type::F32),
        _ => Err(Unsupported::TYPE),
    }
}

/// Takes `.ftz`.
fn nearest(d: &mut Decoder<'_, '_>) -> single::Mode {
    single::Mode {
        ftz: d.has("ftz"),
        ..single::Mode::NEAREST
    }
}

/// `div.approx` multiplies by the reciprocal, which is 0 for a divisor above 2^126.
fn approximate_quotient(d: &mut Decoder<'_, '_>, has_limit: bool) -> Decoded {
    let mode = nearest(d);
    let limit = if has_limit {
        f32::MIN_POSITIVE.recip()
    } else {
        f32::INFINITY
    };
    d.binary(move |a: f32, b: f32| {
        let b = if b.abs() > limit {
            f32::INFINITY.copysign(b)
        } else {
            b
        };
        single::canonical(mode.flush(mode.flush(a) / mode.flush(b)))
    })
}

/// These give the nearest result, or nearly. A GPU's is further off, by an error that NVIDIA states.
fn approximate_single(d: &mut Decoder<'_, '_>) -> Decoded {
    let mode = if d.name() == "tanh" {
        single::Mode::NEAREST
    } else {
        nearest(d)
    };
    let finish = move |result| single::canonical(mode.flush(result));
    let function = match d.name() {
        "rcp" => return d.unary(move |a| finish(mode.flush(a).recip())),
        "sqrt" => return d.unary(move |a| finish(mode.flush(a).sqrt())),
        "rsqrt" => return d.unary(move |a| finish(f64::from(mode.flush(a)).sqrt().recip() as f32)),
        "sin" => libm::sinf,
        "cos" => libm::cosf,
        "lg2" => libm::log2f,
        "ex2" => libm::exp2f,
        "tanh" => libm::tanhf,
        _ => return Err(Unsupported::MODIFIER),
    };
    let (source, target) = (d.source(1)?, d.target::<f32>(0)?);
    d.per_lane(target, source, move |a| finish(function(mode.flush(a))))
}

/// `min` or `max`, with its modifiers.
#[derive(Clone, Copy)]
pub(super) struct Extremum {
    is_max: bool,
    /// `.NaN`. Without it, a number is preferred to NaN.
    keeps_nan: bool,
    /// `.xorsign.abs`: compares magnitudes, and gives the result the product of the signs.
    of_magnitudes: bool,
}

impl Extremum {
    pub fn take(d: &mut Decoder<'_, '_>) -> Decoded<Self> {
        let of_magnitudes = d.has("xorsign");
        if of_magnitudes != d.has("abs") {
            return Err(Unsupported::MODIFIER);
        }
        Ok(Self {
            is_max: d.name() == "max",
            keeps_nan: d.has("NaN"),
            of_magnitudes,
        })
    }

    #[inline(always)]
    pub fn of(self, a: f32, b: f32) -> f32 {
        let signs = if self.of_magnitudes { 1 << 31 } else { 0 };
        let sign = (a.to_bits() ^ b.to_bits()) & signs;
        let [a, b] = [
            f32::from_bits(a.to_bits() & !signs),
            f32::from_bits(b.to_bits() & !signs),
        ];
        // The total order puts -0 below +0.
        let takes_a = b.is_nan() | !a.is_nan() & (a.total_cmp(&b).is_gt() == self.is_max);
        let chosen = if takes_a { a } else { b };
        if chosen.is_nan() | self.keeps_nan & (a.is_nan() | b.is_nan()) {
            single::NAN
        } else {
            f32::from_bits(chosen.to_bits() | sign)
        }
    }
}

/// As `rounded_single`. The other modes are computed in software, a lane at a time.
macro_rules! rounded_double {
    ($d:ident.$arity:ident, |$($x:ident $index:literal),*; $mode:ident| $body:expr) => {
        match rounding_of_arithmetic($d)? {
            Rounding::Nearest => $d.$arity(#[inline(always)] |$($x: f64),*| {
                let $mode = Rounding::Nearest;
                $body
            }),
            #[allow(unused_parens)]
            $mode => {
                let sources = ($($d.source::<f64>($index)?),*);
                let target = $d.target::<f64>(0)?;
                $d.per_lane(target, sources, move |($($x),*)| $body)
            }
        }
    };
}

pub(super) fn double(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.name() {
        "rcp" | "rsqrt" if d.has("approx") => approximate_double(d),
        "add" => rounded_double!(d.binary, |a 1, b 2; mode| double::add(a, b, mode)),
        "sub" => rounded_double!(d.binary, |a 1, b 2; mode| double::sub(a, b, mode)),
        "mul" => rounded_double!(d.binary, |a 1, b 2; mode| double::mul(a, b, mode)),
        "fma" | "mad" => {
            rounded_double!(d.ternary, |a 1, b 2, c 3; mode| double::fma(a, b, c, mode))
        }
        "div" => rounded_double!(d.binary, |a 1, b 2; mode| double::div(a, b, mode)),
        "rcp" => rounded_double!(d.unary, |a 1; mode| double::div(1.0, a, mode)),
        "sqrt" => rounded_double!(d.unary, |a 1; mode| double::sqrt(a, mode)),
        "abs" => d.unary(|a: f64| double::propagate(a.abs(), [a])),
        "neg" => d.unary(|a: f64| double::propagate(-a, [a])),
        "min" | "max" => {
            let is_max = d.name() == "max";
            d.binary(move |a: f64, b: f64| {
                let takes_a = b.is_nan() | !a.is_nan() & (a.total_cmp(&b).is_gt() == is_max);
                double::propagate(if takes_a { a } else { b }, [b])
            })
        }
        "copysign" => d.binary(|sign: f64, magnitude: f64| magnitude.copysign(sign)),
        "testp" => testp(d, Type::F64),
        _ => Err(Unsupported::TYPE),
    }
}

fn approximate_double(d: &mut Decoder<'_, '_>) -> Decoded {
    let is_root = d.name() == "rsqrt";
    if !d.has("ftz") {
        let root = |a: f64| double::propagate(a.sqrt().recip(), [a]);
        return if is_root {
            d.unary(root)
        } else {
            Err(Unsupported::MODIFIER)
        };
    }
    // The `.ftz` forms read and write the upper word alone.
    d.unary(move |[_, high]: [u32; 2]| {
        let flush = |it: f64| {
            if it.is_subnormal() {
                0f64.copysign(it)
            } else {
                it
            }
        };
        let a = flush(f64::from_bits(u64::from(high) << 32));
        let result = flush(if is_root { a.sqrt() } else { a }.recip());
        [
            0,
            if result.is_nan() {
                0x7fff_ffff
            } else {
                (result.to_bits() >> 32) as u32
            },
        ]
    })
}

/// Each class is a range of magnitudes.
fn testp(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let (normal, infinity) = match ty {
        Type::F32 => (
            f32::MIN_POSITIVE.to_bits().into(),
            f32::INFINITY.to_bits().into(),
        ),
        _ => (f64::MIN_POSITIVE.to_bits(), f64::INFINITY.to_bits()),
    };
    let class = d.take(|class| match class {
        "finite" => Some((0..infinity, true)),
        "infinite" => Some((infinity..infinity + 1, false)),
        "number" => Some((0..infinity + 1, true)),
        "notanumber" => Some((infinity + 1..u64::MAX, false)),
        "normal" => Some((normal..infinity, true)),
        "subnormal" => Some((1..normal, false)),
        _ => None,
    });
    let (range, has_zero) = class.ok_or(Unsupported::MODIFIER)?;
    let test = move |magnitude: u64| range.contains(&magnitude) | has_zero & (magnitude == 0);
    match ty {
        Type::F32 => d.unary(move |a: f32| test(a.abs().to_bits().into())),
        _ => d.unary(move |a: f64| test(a.abs().to_bits())),
    }
}

//! Comparing and selecting.

use super::half::Half;
use super::integer::with_integer;
use crate::compile::{Decoded, Decoder, Lane, Source, Target, Unsupported};
use crate::float::single;
use crate::syntax::Operand;
use crate::syntax::Type::{self, *};

#[derive(Clone, Copy)]
enum Test {
    Equal,
    Less,
    LessOrEqual,
    LessOrGreater,
    Ordered,
}

/// Every comparison is one of a few tests, perhaps with its operands swapped or its result negated.
#[derive(Clone, Copy)]
struct Comparison {
    test: Test,
    swaps: bool,
    negates: bool,
}

impl Comparison {
    fn take(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded<Self> {
        let is_float = matches!(ty, F16 | F16x2 | BF16 | BF16x2 | F32 | F64);
        let is_unsigned = matches!(ty, U16 | U32 | U64);
        let parts = d.take(|name| {
            let name = match name {
                "lo" if is_unsigned => "lt",
                "ls" if is_unsigned => "le",
                "hi" if is_unsigned => "gt",
                "hs" if is_unsigned => "ge",
                _ => name,
            };
            Some(match (name, is_float) {
                ("eq", _) => (Test::Equal, false, false),
                ("ne", false) | ("neu", true) => (Test::Equal, false, true),
                _ if matches!(ty, B16 | B32 | B64) => return None,
                ("lt", _) => (Test::Less, false, false),
                ("gt", _) => (Test::Less, true, false),
                ("ge", false) | ("geu", true) => (Test::Less, false, true),
                ("le", false) | ("leu", true) => (Test::Less, true, true),
                ("le", true) => (Test::LessOrEqual, false, false),
                ("ge", true) => (Test::LessOrEqual, true, false),
                ("gtu", true) => (Test::LessOrEqual, false, true),
                ("ltu", true) => (Test::LessOrEqual, true, true),
                ("ne", true) => (Test::LessOrGreater, false, false),
                ("equ", true) => (Test::LessOrGreater, false, true),
                ("num", true) => (Test::Ordered, false, false),
                ("nan", true) => (Test::Ordered, false, true),
                _ => return None,
            })
        });
        let (test, swaps, negates) = parts.ok_or(Unsupported::MODIFIER)?;
        Ok(Self {
            test,
            swaps,
            negates,
        })
    }

    /// `rows` are those of the operands, which hold a `T` each.
    fn of_integers<T: Lane + PartialOrd>(
        self,
        d: &mut Decoder<'_, '_>,
        target: Target<bool>,
        rows: [u32; 2],
    ) -> Decoded {
        let (sources, negates) = (self.sources::<T>(rows), self.negates);
        match self.test {
            Test::Equal => d.vectorized(target, sources, move |(a, b)| (a == b) != negates),
            _ => d.vectorized(target, sources, move |(a, b)| (a < b) != negates),
        }
    }

    fn of_floats<T: Lane + PartialOrd>(
        self,
        d: &mut Decoder<'_, '_>,
        target: Target<bool>,
        rows: [u32; 2],
    ) -> Decoded {
        let (sources, negates) = (self.sources::<T>(rows), self.negates);
        match self.test {
            Test::Equal | Test::Less => self.of_integers::<T>(d, target, rows),
            Test::LessOrEqual => d.vectorized(target, sources, move |(a, b)| (a <= b) != negates),
            Test::LessOrGreater => d.vectorized(target, sources, move |(a, b)| {
                ((a < b) | (a > b)) != negates
            }),
            Test::Ordered => d.vectorized(target, sources, move |(a, b)| {
                ((a <= b) | (a > b)) != negates
            }),
        }
    }

    fn sources<T>(self, [a, b]: [u32; 2]) -> (Source<T>, Source<T>) {
        let [a, b] = if self.swaps { [b, a] } else { [a, b] };
        (Source::at(a), Source::at(b))
    }

    /// Compares operands 1 and 2. Of a pair, it takes the values that start at bit `start`.
    fn apply(
        self,
        d: &mut Decoder<'_, '_>,
        target: Target<bool>,
        (ty, ftz): (Type, bool),
        start: u32,
    ) -> Decoded {
        let mut rows = [d.source_row(1, ty)?, d.source_row(2, ty)?];
        let half = Half::new(ty, ftz);
        if ftz || half.is_some() {
            for row in &mut rows {
                let (target, converted) = d.scratch::<f32>();
                match half {
                    Some(half) => d.vectorized(target, Source::at(*row), move |it| {
                        half.read(it, start) as f32
                    }),
                    None => d.vectorized(target, Source::at(*row), single::flush),
                }?;
                *row = converted.0;
            }
        }
        match ty {
            F32 | F16 | F16x2 | BF16 | BF16x2 => self.of_floats::<f32>(d, target, rows),
            F64 => self.of_floats::<f64>(d, target, rows),
            B16 => self.of_integers::<u16>(d, target, rows),
            B32 => self.of_integers::<u32>(d, target, rows),
            B64 => self.of_integers::<u64>(d, target, rows),
            _ => with_integer!(ty, self.of_integers::<T>(d, target, rows)),
        }
    }
}

/// Takes `.ftz`, if the type has it.
fn ftz(d: &mut Decoder<'_, '_>, ty: Type) -> bool {
    matches!(ty, F32 | F16 | F16x2) && d.has("ftz")
}

/// The comparison, and its complement or that of the upper halves, each combined with operand 3.
/// The second is computed only if it is `wanted`.
fn both_results(
    d: &mut Decoder<'_, '_>,
    ty: Type,
    wanted: bool,
) -> Decoded<(Source<bool>, Source<bool>)> {
    let (comparison, ftz) = (Comparison::take(d, ty)?, ftz(d, ty));
    let combination = match d.one_of(&["and", "or", "xor"]) {
        Some(name) => Some((name, d.source::<bool>(3)?)),
        None => None,
    };
    let mut result = |comparison: Comparison, start| {
        let (target, result) = d.scratch();
        comparison.apply(d, target, (ty, ftz), start)?;
        match combination {
            Some(("and", other)) => d.vectorized(target, (result, other), |(a, b)| a & b)?,
            Some(("or", other)) => d.vectorized(target, (result, other), |(a, b)| a | b)?,
            Some((_, other)) => d.vectorized(target, (result, other), |(a, b)| a ^ b)?,
            None => {}
        }
        Ok(result)
    };
    let first = result(comparison, 0)?;
    let second = match ty {
        _ if !wanted => first,
        F16x2 | BF16x2 => result(comparison, 16)?,
        _ => result(
            Comparison {
                negates: !comparison.negates,
                ..comparison
            },
            0,
        )?,
    };
    Ok((first, second))
}

pub(super) fn setp(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let [first, second] = d.pair(0)?;
    let target = d.target(&first)?;
    let has_second = second != Operand::Sink;
    if d.operand_count() == 3 && !has_second {
        let (comparison, ftz) = (Comparison::take(d, ty)?, ftz(d, ty));
        return comparison.apply(d, target, (ty, ftz), 0);
    }
    let results = both_results(d, ty, has_second)?;
    let targets = (target, d.target::<bool>(&second)?);
    d.vectorized(targets, results, |results| results)
}

pub(super) fn set(d: &mut Decoder<'_, '_>) -> Decoded {
    let (to, from) = (d.ty()?, d.ty()?);
    let is_pair = matches!(from, F16x2 | BF16x2);
    // The bits that each of the two results sets.
    let (first, second): (u32, u32) = match (to, is_pair) {
        (U32 | S32, false) => (u32::MAX, 0),
        (U16 | S16, false) => (0xffff, 0),
        (F32, false) => (1f32.to_bits(), 0),
        (F16, false) => (0x3c00, 0),
        (BF16, false) => (0x3f80, 0),
        (U32 | S32, true) => (0xffff, 0xffff << 16),
        (F16x2, true) => (0x3c00, 0x3c00 << 16),
        (BF16x2, true) => (0x3f80, 0x3f80 << 16),
        _ => return Err(Unsupported::TYPE),
    };
    let results = both_results(d, from, is_pair)?;
    let target = Target::<u32>::at(d.target_row(0, to)?);
    d.vectorized(target, results, move |(a, b)| {
        (u32::from(a) * first) | (u32::from(b) * second)
    })
}

pub(super) fn selp(d: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, condition) = (d.ty()?, d.source(3)?);
    select(d, ty, condition)
}

pub(super) fn slct(d: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, of) = (d.ty()?, d.ty()?);
    let (target, condition) = d.scratch();
    let c = Source::<f32>::at(d.source_row(3, of)?);
    match of {
        S32 => d.vectorized(target, Source::at(c.0), |c: i32| c >= 0),
        F32 if d.has("ftz") => d.vectorized(target, c, |c| single::flush(c) >= 0.0),
        F32 => d.vectorized(target, c, |c| c >= 0.0),
        _ => Err(Unsupported::TYPE),
    }?;
    select(d, ty, condition)
}

fn select(d: &mut Decoder<'_, '_>, ty: Type, condition: Source<bool>) -> Decoded {
    fn of<T: Lane>(d: &mut Decoder<'_, '_>, ty: Type, condition: Source<bool>) -> Decoded {
        let (a, b) = (d.source_row(1, ty)?, d.source_row(2, ty)?);
        let sources = (Source::<T>::at(a), Source::<T>::at(b), condition);
        let target = Target::<T>::at(d.target_row(0, ty)?);
        d.vectorized(
            target,
            sources,
            |(a, b, condition)| if condition { a } else { b },
        )
    }
    match ty {
        B16 | U16 | S16 | B32 | U32 | S32 | F32 => of::<u32>(d, ty, condition),
        B64 | U64 | S64 | F64 => of::<[u32; 2]>(d, ty, condition),
        _ => Err(Unsupported::TYPE),
    }
}

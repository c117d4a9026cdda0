//! Turns a closure over one thread's values into a loop over a warp, in vector instructions.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::Op;
use crate::execute::{Context, LANES, Outcome, Row};
use crate::syntax::Type;

/// A value that one thread holds in a register. The halves of 64 bits have a row each.
pub(crate) trait Lane: Copy + Send + Sync + 'static {
    /// It decides what a literal means, and how a wider register is filled.
    const TYPE: Type;
    const WORDS: u32 = size_of::<Self>().div_ceil(4) as u32;
    fn from_words(low: u32, high: u32) -> Self;
    fn to_words(self) -> [u32; 2];
}

macro_rules! lanes {
    ($($rust:ty: $ty:ident, |$low:ident, $high:pat_param| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Lane for $rust {
            const TYPE: Type = Type::$ty;
            #[inline(always)]
            fn from_words($low: u32, $high: u32) -> Self { $from }
            #[inline(always)]
            fn to_words(self) -> [u32; 2] { let $value = self; $to }
        }
    )*};
}

lanes! {
    bool: Pred, |low, _| low != 0, |it| [it.into(), 0];
    u8: U8, |low, _| low as u8, |it| [it.into(), 0];
    i8: S8, |low, _| low as i8, |it| [it as u32, 0];
    u16: U16, |low, _| low as u16, |it| [it.into(), 0];
    i16: S16, |low, _| low as i16, |it| [it as u32, 0];
    u32: U32, |low, _| low, |it| [it, 0];
    i32: S32, |low, _| low as i32, |it| [it as u32, 0];
    f32: F32, |low, _| f32::from_bits(low), |it| [it.to_bits(), 0];
    u64: U64, |low, high| u64::from(high) << 32 | u64::from(low), |it| [it as u32, (it >> 32) as u32];
    i64: S64, |low, high| u64::from_words(low, high) as i64, |it| (it as u64).to_words();
    f64: F64, |low, high| f64::from_bits(u64::from_words(low, high)), |it| it.to_bits().to_words();
    [u32; 2]: B64, |low, high| [low, high], |it| it;
}

/// The rows that an instruction reads a value from.
#[derive(Clone, Copy)]
pub(crate) struct Source<T>(pub u32, pub(super) PhantomData<T>);

/// The rows that an instruction writes a value to.
#[derive(Clone, Copy)]
pub(crate) struct Target<T>(pub u32, pub(super) PhantomData<T>);

impl<T> Source<T> {
    pub fn at(row: u32) -> Self {
        Self(row, PhantomData)
    }
}

impl<T> Target<T> {
    pub fn at(row: u32) -> Self {
        Self(row, PhantomData)
    }
}

/// A [`Source`], or a tuple of them.
pub(crate) trait Sources: Copy + Send + Sync + 'static {
    type Values;
    /// Gives each lane's values.
    fn read(self, rows: &[Row]) -> impl Fn(usize) -> Self::Values;
}

/// A [`Target`], or a tuple of them. Results are buffered, since a target may also be a source.
pub(crate) trait Targets: Copy + Send + Sync + 'static {
    type Values;
    type Buffer;
    const EMPTY: Self::Buffer;
    fn set(buffer: &mut Self::Buffer, lane: usize, values: Self::Values);
    fn write(self, rows: &mut [Row], buffer: &Self::Buffer, mask: u32);
}

impl<T: Lane> Sources for Source<T> {
    type Values = T;

    #[inline(always)]
    fn read(self, rows: &[Row]) -> impl Fn(usize) -> T {
        let first = self.0 as usize;
        let (low, high) = (&rows[first], &rows[first + T::WORDS as usize - 1]);
        move |lane| T::from_words(low.0[lane], high.0[lane])
    }
}

impl<T: Lane> Targets for Target<T> {
    type Values = T;
    type Buffer = [Row; 2];
    const EMPTY: [Row; 2] = [Row::ZERO; 2];

    #[inline(always)]
    fn set(buffer: &mut [Row; 2], lane: usize, value: T) {
        [buffer[0].0[lane], buffer[1].0[lane]] = value.to_words();
    }

    #[inline(always)]
    fn write(self, rows: &mut [Row], buffer: &[Row; 2], mask: u32) {
        rows[self.0 as usize].assign(&buffer[0], mask);
        if T::WORDS == 2 {
            rows[self.0 as usize + 1].assign(&buffer[1], mask);
        }
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: Sources),*> Sources for ($($name,)*) {
            type Values = ($($name::Values,)*);

            #[inline(always)]
            fn read(self, rows: &[Row]) -> impl Fn(usize) -> Self::Values {
                let each = ($(self.$index.read(rows),)*);
                move |lane| ($(each.$index(lane),)*)
            }
        }

        impl<$($name: Targets),*> Targets for ($($name,)*) {
            type Values = ($($name::Values,)*);
            type Buffer = ($($name::Buffer,)*);
            const EMPTY: Self::Buffer = ($($name::EMPTY,)*);

            #[inline(always)]
            fn set(buffer: &mut Self::Buffer, lane: usize, values: Self::Values) {
                $($name::set(&mut buffer.$index, lane, values.$index);)*
            }

            #[inline(always)]
            fn write(self, rows: &mut [Row], buffer: &Self::Buffer, mask: u32) {
                $(self.$index.write(rows, &buffer.$index, mask);)*
            }
        }
    )*};
}

tuples! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }

/// What an [`Op`] does. Mark it `#[inline(always)]`, so that it is compiled for each processor.
pub(crate) trait Body: Fn(&mut Context<'_>) -> Outcome + Send + Sync + 'static {}

impl<F: Fn(&mut Context<'_>) -> Outcome + Send + Sync + 'static> Body for F {}

/// The body, compiled for the widest vectors that this processor has.
pub(super) fn widest(body: impl Body) -> Op {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! with_features {
            ($($feature:tt)*) => {
                if $(is_x86_feature_detected!($feature))&&* {
                    // A closure has the features of the function that it is written in.
                    $(#[target_feature(enable = $feature)])*
                    fn compiled(body: impl Body) -> Op {
                        Box::new(move |context| body(context))
                    }
                    // SAFETY: this processor has each of the features.
                    return unsafe { compiled(body) };
                }
            };
        }
        with_features!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "bmi1" "bmi2" "lzcnt" "popcnt");
        with_features!("avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt");
    }
    Box::new(body)
}

/// Computes `f` for all 32 lanes, and keeps the results of the active ones.
#[inline(always)]
pub(super) fn all_lanes<S: Sources, T: Targets>(
    context: &mut Context<'_>,
    (targets, sources): (T, S),
    f: &impl Fn(S::Values) -> T::Values,
) {
    let mut buffer = T::EMPTY;
    {
        let values = sources.read(context.rows);
        for lane in 0..LANES {
            T::set(&mut buffer, lane, f(values(lane)));
        }
    }
    targets.write(context.rows, &buffer, context.mask);
}

//! A word for each thread of a warp.

#![allow(unsafe_code)]

use std::hint::black_box;

pub(crate) const LANES: usize = 32;
pub(super) const HALF: usize = LANES / 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct Row(pub [u32; LANES]);

impl Row {
    pub const ZERO: Self = Self([0; LANES]);

    #[inline(always)]
    pub fn from_fn(mut f: impl FnMut(usize) -> u32) -> Self {
        // `array::from_fn` is not always inlined, and would lose the caller's vector instructions.
        let mut row = Self::ZERO;
        for lane in 0..LANES {
            row.0[lane] = f(lane);
        }
        row
    }

    /// From a function of the half of the warp, and the lane within that.
    #[inline(always)]
    pub fn from_halves(f: impl Fn(usize, usize) -> u32) -> Self {
        let mut row = Self::ZERO;
        for lane in 0..HALF {
            row.0[lane] = f(0, lane);
        }
        for lane in 0..HALF {
            row.0[HALF + lane] = f(1, lane);
        }
        row
    }

    /// Takes the lanes of `mask` from `other`.
    #[inline(always)]
    pub fn assign(&mut self, other: &Self, mask: u32) {
        if mask == !0 {
            *self = *other;
        } else {
            // With 32 more uses of the caller's row, LLVM would no longer keep it in registers.
            let copy = *other;
            let other = black_box(&copy);
            let pick = |lane: usize| {
                let bits = u32::from(mask & 1 << lane != 0).wrapping_neg();
                other.0[lane] & bits | self.0[lane] & !bits
            };
            *self = Self::from_fn(pick);
        }
    }

    /// Whether each half of the warp counts up from its first value by `stride`.
    #[inline(always)]
    pub fn is_progression(&self, firsts: [u32; 2], stride: u32) -> bool {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has the feature.
            return unsafe { avx2::is_progression(self, firsts, stride) };
        }
        let step = |lane: usize| stride.wrapping_mul((lane % HALF) as u32);
        *self == Self::from_fn(|lane| firsts[lane / HALF].wrapping_add(step(lane)))
    }

    /// A bit for each lane that is not 0.
    #[inline(always)]
    pub fn nonzero(&self) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has the feature.
            return unsafe { avx2::nonzero(self) };
        }
        mask_of(|lane| self.0[lane] != 0)
    }
}

/// Every load, store and branch needs these, and LLVM vectorizes such reductions badly.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::Row;

    #[inline(always)]
    fn quarters(row: &Row) -> [__m256i; 4] {
        // SAFETY: both are 128 bytes, of any value.
        unsafe { std::mem::transmute(row.0) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn is_progression(row: &Row, firsts: [u32; 2], stride: u32) -> bool {
        let stride = _mm256_set1_epi32(stride as i32);
        let steps = _mm256_mullo_epi32(stride, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        let (quarters, mut differences) = (quarters(row), _mm256_setzero_si256());
        for half in 0..2 {
            let low = _mm256_add_epi32(_mm256_set1_epi32(firsts[half] as i32), steps);
            let high = _mm256_add_epi32(low, _mm256_slli_epi32::<3>(stride));
            differences = _mm256_or_si256(differences, _mm256_xor_si256(low, quarters[2 * half]));
            differences =
                _mm256_or_si256(differences, _mm256_xor_si256(high, quarters[2 * half + 1]));
        }
        _mm256_testz_si256(differences, differences) != 0
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn nonzero(row: &Row) -> u32 {
        let (quarters, mut zeros) = (quarters(row), 0);
        for (index, quarter) in quarters.into_iter().enumerate() {
            let is_zero = _mm256_cmpeq_epi32(quarter, _mm256_setzero_si256());
            zeros |= (_mm256_movemask_ps(_mm256_castsi256_ps(is_zero)) as u32) << (8 * index);
        }
        !zeros
    }
}

/// A bit for each lane that `f` holds for.
#[inline(always)]
pub(crate) fn mask_of(f: impl Fn(usize) -> bool) -> u32 {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= u32::from(f(lane)) << lane;
    }
    mask
}

/// The lanes of a mask, lowest first.
#[inline(always)]
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

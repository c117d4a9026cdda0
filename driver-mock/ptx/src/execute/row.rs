//! A word for each thread of a warp.

pub(crate) const LANES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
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

    /// Takes the lanes of `mask` from `other`.
    #[inline(always)]
    pub fn assign(&mut self, other: &Self, mask: u32) {
        if mask == !0 {
            *self = *other;
        } else {
            let pick = |lane: usize| {
                let (old, new) = (self.0[lane], other.0[lane]);
                if mask & 1 << lane != 0 { new } else { old }
            };
            *self = Self::from_fn(pick);
        }
    }

    /// A bit for each lane that is not 0.
    #[inline(always)]
    pub fn nonzero(&self) -> u32 {
        mask_of(|lane| self.0[lane] != 0)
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

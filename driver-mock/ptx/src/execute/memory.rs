//! One thread's loads, stores and atomics. Each checks its bounds, and records what it touched.
//!
//! Other threads, and the program itself, may write global memory at any time, so it is reached only
//! through raw pointers. A kernel that races reads what a GPU might: any of the values.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{AccessKind, Context, Outcome, Stop};
use crate::compile::Lane;
use crate::fault::{BadAccess, FaultKind};
use crate::syntax::Space;

/// The generic addresses of what is not global memory. A window's low 32 bits are 0.
pub(crate) mod window {
    pub const SHARED: u64 = 0x5001_0000_0000;
    pub const LOCAL: u64 = 0x5002_0000_0000;
    pub const PARAM: u64 = 0x5003_0000_0000;
    pub const WORKSPACE: u64 = 0x5004_0000_0000;
    pub const FUNCTIONS: u64 = 0x5100_0000_0000;
    /// The shared address of a block's first byte, as on an H100.
    pub const SHARED_START: u64 = 1024;
    /// Below that, cooperative groups have scratch space from here on. Measured.
    pub const SHARED_RESERVED: u64 = 0;

    pub fn of(space: super::Space) -> u64 {
        match space {
            super::Space::Shared => SHARED,
            super::Space::Local => LOCAL,
            super::Space::Param => PARAM,
            _ => 0,
        }
    }
}

/// An address operand.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// The rows of its base.
    pub low: u32,
    pub high: u32,
    pub offset: i64,
    /// `None` if it is generic.
    pub space: Option<Space>,
    /// Whether it counts from the function's frame.
    pub in_frame: bool,
    /// Tells this instruction from others nearby, which may use other regions.
    pub hint: u32,
}

impl Address {
    pub fn new(zero: u32, offset: i64, space: Option<Space>, hint: u32) -> Self {
        Self {
            low: zero,
            high: zero,
            offset,
            space,
            in_frame: false,
            hint,
        }
    }
}

/// What an atomic operation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Its result is not used.
    Reduce,
    /// It takes a number, as from a counter.
    Fetch,
    /// It exchanges or compares, as with a lock.
    Swap,
}

/// One thread's access.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub space: Space,
    /// Within its space.
    pub address: u64,
    lane: usize,
    hint: u32,
}

impl Place {
    pub fn at(space: Option<Space>, address: u64, lane: usize) -> Self {
        let (space, address) = resolve(space, address);
        Self {
            space,
            address,
            lane,
            hint: 0,
        }
    }

    pub fn plus(self, offset: u64) -> Self {
        let address = self.address.wrapping_add(offset);
        Self { address, ..self }
    }
}

#[inline(always)]
pub(super) fn resolve(space: Option<Space>, address: u64) -> (Space, u64) {
    let space = space.unwrap_or(match address & !0xffff_ffff {
        window::SHARED => Space::Shared,
        window::LOCAL => Space::Local,
        window::PARAM => Space::Param,
        _ => Space::Global,
    });
    match space {
        Space::Global | Space::Const => (Space::Global, address),
        _ => (space, address & 0xffff_ffff),
    }
}

impl Context<'_> {
    #[inline(always)]
    pub(super) fn displacement(&self, address: &Address) -> u64 {
        let frame = if address.in_frame { self.frame } else { 0 };
        (address.offset as u64).wrapping_add(frame.into())
    }

    /// Where bytes that are not local lie in the host's memory, if they may be touched so.
    #[inline(always)]
    pub(super) fn bytes(
        &mut self,
        space: Space,
        bytes: Range<u64>,
        kind: AccessKind,
        hint: u32,
    ) -> Option<*mut u8> {
        let (memory, span) = match space {
            Space::Global => {
                let touched = self.global.find(self.grid, bytes.clone(), hint)?;
                let offset = (bytes.start - touched.span.start) as usize;
                return Some(touched.region.host.wrapping_add(offset));
            }
            Space::Shared => {
                let span = self.grid.shared_start..window::SHARED_START + self.grid.shared_bytes;
                (self.block.shared.as_mut_ptr().cast::<u8>(), span)
            }
            Space::Param if !writes(kind) => {
                let parameters = &self.grid.launch.parameters;
                (parameters.as_ptr().cast_mut(), 0..parameters.len() as u64)
            }
            _ => return None,
        };
        let fits = span.start <= bytes.start && bytes.end <= span.end;
        fits.then(|| memory.wrapping_add((bytes.start - span.start) as usize))
    }

    /// Where one lane's address operand points.
    #[inline]
    pub fn place(&self, address: &Address, lane: usize) -> Place {
        let [low, high] = [address.low, address.high].map(|it| self.rows[it as usize].0[lane]);
        let at = u64::from_words(low, high).wrapping_add(self.displacement(address));
        Place {
            hint: address.hint,
            ..Place::at(address.space, at, lane)
        }
    }

    /// Reads for one thread. The place must be aligned to the size, or to 16 if that is less.
    #[inline]
    pub fn read(&mut self, place: Place, into: &mut [u8], kind: AccessKind) -> Outcome {
        let size = match kind {
            AccessKind::Poll => self.size_within(place, into.len()),
            _ => into.len(),
        };
        let (into, beyond) = into.split_at_mut(size);
        beyond.fill(0);
        match self.checked(place, into.len(), kind)? {
            // SAFETY: the bytes were checked, and are not the caller's.
            Some(at) => unsafe { at.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) },
            None => {
                for (byte, at) in into.iter_mut().zip(place.address as usize..) {
                    *byte = self.warp.local[at / 4].0[place.lane].to_le_bytes()[at % 4];
                }
            }
        }
        Ok(())
    }

    /// Writes for one thread, as [`Self::read`] reads.
    #[inline]
    pub fn write(&mut self, place: Place, from: &[u8], kind: AccessKind) -> Outcome {
        match self.checked(place, from.len(), kind)? {
            // SAFETY: the bytes were checked, and are not the caller's.
            Some(at) => unsafe { at.copy_from_nonoverlapping(from.as_ptr(), from.len()) },
            None => {
                for (byte, at) in from.iter().zip(place.address as usize..) {
                    let (word, shift) = (&mut self.warp.local[at / 4].0[place.lane], at % 4 * 8);
                    *word = *word & !(0xff << shift) | u32::from(*byte) << shift;
                }
            }
        }
        Ok(())
    }

    /// How many bytes of an atomic access lie in its allocation. libcu++ does an atomic of one byte
    /// on the whole word around it, even where the allocation ends within that word.
    fn size_within(&mut self, place: Place, size: usize) -> usize {
        let first = place.address..place.address.saturating_add(1);
        let touched =
            (place.space == Space::Global && size == 4 && place.address.is_multiple_of(4))
                .then(|| self.global.find(self.grid, first, place.hint));
        touched
            .flatten()
            .map_or(size, |it| (it.span.end - place.address).min(4) as usize)
    }

    /// Replaces 2, 4 or 8 bytes atomically, also for the program's own threads. Gives the old value.
    pub fn update(
        &mut self,
        place: Place,
        size: usize,
        purpose: Purpose,
        f: &dyn Fn(u64) -> u64,
    ) -> Outcome<u64> {
        self.check_alignment(place, size, AccessKind::Atomic)?;
        let within = self.size_within(place, size);
        let mut bytes = place.address..place.address.saturating_add(within as u64);
        let Some(at) = self.bytes(place.space, bytes.clone(), AccessKind::Atomic, place.hint)
        else {
            return Err(self.illegal(place, size, AccessKind::Atomic));
        };
        macro_rules! update {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the bytes were checked, and the host's address is aligned as the device's.
                let atomic = unsafe { <$atomic>::from_ptr(at.cast()) };
                let changed = |old: $word| Some(f(old.into()) as $word).filter(|new| *new != old);
                let (Ok(old) | Err(old)) = atomic.fetch_update(SeqCst, SeqCst, changed);
                (old.into(), u64::from(old ^ f(old.into()) as $word))
            }};
        }
        let (old, changed_bits): (u64, u64) = match size {
            _ if within < size => {
                let mut old = [0; 8];
                // SAFETY: that many bytes were checked.
                unsafe { at.copy_to_nonoverlapping(old.as_mut_ptr(), within) };
                let old = u64::from_le_bytes(old);
                let new = f(old) as u32;
                if new >> (8 * within) != 0 {
                    return Err(self.illegal(place, size, AccessKind::Atomic));
                }
                // SAFETY: as above.
                unsafe { at.copy_from_nonoverlapping(new.to_le_bytes().as_ptr(), within) };
                (old, old ^ u64::from(new))
            }
            2 => update!(AtomicU16, u16),
            4 => update!(AtomicU32, u32),
            8 => update!(AtomicU64, u64),
            _ => unreachable!("no atomic has {size} bytes"),
        };
        let (has_changed, is_used) = (changed_bits != 0, purpose != Purpose::Reduce);
        if place.space == Space::Global {
            let mut record = |kind, bytes| {
                let (recorder, span) = self.global.recorder(place.hint, kind);
                recorder.add(bytes, span);
            };
            match purpose {
                Purpose::Reduce => {}
                Purpose::Fetch if has_changed => record(AccessKind::Fetch, bytes.clone()),
                _ => record(AccessKind::Poll, bytes.clone()),
            }
            if purpose == Purpose::Swap && has_changed {
                // The rest of the word may be other variables, which it only puts back.
                let [low, high] = [changed_bits.trailing_zeros(), changed_bits.ilog2()];
                bytes = bytes.start + u64::from(low / 8)..bytes.start + u64::from(high / 8 + 1);
            }
            if has_changed || !is_used {
                record(AccessKind::Atomic, bytes);
            }
            self.warp.has_written |= has_changed;
        }
        if is_used && !has_changed {
            self.polled(place.address ^ old.rotate_left(32));
        }
        Ok(old)
    }

    /// Gives no pointer for local memory.
    #[inline]
    fn checked(&mut self, place: Place, size: usize, kind: AccessKind) -> Outcome<Option<*mut u8>> {
        self.check_alignment(place, size, kind)?;
        let bytes = place.address..place.address.saturating_add(size as u64);
        if place.space == Space::Local && bytes.end <= 4 * self.warp.local.len() as u64 {
            return Ok(None);
        }
        let Some(at) = self.bytes(place.space, bytes.clone(), kind, place.hint) else {
            return Err(self.illegal(place, size, kind));
        };
        if place.space == Space::Global && size > 0 {
            let (recorder, span) = self.global.recorder(place.hint, kind);
            recorder.add(bytes, span);
            self.warp.has_written |= writes(kind);
        }
        Ok(Some(at))
    }

    #[inline]
    pub fn check_alignment(&mut self, place: Place, size: usize, kind: AccessKind) -> Outcome {
        if place.address & (size.next_power_of_two().min(16) as u64 - 1) == 0 {
            return Ok(());
        }
        let misaligned = FaultKind::Misaligned(place.describe(size, kind));
        Err(self.fault_in(place.lane, misaligned))
    }

    fn illegal(&mut self, place: Place, size: usize, kind: AccessKind) -> Stop {
        let illegal = FaultKind::IllegalAddress(place.describe(size, kind));
        self.fault_in(place.lane, illegal)
    }
}

impl Place {
    fn describe(self, size: usize, kind: AccessKind) -> BadAccess {
        let address = match self.space {
            Space::Shared => self.address.wrapping_sub(window::SHARED_START),
            _ => self.address,
        };
        BadAccess {
            address,
            size: size as u32,
            writes: writes(kind),
            space: self.space,
        }
    }
}

pub(super) fn writes(kind: AccessKind) -> bool {
    matches!(kind, AccessKind::Write | AccessKind::Atomic)
}

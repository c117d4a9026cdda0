//! Loads, stores and atomics. Each checks its bounds, and records what it touched.
//!
//! Other threads, and the program itself, may write global memory at any time, so it is reached only
//! through raw pointers. A kernel that races reads what a GPU might: any of the values.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::global::Touched;
use super::{AccessKind, Context, LANES, Outcome, Row, Stop, lanes, mask_of};
use crate::compile::Lane;
use crate::fault::FaultKind;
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

/// A load or a store of a warp.
pub(crate) struct Transfer {
    pub address: Address,
    pub kind: AccessKind,
    /// A row for each part. A part is a word, or an element if that is smaller.
    pub rows: Box<[u32]>,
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
fn resolve(space: Option<Space>, address: u64) -> (Space, u64) {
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

/// Where a warp's accesses lie, all checked. An inactive lane has the first active one's.
enum Located {
    Same(*mut u8),
    /// One part after another, in all 32 lanes.
    Consecutive(*mut u8),
    /// Each at its offset from here.
    Apart(*mut u8),
    /// Whole words of local memory, from this one on.
    LocalRows(usize),
    /// In several regions, or not to be had.
    Elsewhere,
}

impl Context<'_> {
    #[inline(always)]
    pub fn load<P: Lane>(&mut self, transfer: &Transfer) -> Outcome {
        let mut offsets = Row::ZERO;
        let located = self.locate::<P>(transfer, &mut offsets);
        let read = |at: *mut u8, offset: usize| {
            // SAFETY: `locate` has checked the bytes of each part in each lane.
            unsafe { at.add(offset).cast::<P>().read_unaligned().to_words()[0] }
        };
        for (part, row) in transfer.rows.iter().enumerate() {
            let offset = part * size_of::<P>();
            let value = match located {
                Located::Same(at) => Row([read(at, offset); LANES]),
                Located::Consecutive(at) => Row::from_fn(|lane| read(at, lane * size_of::<P>())),
                Located::Apart(at) => Row::from_fn(|it| read(at, offsets.0[it] as usize + offset)),
                Located::LocalRows(first) => self.warp.local[first + part],
                Located::Elsewhere => return self.load_each::<P>(transfer),
            };
            self.rows[*row as usize].assign(&value, self.mask);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn store<P: Lane>(&mut self, transfer: &Transfer) -> Outcome {
        let mut offsets = Row::ZERO;
        let located = self.locate::<P>(transfer, &mut offsets);
        let write = |at: *mut u8, offset: usize, word| {
            // SAFETY: `locate` has checked the bytes of each part in each lane, for writing.
            unsafe { (at.add(offset).cast::<P>()).write_unaligned(P::from_words(word, 0)) }
        };
        for (part, row) in transfer.rows.iter().enumerate() {
            let (offset, value) = (part * size_of::<P>(), self.rows[*row as usize]);
            match located {
                Located::Same(at) => write(at, offset, value.0[self.mask.ilog2() as usize]),
                Located::Consecutive(at) => {
                    for lane in 0..LANES {
                        write(at, lane * size_of::<P>(), value.0[lane]);
                    }
                }
                Located::Apart(at) => {
                    for lane in lanes(self.mask) {
                        write(at, offsets.0[lane] as usize + offset, value.0[lane]);
                    }
                }
                Located::LocalRows(first) => {
                    self.warp.local[first + part].assign(&value, self.mask)
                }
                Located::Elsewhere => return self.store_each::<P>(transfer),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn locate<P: Lane>(&mut self, transfer: &Transfer, offsets: &mut Row) -> Located {
        let (address, first) = (&transfer.address, self.first_lane());
        let size = (transfer.rows.len() * size_of::<P>()) as u32;
        let [low, high] = [address.low, address.high].map(|row| {
            let row = &self.rows[row as usize];
            let mut active = Row([row.0[first]; LANES]);
            active.assign(row, self.mask);
            active
        });
        let (mut far, mut unequal, mut uneven) = (0, 0, 0);
        for lane in 0..LANES {
            far |= high.0[lane] ^ high.0[0];
            unequal |= low.0[lane] ^ low.0[0];
            uneven |= low.0[lane] ^ low.0[0].wrapping_add(lane as u32 * size);
        }
        let is_consecutive = uneven == 0 && low.0[0] < low.0[LANES - 1];
        let (mut least, mut most) = (low.0[0], low.0[LANES - 1]);
        if unequal != 0 && !is_consecutive {
            for lane in 0..LANES {
                (least, most) = (least.min(low.0[lane]), most.max(low.0[lane]));
            }
        }
        let base = u64::from_words(least, high.0[0]).wrapping_add(self.displacement(address));
        let (space, start) = resolve(address.space, base);
        if far != 0 || (start as u32 | unequal) & (size - 1) != 0 {
            return Located::Elsewhere;
        }
        if space == Space::Local {
            let fits = start as usize + size as usize <= 4 * self.warp.local.len();
            return match unequal == 0 && size_of::<P>() == 4 && fits {
                true => Located::LocalRows(start as usize / 4),
                false => Located::Elsewhere,
            };
        }
        let bytes = start..start.saturating_add(u64::from(most - least) + u64::from(size));
        let Some((at, touched)) = self.bytes(space, bytes.clone(), transfer.kind, address.hint)
        else {
            return Located::Elsewhere;
        };
        let is_whole = unequal == 0 || is_consecutive;
        let is_simple = unequal == 0 || (is_consecutive && transfer.rows.len() == 1);
        if !is_simple {
            *offsets = Row::from_fn(|lane| low.0[lane] - least);
        }
        if let Some(Touched {
            span, recorders, ..
        }) = touched
        {
            let recorder = &mut recorders[transfer.kind as usize];
            if is_whole {
                recorder.add(bytes, span);
            } else {
                let step = |it: usize| offsets.0[(it + 1) % LANES].wrapping_sub(offsets.0[it]);
                let ends = mask_of(|lane| step(lane) > size) | 1 << (LANES - 1);
                let mut from = 0;
                for last in lanes(ends) {
                    let end = start + u64::from(offsets.0[last]) + u64::from(size);
                    recorder.add(start + u64::from(offsets.0[from % LANES])..end, span);
                    from = last + 1;
                }
            }
            self.warp.has_written |= writes(transfer.kind);
        }
        match (is_simple, unequal) {
            (true, 0) => Located::Same(at),
            (true, _) => Located::Consecutive(at),
            (false, _) => Located::Apart(at),
        }
    }

    #[inline(always)]
    fn displacement(&self, address: &Address) -> u64 {
        let frame = if address.in_frame { self.frame } else { 0 };
        (address.offset as u64).wrapping_add(frame.into())
    }

    /// Where bytes that are not local lie in the host's memory, if they may be touched so.
    #[inline(always)]
    fn bytes(
        &mut self,
        space: Space,
        bytes: Range<u64>,
        kind: AccessKind,
        hint: u32,
    ) -> Option<(*mut u8, Option<&mut Touched>)> {
        let (memory, span) = match space {
            Space::Global => {
                let touched = self.global.find(self.grid, bytes.clone(), hint)?;
                let offset = (bytes.start - touched.span.start) as usize;
                return Some((touched.region.host.wrapping_add(offset), Some(touched)));
            }
            Space::Shared => {
                let span = window::SHARED_START..window::SHARED_START + self.grid.shared_bytes;
                (self.block.shared.as_mut_ptr().cast::<u8>(), span)
            }
            Space::Param if !writes(kind) => {
                let parameters = &self.grid.launch.parameters;
                (parameters.as_ptr().cast_mut(), 0..parameters.len() as u64)
            }
            _ => return None,
        };
        let fits = span.start <= bytes.start && bytes.end <= span.end;
        fits.then(|| {
            (
                memory.wrapping_add((bytes.start - span.start) as usize),
                None,
            )
        })
    }

    #[inline(never)]
    fn load_each<P: Lane>(&mut self, transfer: &Transfer) -> Outcome {
        let (size, mut bytes) = (size_of::<P>(), [0; 64]);
        for lane in lanes(self.mask) {
            let (place, bytes) = (
                self.place(&transfer.address, lane),
                &mut bytes[..size * transfer.rows.len()],
            );
            self.read(place, bytes, transfer.kind)?;
            for (row, part) in transfer.rows.iter().zip(bytes.chunks(size)) {
                let word = part.iter().rfold(0, |word, it| word << 8 | u32::from(*it));
                self.rows[*row as usize].0[lane] = P::from_words(word, 0).to_words()[0];
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn store_each<P: Lane>(&mut self, transfer: &Transfer) -> Outcome {
        let (size, mut bytes) = (size_of::<P>(), [0; 64]);
        for lane in lanes(self.mask) {
            let bytes = &mut bytes[..size * transfer.rows.len()];
            for (row, part) in transfer.rows.iter().zip(bytes.chunks_mut(size)) {
                part.copy_from_slice(&self.rows[*row as usize].0[lane].to_le_bytes()[..size]);
            }
            self.write(self.place(&transfer.address, lane), bytes, transfer.kind)?;
        }
        Ok(())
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

    /// Replaces 2, 4 or 8 bytes atomically, also for the program's own threads. Gives the old value.
    pub fn update(
        &mut self,
        place: Place,
        size: usize,
        is_polled: bool,
        f: &dyn Fn(u64) -> u64,
    ) -> Outcome<u64> {
        self.check_alignment(place, size, AccessKind::Atomic)?;
        let bytes = place.address..place.address.saturating_add(size as u64);
        let Some((at, touched)) =
            self.bytes(place.space, bytes.clone(), AccessKind::Atomic, place.hint)
        else {
            return Err(self.illegal(place, size, AccessKind::Atomic));
        };
        macro_rules! update {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the bytes were checked, and the host's address is aligned as the device's.
                let atomic = unsafe { <$atomic>::from_ptr(at.cast()) };
                let changed = |old: $word| Some(f(old.into()) as $word).filter(|new| *new != old);
                let result = atomic.fetch_update(SeqCst, SeqCst, changed);
                (result.unwrap_or_else(|old| old).into(), result.is_ok())
            }};
        }
        let (old, has_changed): (u64, _) = match size {
            2 => update!(AtomicU16, u16),
            4 => update!(AtomicU32, u32),
            8 => update!(AtomicU64, u64),
            _ => unreachable!("no atomic has {size} bytes"),
        };
        if let Some(Touched {
            span, recorders, ..
        }) = touched
        {
            if has_changed || !is_polled {
                recorders[AccessKind::Atomic as usize].add(bytes.clone(), span);
            }
            if is_polled {
                recorders[AccessKind::Poll as usize].add(bytes, span);
            }
            self.warp.has_written |= has_changed;
        }
        if is_polled && !has_changed {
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
        let Some((at, touched)) = self.bytes(place.space, bytes.clone(), kind, place.hint) else {
            return Err(self.illegal(place, size, kind));
        };
        if let Some(touched) = touched.filter(|_| size > 0) {
            touched.recorders[kind as usize].add(bytes, &touched.span);
            self.warp.has_written |= writes(kind);
        }
        Ok(Some(at))
    }

    #[inline]
    pub fn check_alignment(&mut self, place: Place, size: usize, kind: AccessKind) -> Outcome {
        if place.address & (size.next_power_of_two().min(16) as u64 - 1) == 0 {
            return Ok(());
        }
        let (address, size, writes, space) = place.describe(size, kind);
        let misaligned = FaultKind::Misaligned {
            address,
            size,
            writes,
            space,
        };
        Err(self.fault_in(place.lane, misaligned))
    }

    fn illegal(&mut self, place: Place, size: usize, kind: AccessKind) -> Stop {
        let (address, size, writes, space) = place.describe(size, kind);
        let illegal = FaultKind::IllegalAddress {
            address,
            size,
            writes,
            space,
        };
        self.fault_in(place.lane, illegal)
    }
}

impl Place {
    fn describe(self, size: usize, kind: AccessKind) -> (u64, u32, bool, Space) {
        let address = match self.space {
            Space::Shared => self.address.wrapping_sub(window::SHARED_START),
            _ => self.address,
        };
        (address, size as u32, writes(kind), self.space)
    }
}

fn writes(kind: AccessKind) -> bool {
    matches!(kind, AccessKind::Write | AccessKind::Atomic)
}

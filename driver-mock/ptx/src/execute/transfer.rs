//! Loads and stores of a whole warp. The more regular its addresses, the less work it is to check them.

#![allow(unsafe_code)]

use super::memory::{resolve, writes};
use super::row::HALF;
use super::{AccessKind, Address, Context, LANES, Outcome, Row, lanes};
use crate::compile::Lane;
use crate::syntax::Space;

const WARPS_AHEAD: usize = 6;

/// A load or a store of a warp.
pub(crate) struct Transfer {
    pub address: Address,
    pub kind: AccessKind,
    /// A row for each part. A part is a word, or an element if that is smaller.
    pub rows: Box<[u32]>,
}

/// Where a warp's accesses lie, all checked. An inactive lane has the first active one's.
enum Located {
    /// One place for each half of the warp. Blocks of 16 by 16 make halves common.
    Same([*mut u8; 2]),
    /// One part after another, in each half of the warp.
    Consecutive([*mut u8; 2]),
    /// Each at its offset from here.
    Apart(*mut u8),
    /// Whole words of local memory, from this one on.
    LocalRows(usize),
    /// In several regions, or not to be had.
    Elsewhere,
}

/// Warps run one after another, so the processor cannot overlap their misses by itself.
#[inline(always)]
fn prefetch(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    for line in [at, at.wrapping_add(64)] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing, and may have any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = at;
}

impl Context<'_> {
    #[inline(always)]
    pub fn load<P: Lane>(&mut self, transfer: &Transfer) -> Outcome {
        let read = |at: *mut u8, offset: usize| {
            // SAFETY: `coalesced` or `locate` has checked the bytes of each part in each lane.
            unsafe { at.add(offset).cast::<P>().read_unaligned().to_words()[0] }
        };
        if let Some((at, row)) = self.coalesced::<P>(transfer) {
            self.rows[row] = Row::from_fn(|lane| read(at, lane * size_of::<P>()));
            return Ok(());
        }
        let located = self.locate::<P>(transfer);
        for (part, row) in transfer.rows.iter().enumerate() {
            let (offset, offsets) = (part * size_of::<P>(), &self.warp.offsets);
            let value = match located {
                Located::Same(at) => Row::from_halves(|half, _| read(at[half], offset)),
                Located::Consecutive(at) => {
                    Row::from_halves(|half, lane| read(at[half], lane * size_of::<P>()))
                }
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
        let write = |at: *mut u8, offset: usize, word| {
            // SAFETY: as for a load, and they may be written.
            unsafe { (at.add(offset).cast::<P>()).write_unaligned(P::from_words(word, 0)) }
        };
        if let Some((at, row)) = self.coalesced::<P>(transfer) {
            let value = self.rows[row];
            (0..LANES).for_each(|lane| write(at, lane * size_of::<P>(), value.0[lane]));
            return Ok(());
        }
        let located = self.locate::<P>(transfer);
        for (part, row) in transfer.rows.iter().enumerate() {
            let (offset, value) = (part * size_of::<P>(), &self.rows[*row as usize]);
            match located {
                Located::Same(at) => {
                    for lane in lanes(self.mask) {
                        write(at[lane / HALF], offset, value.0[lane]);
                    }
                }
                Located::Consecutive(at) => {
                    for (at, half) in at.into_iter().zip(value.0.as_chunks::<HALF>().0) {
                        for (lane, word) in (*half).into_iter().enumerate() {
                            write(at, lane * size_of::<P>(), word);
                        }
                    }
                }
                Located::Apart(at) => {
                    for lane in lanes(self.mask) {
                        let own = self.warp.offsets.0[lane] as usize;
                        write(at, own + offset, value.0[lane]);
                    }
                }
                Located::LocalRows(first) => self.warp.local[first + part].assign(value, self.mask),
                Located::Elsewhere => return self.store_each::<P>(transfer),
            }
        }
        Ok(())
    }

    /// The commonest case: all lanes, one after another in global memory. Gives its one row too.
    #[inline(always)]
    fn coalesced<P: Lane>(&mut self, transfer: &Transfer) -> Option<(*mut u8, usize)> {
        let (address, size) = (&transfer.address, size_of::<P>() as u32);
        let (&[row], u32::MAX, false) = (&*transfer.rows, self.mask, address.in_frame) else {
            return None;
        };
        let (low, high) = (
            &self.rows[address.low as usize],
            &self.rows[address.high as usize],
        );
        let end = low.0[0].checked_add(LANES as u32 * size)?;
        let firsts = [low.0[0], end - HALF as u32 * size];
        if low.0[HALF] != firsts[1]
            || !low.is_progression(firsts, size)
            || !high.is_progression([high.0[0]; 2], 0)
        {
            return None;
        }
        let base = u64::from_words(low.0[0], high.0[0]).wrapping_add_signed(address.offset);
        let (Space::Global, start) = resolve(address.space, base) else {
            return None;
        };
        let bytes = start..start.checked_add(LANES as u64 * u64::from(size))?;
        let touched = self.global.find(self.grid, bytes.clone(), address.hint);
        let touched = touched.filter(|_| start.is_multiple_of(size.into()))?;
        touched.recorders[transfer.kind as usize].add(bytes, &touched.span);
        self.warp.has_written |= writes(transfer.kind);
        let offset = (start - touched.span.start) as usize;
        let at = touched.region.host.wrapping_add(offset);
        prefetch(at.wrapping_add(WARPS_AHEAD * LANES * size_of::<P>()));
        Some((at, row as usize))
    }

    #[inline(always)]
    fn locate<P: Lane>(&mut self, transfer: &Transfer) -> Located {
        let address = &transfer.address;
        let size = (transfer.rows.len() * size_of::<P>()) as u32;
        let partial;
        let (low, high) = if self.mask == !0 {
            (
                &self.rows[address.low as usize],
                &self.rows[address.high as usize],
            )
        } else {
            // Reading both kinds from memory keeps LLVM from taking the rows apart into scalars.
            partial = (self.active(address.low), self.active(address.high));
            let (low, high) = std::hint::black_box(&partial);
            (low, high)
        };
        if !high.is_progression([high.0[0]; 2], 0) {
            return Located::Elsewhere;
        }
        let (firsts, stride) = ([low.0[0], low.0[HALF]], low.0[1].wrapping_sub(low.0[0]));
        let (mut least, mut most) = (firsts[0].min(firsts[1]), firsts[0].max(firsts[1]));
        let mut low_bits = firsts[0] ^ firsts[1];
        let is_regular = (stride == 0 || (stride == size && self.mask == !0))
            && most <= u32::MAX - HALF as u32 * size
            && low.is_progression(firsts, stride);
        if is_regular {
            most += (HALF as u32 - 1) * stride;
        } else {
            for word in low.0 {
                (least, most) = (least.min(word), most.max(word));
                low_bits |= word ^ firsts[0];
            }
        }
        let is_simple = is_regular && (stride == 0 || transfer.rows.len() == 1);
        if !is_simple {
            self.warp.offsets = Row::from_fn(|lane| low.0[lane] - least);
        }
        let base = u64::from_words(least, high.0[0]).wrapping_add(self.displacement(address));
        let (space, start) = resolve(address.space, base);
        if (start as u32 | low_bits) & (size - 1) != 0 {
            return Located::Elsewhere;
        }
        if space == Space::Local {
            let fits = start as usize + size as usize <= 4 * self.warp.local.len();
            return match least == most && size_of::<P>() == 4 && fits {
                true => Located::LocalRows(start as usize / 4),
                false => Located::Elsewhere,
            };
        }
        let bytes = start..start.saturating_add(u64::from(most - least) + u64::from(size));
        let Some(at) = self.bytes(space, bytes.clone(), transfer.kind, address.hint) else {
            return Located::Elsewhere;
        };
        let halves = [firsts[0] - least, firsts[1] - least];
        if space == Space::Global {
            let (recorder, span) = self.global.recorder(address.hint, transfer.kind);
            let length = u64::from(stride) * (HALF as u64 - 1) + u64::from(size);
            if !is_regular {
                recorder.add_each(start, &self.warp.offsets, size, span);
            } else if bytes.end - start <= 2 * length {
                recorder.add(bytes, span);
            } else {
                recorder.add(start..start + length, span);
                recorder.add(bytes.end - length..bytes.end, span);
            }
            self.warp.has_written |= writes(transfer.kind);
        }
        let halves = [
            at.wrapping_add(halves[0] as usize),
            at.wrapping_add(halves[1] as usize),
        ];
        match (is_simple, stride) {
            (true, 0) => Located::Same(halves),
            (true, _) => Located::Consecutive(halves),
            (false, _) => Located::Apart(at),
        }
    }

    /// A row, with the first active lane's value in the inactive ones.
    #[inline(always)]
    fn active(&self, row: u32) -> Row {
        let row = &self.rows[row as usize];
        let mut active = Row([row.0[self.first_lane()]; LANES]);
        active.assign(row, self.mask);
        active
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
}

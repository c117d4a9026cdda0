//! What an operation works on, and how it hands control back.

use super::block::BlockState;
use super::global::Global;
use super::warp::WarpState;
use super::{Grid, LANES, Row};
use crate::fault::FaultKind;

/// The longest step of the clock, in cycles.
const MAX_CLOCK_STEP: u64 = 1 << 20;

/// Why the active lanes do not simply go on to the next operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// To a label.
    Jump(u32),
    /// The index of the call. The callee is in the warp's state.
    Call(u32),
    Return,
    Exit,
    /// Wait at a barrier.
    Barrier(u32),
    /// Count at a barrier, without waiting.
    Arrive(u32),
    /// Do the operation again, when the lanes that it names have each come to one like it.
    Converge,
    /// Do the operation again, when the whole warp has come to it.
    Align,
    /// Do the operation again, when it is this block's turn.
    Order,
    /// The fault is in the block's state.
    Fault,
}

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

pub(crate) struct Context<'a> {
    pub rows: &'a mut [Row],
    /// The active lanes. Never 0.
    pub mask: u32,
    /// The local address of the running function's frame.
    pub frame: u32,
    pub warp: &'a mut WarpState,
    pub block: &'a mut BlockState,
    pub global: &'a mut Global,
    pub grid: &'a Grid,
}

impl Context<'_> {
    #[inline(always)]
    pub fn first_lane(&self) -> usize {
        self.mask.trailing_zeros() as usize % LANES
    }

    /// Blames the first active lane.
    pub fn fault(&mut self, kind: FaultKind) -> Stop {
        self.fault_in(self.first_lane(), kind)
    }

    #[cold]
    pub fn fault_in(&mut self, lane: usize, kind: FaultKind) -> Stop {
        self.block.raised = Some((lane, kind));
        Stop::Fault
    }

    /// Comes before whatever another block could see the order of, such as an atomic.
    pub fn in_order(&self) -> Outcome {
        self.block.has_turn.then_some(()).ok_or(Stop::Order)
    }

    /// Comes first in an `.aligned` instruction that reads other lanes.
    pub fn aligned(&self) -> Outcome {
        (self.mask == self.warp.live)
            .then_some(())
            .ok_or(Stop::Align)
    }

    /// Writes one 64-bit value to the active lanes of two rows.
    pub fn splat(&mut self, row: usize, value: u64) {
        self.rows[row].assign(&Row([value as u32; LANES]), self.mask);
        self.rows[row + 1].assign(&Row([(value >> 32) as u32; LANES]), self.mask);
    }

    /// Notes what a poll saw. A loop whose polls see the same twice is spinning.
    pub fn polled(&mut self, seen: u64) {
        let mixed = (self.warp.polls.rotate_left(5) ^ seen).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.warp.polls = mixed | 1;
    }

    /// The block's clock, which is the same on every run. It speeds up as it is read, so that a wait
    /// for a second ends soon, but not in a block that polls, whose timeouts must not strike.
    pub fn clock(&mut self) -> u64 {
        let block = &mut *self.block;
        let step = if block.has_polled {
            0
        } else {
            block.clock / 16
        };
        block.clock += 32 + step.min(MAX_CLOCK_STEP);
        (self.grid.launch.id << 40).wrapping_add(block.clock)
    }
}

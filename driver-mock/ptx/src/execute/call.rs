//! Calls and returns.

use std::sync::Arc;

use super::{Context, LANES, Outcome, Row, lanes};
use crate::compile::{MAX_LOCAL_BYTES, Program, Slot};
use crate::fault::FaultKind;

/// A GPU's default stack is too small for anything near this.
const MAX_CALL_DEPTH: u32 = 1024;

/// A call that has not returned. Groups that part inside it share it.
pub(super) struct Frame {
    pub function: u32,
    /// Its local address.
    pub start: u32,
    call: u32,
    return_to: u32,
    caller: Option<Arc<Frame>>,
    depth: u32,
    /// In recursion, the rows of the function's outer call.
    saved: Vec<Row>,
}

impl Frame {
    pub fn depth(frame: &Option<Arc<Self>>) -> u32 {
        frame.as_ref().map_or(0, |it| it.depth)
    }
}

pub(super) fn enter(
    context: &mut Context<'_>,
    program: &Program,
    call: u32,
    pc: u32,
    caller: &Option<Arc<Frame>>,
) -> Outcome<Frame> {
    let (function, site) = (context.warp.callee, &program.calls[call as usize]);
    let callee = &program.functions[function as usize];
    let (parameters, results) = (&callee.signature.arguments, &callee.signature.results);
    if site.arguments.len() != parameters.len() || site.results.len() > results.len() {
        return Err(context.fault(FaultKind::BadCall));
    }
    let outer = &program.functions[caller.as_ref().map_or(0, |it| it.function) as usize];
    let tops = lanes(context.mask).map(|lane| context.stack_top(lane, outer.frame_bytes));
    let top = tops
        .take(if context.warp.stack.is_some() {
            LANES
        } else {
            1
        })
        .max();
    let start = top.unwrap_or_default().next_multiple_of(callee.frame_align);
    let depth = Frame::depth(caller) + 1;
    if depth > MAX_CALL_DEPTH {
        return Err(context.fault(FaultKind::StackOverflow));
    }
    context.grow_stack(start + callee.frame_bytes)?;
    let mut callers = std::iter::successors(caller.as_ref(), |it| it.caller.as_ref());
    let (mut saved, start) = (Vec::new(), start as u32);
    if callers.any(|it| it.function == function) {
        saved.extend(callee.rows.iter().map(|row| context.rows[*row as usize]));
    }
    let arguments = context.read_slots(context.frame, &site.arguments, parameters);
    context.write_slots(start, parameters, &site.arguments, &arguments);
    Ok(Frame {
        function,
        start,
        call,
        return_to: pc + 1,
        caller: caller.clone(),
        depth,
        saved,
    })
}

/// Gives the caller's place and frame.
pub(super) fn leave(
    context: &mut Context<'_>,
    program: &Program,
    frame: &Frame,
) -> (u32, Option<Arc<Frame>>) {
    let callee = &program.functions[frame.function as usize];
    let (from, to) = (
        &callee.signature.results,
        &program.calls[frame.call as usize].results,
    );
    let results = context.read_slots(frame.start, from, to);
    for (row, saved) in callee.rows.iter().zip(&frame.saved) {
        context.rows[*row as usize].assign(saved, context.mask);
    }
    if let Some(stack) = &mut context.warp.stack {
        lanes(context.mask).for_each(|lane| stack.0[lane] = stack.0[lane].min(frame.start));
    }
    let start = frame.caller.as_ref().map_or(0, |it| it.start);
    context.write_slots(start, to, from, &results);
    (frame.return_to, frame.caller.clone())
}

impl Context<'_> {
    /// Where a lane's stack ends, in a function whose frame has this size.
    pub fn stack_top(&self, lane: usize, frame_bytes: u64) -> u64 {
        let allocated = self.warp.stack.as_ref().map_or(0, |it| it.0[lane]);
        (u64::from(self.frame) + frame_bytes).max(allocated.into())
    }

    pub fn set_stack_top(&mut self, lane: usize, top: u64) -> Outcome {
        self.grow_stack(top)?;
        self.warp.stack.get_or_insert_with(|| Row::ZERO.into()).0[lane] = top as u32;
        Ok(())
    }

    fn grow_stack(&mut self, end: u64) -> Outcome {
        if end > MAX_LOCAL_BYTES {
            return Err(self.fault(FaultKind::StackOverflow));
        }
        let local = &mut self.warp.local;
        local.resize(local.len().max(end.div_ceil(4) as usize), Row::ZERO);
        Ok(())
    }

    pub fn slot(&mut self, frame: u32, slot: Slot) -> &mut [Row] {
        let rows = match slot.in_frame {
            true => &mut self.warp.local[frame as usize / 4..],
            false => &mut *self.rows,
        };
        &mut rows[slot.first as usize..][..slot.words as usize]
    }

    /// As much of each slot as its counterpart has room for.
    fn read_slots(&mut self, frame: u32, slots: &[Slot], counterparts: &[Slot]) -> Vec<Row> {
        let mut rows = Vec::new();
        for (slot, other) in slots.iter().zip(counterparts) {
            rows.extend(self.slot(frame, *slot).iter().take(other.words as usize));
        }
        rows
    }

    fn write_slots(&mut self, frame: u32, slots: &[Slot], counterparts: &[Slot], rows: &[Row]) {
        let (mask, mut rows) = (self.mask, rows.iter());
        for (slot, other) in slots.iter().zip(counterparts) {
            let words = self
                .slot(frame, *slot)
                .iter_mut()
                .take(other.words as usize);
            words
                .zip(&mut rows)
                .for_each(|(to, it)| to.assign(it, mask));
        }
    }
}

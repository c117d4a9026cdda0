//! Runs a warp. Its threads part into groups at a branch, and the group that is deepest in calls
//! and furthest back in the code runs first, until it meets another.

use std::cmp::Reverse;
use std::sync::Arc;

use super::call::{self, Frame};
use super::{Context, LANES, Row, Stop, lanes, mask_of};
use crate::compile::Program;

/// A warp lets the others run after this many turns of loops and calls.
const TIME_SLICE: u32 = 1024;

/// What lanes hand each other in a `shfl.sync` or the like.
#[derive(Clone)]
pub(crate) struct Exchange {
    /// Each lane's `membermask`.
    pub members: Row,
    pub values: [Row; 2],
    /// The lanes whose values these are.
    pub present: u32,
}

#[derive(Default)]
pub(crate) struct WarpState {
    pub index: usize,
    pub is_new: bool,
    /// The lanes that have not exited.
    pub live: u32,
    /// Local memory: a row for each word.
    pub local: Vec<Row>,
    /// Where each lane's part of the running load or store lies, from the lowest.
    pub offsets: Row,
    /// Where each lane's `alloca`s end, once there has been one.
    pub stack: Option<Box<Row>>,
    /// The lanes that must do the operation again, since their target is another.
    pub again: u32,
    pub callee: u32,
    /// A hash of what was polled since the last backward jump, or 0.
    pub polls: u64,
    /// Whether global memory was changed since the last poll.
    pub has_written: bool,
    /// How many threads had a true predicate at the last barrier, and how many had one at all.
    pub votes: (u32, u32),
    /// From the lanes that are converging.
    pub offered: Option<Box<Exchange>>,
    /// For the running group, once all its members have converged.
    pub gathered: Option<Arc<Exchange>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Ready,
    /// It polls in vain, and runs again on the warp's next turn.
    Spinning,
    Converging,
    Aligning,
    AtBarrier(u32),
}

#[derive(Clone, Default)]
struct Group {
    mask: u32,
    pc: u32,
    state: State,
    frame: Option<Arc<Frame>>,
    last_polls: u64,
    gathered: Option<Arc<Exchange>>,
}

/// Why a warp's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Finished,
    /// Its time slice is over.
    Busy,
    Spinning,
    AtBarrier(u32),
    Arrived(u32),
    Order,
    /// Its threads wait for each other.
    Deadlock,
    Fault(u32),
}

/// The groups of a warp, but for the one that is running.
#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

impl Groups {
    pub fn leave_barrier(&mut self) {
        for group in &mut self.0 {
            group.state = State::Ready;
        }
    }

    /// A lane that is furthest back, and where it is.
    pub fn hindmost(&self) -> Option<(usize, u32)> {
        let group = self.0.iter().min_by_key(|it| it.pc)?;
        let has_passed = matches!(group.state, State::AtBarrier(_));
        Some((lanes(group.mask).next()?, group.pc - u32::from(has_passed)))
    }

    pub fn run(&mut self, context: &mut Context<'_>, program: &Program) -> Turn {
        for group in self.0.iter_mut().filter(|it| it.state == State::Spinning) {
            group.state = State::Ready;
        }
        let (mut fuel, mut has_polled) = (TIME_SLICE, false);
        // A new warp's group never enters the list, which would cost a short kernel a tenth of its time.
        let mut group = Group {
            mask: context.warp.live,
            ..Group::default()
        };
        loop {
            if !std::mem::take(&mut context.warp.is_new) {
                let Some(next) = self.take_next() else { break };
                group = next;
            }
            let stop = self.advance(&mut group, context, program, &mut fuel);
            let pc = group.pc;
            // The usual end of a warp, which needs none of what follows.
            let is_end =
                stop == Some(Stop::Exit) || (stop == Some(Stop::Return) && group.frame.is_none());
            if is_end && context.mask == group.mask && self.0.is_empty() {
                return Turn::Finished;
            }
            if let Some(stop) = stop {
                self.split(&mut group, context, stop);
                if let Some(turn) = self.apply(&mut group, context, program, stop, &mut fuel) {
                    self.push(group);
                    return turn;
                }
            }
            let has_looped = matches!(stop, Some(Stop::Jump(_))) && group.pc <= pc;
            if has_looped && context.warp.polls != 0 {
                let polls = std::mem::take(&mut context.warp.polls);
                let has_written = std::mem::take(&mut context.warp.has_written);
                context.block.has_written |= has_written;
                (has_polled, context.block.has_polled) = (true, true);
                if std::mem::replace(&mut group.last_polls, polls) == polls && !has_written {
                    group.state = State::Spinning;
                }
            }
            if fuel == 0 && has_polled && group.state == State::Ready {
                // What it waits for may have to come from its own warp.
                (group.state, fuel, has_polled) = (State::Spinning, TIME_SLICE, false);
            }
            self.push(std::mem::take(&mut group));
            if matches!(stop, Some(Stop::Converge | Stop::Exit | Stop::Return)) {
                self.wake(context.warp);
            }
            if fuel == 0 {
                return Turn::Busy;
            }
        }
        let all = |state| self.0.iter().all(|it| it.state == state);
        match self.0.first().map(|it| it.state) {
            None => Turn::Finished,
            Some(state @ State::AtBarrier(barrier)) if all(state) => Turn::AtBarrier(barrier),
            _ if self.0.iter().any(|it| it.state == State::Spinning) => Turn::Spinning,
            _ => Turn::Deadlock,
        }
    }

    /// Runs a group until it stops, or comes to where another is.
    fn advance(
        &self,
        group: &mut Group,
        context: &mut Context<'_>,
        program: &Program,
        fuel: &mut u32,
    ) -> Option<Stop> {
        let ahead = (self.0.iter()).filter(|it| it.pc > group.pc && it.is_in_frame_of(group));
        let mut end = ahead
            .map(|it| it.pc as usize)
            .min()
            .unwrap_or(program.code.len());
        if group.gathered.is_some() {
            (context.warp.gathered, end) = (group.gathered.take(), group.pc as usize + 1);
        }
        context.mask = group.mask;
        context.frame = group.frame.as_ref().map_or(0, |it| it.start);
        let (code, mut pc) = (&program.code[..end], group.pc as usize);
        let mut steps = 0;
        let stop = loop {
            let Some(op) = code.get(pc) else {
                break None;
            };
            steps += 1;
            match op(context) {
                Ok(()) => pc += 1,
                Err(Stop::Jump(label)) if context.mask == group.mask => {
                    let target = program.labels[label as usize] as usize;
                    if target <= pc {
                        if *fuel == 1 || context.warp.polls != 0 {
                            break Some(Stop::Jump(label));
                        }
                        *fuel -= 1;
                    }
                    pc = target;
                }
                Err(stop) => break Some(stop),
            }
        };
        context.block.steps += steps;
        group.pc = pc as u32;
        stop
    }

    /// Leaves in the group only the lanes that stopped.
    fn split(&mut self, group: &mut Group, context: &mut Context<'_>, stop: Stop) {
        if context.mask == group.mask || matches!(stop, Stop::Order | Stop::Fault) {
            return;
        }
        let again = std::mem::take(&mut context.warp.again);
        let skipped = group.mask & !context.mask & !again;
        for (mask, pc) in [(again, group.pc), (skipped, group.pc + 1)] {
            if mask != 0 {
                self.push(Group {
                    mask,
                    pc,
                    ..group.clone()
                });
            }
        }
        group.mask = context.mask;
    }

    fn apply(
        &mut self,
        group: &mut Group,
        context: &mut Context<'_>,
        program: &Program,
        stop: Stop,
        fuel: &mut u32,
    ) -> Option<Turn> {
        match stop {
            Stop::Jump(label) => {
                let target = program.labels[label as usize];
                *fuel -= u32::from(target <= group.pc);
                group.pc = target;
            }
            Stop::Call(call) => {
                let Ok(frame) = call::enter(context, program, call, group.pc, &group.frame) else {
                    return Some(Turn::Fault(group.pc));
                };
                *fuel -= 1;
                group.pc = program.functions[frame.function as usize].entry;
                group.frame = Some(Arc::new(frame));
            }
            Stop::Return | Stop::Exit => {
                match group.frame.take().filter(|_| stop == Stop::Return) {
                    Some(frame) => (group.pc, group.frame) = call::leave(context, program, &frame),
                    None => context.warp.live &= !std::mem::take(&mut group.mask),
                }
            }
            Stop::Barrier(it) => (group.state, group.pc) = (State::AtBarrier(it), group.pc + 1),
            Stop::Arrive(barrier) => {
                group.pc += 1;
                return Some(Turn::Arrived(barrier));
            }
            Stop::Converge => group.state = State::Converging,
            Stop::Align => group.state = State::Aligning,
            Stop::Order => return Some(Turn::Order),
            Stop::Fault => return Some(Turn::Fault(group.pc)),
        }
        None
    }

    fn take_next(&mut self) -> Option<Group> {
        let ready = (self.0.iter().enumerate()).filter(|(_, it)| it.state == State::Ready);
        // Lanes that have converged take their values before they can be overtaken.
        let urgency = |it: &Group| {
            (
                it.gathered.is_none(),
                Reverse(Frame::depth(&it.frame)),
                it.pc,
            )
        };
        let (index, _) = ready.min_by_key(|(_, it)| urgency(it))?;
        Some(self.0.swap_remove(index))
    }

    fn push(&mut self, group: Group) {
        if group.mask == 0 {
            return;
        }
        let barrier = |it: &Group| matches!(it.state, State::AtBarrier(_)).then_some(it.state);
        let meets = |it: &&mut Group| {
            let is_beside = it.pc == group.pc && it.is_in_frame_of(&group);
            let is_plain = it.gathered.is_none() && group.gathered.is_none();
            is_beside && is_plain && barrier(it) == barrier(&group)
        };
        match self.0.iter_mut().find(meets) {
            Some(other) => {
                other.mask |= group.mask;
                other.state = barrier(&group).unwrap_or(State::Ready);
            }
            None => self.0.push(group),
        }
    }

    /// Wakes the lanes whose fellows have all converged or exited.
    fn wake(&mut self, warp: &mut WarpState) {
        let mut present = 0;
        for group in &mut self.0 {
            match group.state {
                State::Converging => present |= group.mask,
                State::Aligning if group.mask == warp.live => group.state = State::Ready,
                _ => {}
            }
        }
        let Some(offered) = warp.offered.as_deref().filter(|_| present != 0) else {
            return;
        };
        let members = &offered.members.0;
        let is_complete = |lane: usize| {
            let alike = present & mask_of(|other| members[other % LANES] == members[lane]);
            members[lane] & warp.live & !alike == 0
        };
        let complete = lanes(present).filter(|it| is_complete(*it));
        let complete = complete.fold(0, |mask, lane| mask | 1 << lane);
        if complete == 0 {
            return;
        }
        let gathered = Arc::new(Exchange {
            present,
            ..offered.clone()
        });
        for index in 0..self.0.len() {
            let mask = self.0[index].mask & complete;
            if mask != 0 {
                self.0[index].mask &= !mask;
                self.0.push(Group {
                    mask,
                    state: State::Ready,
                    gathered: Some(gathered.clone()),
                    ..self.0[index].clone()
                });
            }
        }
        self.0.retain(|it| it.mask != 0);
    }
}

impl Group {
    fn is_in_frame_of(&self, other: &Self) -> bool {
        self.frame.as_ref().map(Arc::as_ptr) == other.frame.as_ref().map(Arc::as_ptr)
    }
}

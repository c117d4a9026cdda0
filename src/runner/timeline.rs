//! The calls that order work, as they reached the driver, and what they order.
//!
//! This is plain reachability, with none of the clocks or pruning of a planner or of the model.

use std::collections::BTreeMap;

use super::SeenContext;
use crate::driver::{StreamHandle, StreamOptions};

/// A stream, as the driver knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane {
    pub(crate) handle: StreamHandle,
    /// `None` if the stream is dead, or is a default stream with no context to go by.
    pub(crate) context: Option<SeenContext>,
    /// `None` for a default stream.
    pub(crate) options: Option<StreamOptions>,
}

impl Lane {
    /// Whether work here follows earlier work there, with no event.
    fn follows(self, other: Self) -> bool {
        let blocks = |lane: Self| lane.options.is_none_or(|options| options.blocking);
        let has_legacy = [self.handle, other.handle].contains(&StreamHandle::LEGACY);
        self == other
            || self.context == other.context && has_legacy && blocks(self) && blocks(other)
    }
}

/// One dispatch of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub(crate) run: usize,
    pub(crate) op: usize,
    /// `None` is the host.
    pub(crate) lane: Option<Lane>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Launch(Launch),
    Record(Lane, usize),
    /// A stream, or else the host, waits for an event.
    Wait(Option<Lane>, usize),
    SynchronizeStream(Lane),
    SynchronizeContext(Option<SeenContext>),
}

/// A set of launches, by their order in time.
pub(crate) type Launches = u128;

/// Which launches are sure to be over when each launch starts, and when the calls end.
pub(crate) struct Reach {
    pub(crate) before: Vec<Launches>,
    pub(crate) at_end: Launches,
}

pub(crate) fn launches(calls: &[Call]) -> impl Iterator<Item = Launch> {
    calls.iter().filter_map(|call| match call {
        Call::Launch(launch) => Some(*launch),
        _ => None,
    })
}

impl Reach {
    /// There must be fewer launches than [`Launches`] has bits.
    pub(crate) fn of<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        // Everything queued so far, each with the launches that are over once it is.
        let mut queued: Vec<(Lane, Launches)> = Vec::new();
        let mut events = BTreeMap::new();
        let (mut before, mut host) = (Vec::new(), 0);
        for &call in calls {
            let over = |counts: &dyn Fn(Lane) -> bool| {
                let counted = queued.iter().filter(|(lane, _)| counts(*lane));
                counted.fold(host, |all, (_, over)| all | over)
            };
            let behind =
                |lane: Option<Lane>| over(&|other| lane.is_some_and(|it| it.follows(other)));
            let (lane, reached) = match call {
                Call::Launch(Launch { lane, .. }) => {
                    before.push(behind(lane));
                    (lane, behind(lane) | 1 << (before.len() - 1))
                }
                Call::Record(lane, event) => {
                    events.insert(event, behind(Some(lane)));
                    (Some(lane), behind(Some(lane)))
                }
                Call::Wait(lane, event) => (lane, behind(lane) | events.get(&event).unwrap_or(&0)),
                Call::SynchronizeStream(lane) if lane.handle == StreamHandle::LEGACY => {
                    (None, behind(Some(lane)))
                }
                Call::SynchronizeStream(lane) => (None, over(&|other| other == lane)),
                Call::SynchronizeContext(context) => (None, over(&|it| it.context == context)),
            };
            match lane {
                Some(lane) => queued.push((lane, reached)),
                None => host = reached,
            }
        }
        Self {
            before,
            at_end: host,
        }
    }
}

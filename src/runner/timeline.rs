//! The calls that order work, as they reached the driver, and what they order.
//!
//! This is plain reachability, with none of the clocks or pruning of a planner or of the model.

use std::collections::BTreeMap;

use super::seen::{SeenContext, SeenStream};
use crate::driver::StreamHandle;

impl SeenStream {
    /// Whether work here follows earlier work there, with no event.
    fn follows(self, other: Self) -> bool {
        let blocks = |stream: Self| stream.options.is_none_or(|options| options.blocking);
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
    pub(crate) stream: Option<SeenStream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrderingCall {
    Launch(Launch),
    Record(SeenStream, usize),
    /// A stream, or else the host, waits for an event.
    Wait(Option<SeenStream>, usize),
    SynchronizeStream(SeenStream),
    SynchronizeContext(Option<SeenContext>),
}

/// A set of launches, by their order in time.
pub(crate) type Launches = u128;

/// Which launches are sure to be over when each launch starts, and when the calls end.
pub(crate) struct Reach {
    pub(crate) before: Vec<Launches>,
    pub(crate) at_end: Launches,
}

pub(crate) fn launches(calls: &[OrderingCall]) -> impl Iterator<Item = Launch> {
    calls.iter().filter_map(|call| match call {
        OrderingCall::Launch(launch) => Some(*launch),
        _ => None,
    })
}

impl Reach {
    /// There must be fewer launches than [`Launches`] has bits.
    pub(crate) fn of<'a>(calls: impl IntoIterator<Item = &'a OrderingCall>) -> Self {
        // Everything queued so far, each with the launches that are over once it is.
        let mut queued: Vec<(SeenStream, Launches)> = Vec::new();
        let mut events = BTreeMap::new();
        let (mut before, mut host) = (Vec::new(), 0);
        for &call in calls {
            let over = |counts: &dyn Fn(SeenStream) -> bool| {
                let counted = queued.iter().filter(|(stream, _)| counts(*stream));
                counted.fold(host, |all, (_, over)| all | over)
            };
            let behind = |stream: Option<SeenStream>| {
                over(&|other| stream.is_some_and(|it| it.follows(other)))
            };
            let (stream, reached) = match call {
                OrderingCall::Launch(Launch { stream, .. }) => {
                    before.push(behind(stream));
                    (stream, behind(stream) | 1 << (before.len() - 1))
                }
                OrderingCall::Record(stream, event) => {
                    events.insert(event, behind(Some(stream)));
                    (Some(stream), behind(Some(stream)))
                }
                OrderingCall::Wait(stream, event) => {
                    (stream, behind(stream) | events.get(&event).unwrap_or(&0))
                }
                OrderingCall::SynchronizeStream(stream)
                    if stream.handle == StreamHandle::LEGACY =>
                {
                    (None, behind(Some(stream)))
                }
                OrderingCall::SynchronizeStream(stream) => (None, over(&|other| other == stream)),
                OrderingCall::SynchronizeContext(context) => {
                    (None, over(&|it| it.context == context))
                }
            };
            match stream {
                Some(stream) => queued.push((stream, reached)),
                None => host = reached,
            }
        }
        Self {
            before,
            at_end: host,
        }
    }
}

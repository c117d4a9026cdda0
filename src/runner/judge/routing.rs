//! Comparing NPP contexts, routes and the order of work with the contract.

use super::state::Judge;
use crate::ambient::NppStreamContext;
use crate::contract::StreamId;
use crate::contract::routing::{Origin, Route, conflict, dispatch_order, manual_event};
use crate::finding::Kind;
use crate::program::{Gpu, Op, Routing, Thread};
use crate::runner::observation::Routed;
use crate::runner::seen::SeenStream;
use crate::runner::timeline::{Launch, Launches, OrderingCall, Reach, launches};

/// The kind of a finding, and what follows the step in its message.
type Mismatch = Option<(Kind, String)>;

impl Judge {
    pub(super) fn compare_routing(&mut self, thread: Thread, step: &Routing, seen: Routed) {
        // A plan keeps its routes even if a run of it failed.
        self.contract.take_routes(thread, step);
        let mismatch = match (step, seen) {
            (
                &Routing::Npp(asked),
                Routed::Npp {
                    given,
                    attributes,
                    stream,
                },
            ) => {
                let wrong = self.wrong_npp_field(thread, asked, &given, attributes, stream);
                wrong.map(|what| (Kind::WrongNppContext, format!("gave {what}")))
            }
            (Routing::Route(op), Routed::To(stream)) => self.wrong_route(op, stream),
            (_, Routed::Waited(calls)) => (Reach::of(&calls).before != [0, 1])
                .then(|| (Kind::MissingWait, "did not order the two streams".into())),
            (
                Routing::Plan(ops),
                Routed::Ran {
                    calls,
                    whole,
                    wrong_bytes,
                },
            ) => {
                let mut ran = launches(&calls).filter(|_| whole);
                let bytes = if wrong_bytes {
                    ", and gave wrong bytes"
                } else {
                    ""
                };
                wrong_dispatch(ops, &calls, whole)
                    .or_else(|| {
                        Some(unordered(ops, &calls, whole)?)
                            .map(|(kind, what)| (kind, what + bytes))
                    })
                    .or_else(|| {
                        ran.find_map(|launch| self.wrong_route(&ops[launch.op], launch.stream))
                    })
                    .or_else(|| wrong_bytes.then(|| (Kind::Race, "gave wrong bytes".into())))
                    .or_else(|| whole.then(|| needless_wait(ops, &calls))?)
            }
            _ => None,
        };
        if let Some((kind, what)) = mismatch {
            let doing = match step {
                Routing::Plan(_) => "the plan".into(),
                Routing::Route(_) => "the library".into(),
                _ => self.doing(),
            };
            self.report(kind, format!("{doing} {what}"));
        }
    }

    fn wrong_npp_field(
        &self,
        thread: Thread,
        asked: Option<Gpu>,
        given: &NppStreamContext,
        attributes: [Option<i32>; 6],
        stream: SeenStream,
    ) -> Option<String> {
        let expected = self.contract.npp_stream(thread, asked)?;
        let flags = stream.options.map_or(0, |options| options.flags());
        let fields = [
            (
                "nCudaDeviceId",
                given.device,
                Some(expected.context.gpu().0 as i32),
            ),
            ("nMultiProcessorCount", given.multiprocessors, attributes[0]),
            (
                "nMaxThreadsPerMultiProcessor",
                given.max_threads_per_multiprocessor,
                attributes[1],
            ),
            (
                "nMaxThreadsPerBlock",
                given.max_threads_per_block,
                attributes[2],
            ),
            (
                "nSharedMemPerBlock",
                given.shared_memory_per_block as i32,
                attributes[3],
            ),
            (
                "nCudaDevAttrComputeCapabilityMajor",
                given.compute_capability_major,
                attributes[4],
            ),
            (
                "nCudaDevAttrComputeCapabilityMinor",
                given.compute_capability_minor,
                attributes[5],
            ),
            ("nReserved0", given.reserved, Some(0)),
        ];
        let wrong_number = |(name, given, right): (&str, i32, Option<i32>)| {
            let right = right.filter(|&right| right != given)?;
            Some(format!("{name} {given}, not {right}"))
        };
        let handle = stream.handle.raw();
        let wrong_stream = || {
            let given = self.handles.show_stream(handle);
            let is_wrong = !self.handles.is_stream(handle, expected.stream);
            is_wrong.then(|| format!("hStream {given}, not {}", expected.stream))
        };
        let wrong_flags = || {
            wrong_number((
                "nStreamFlags",
                given.stream_flags as i32,
                Some(flags as i32),
            ))
        };
        fields
            .into_iter()
            .find_map(wrong_number)
            .or_else(wrong_stream)
            .or_else(wrong_flags)
    }

    /// A route's stream has no name, so it is known by its context, its priority, and by being
    /// always the same and no other route's.
    fn wrong_route(&mut self, op: &Op, stream: Option<SeenStream>) -> Mismatch {
        let sent = |to: String| Some((Kind::WrongRoute, format!("sent `{op}` to {to}")));
        let (route, stream) = match (Route::of(op), stream) {
            (Some(route), Some(stream)) => (route, stream),
            (None, None) => return None,
            (None, Some(_)) => return sent("a stream, not to the host".into()),
            (Some(route), None) => return sent(format!("the host, not to {route}")),
        };
        let (origin, context) = self.contract.origin(route)?;
        let owner = stream
            .context
            .map(|seen| self.handles.recognise(seen, Some(context)));
        let identity = (stream.handle, context);
        let is_made = |route| matches!(self.contract.origin(route), Some((Origin::Made { .. }, _)));
        let mut routed = self.routed.iter().map(|(&route, &stream)| (route, stream));
        let sharer =
            routed.find(|&(other, its)| other != route && its == identity && is_made(other));
        let priority = stream.options.map_or(0, |options| options.priority);
        let actual = match (origin, sharer, owner) {
            (_, Some((other, _)), _) => {
                return Some((
                    Kind::WrongRoute,
                    format!("takes {route} and {other} to be one stream"),
                ));
            }
            (.., None) if !stream.handle.is_default() => "a destroyed stream".into(),
            (.., Some(owner)) if owner != context => format!("a stream in {owner}"),
            (Origin::Supplied(name), ..) => {
                let is_right = self
                    .handles
                    .is_stream(stream.handle.raw(), StreamId::Named(name));
                let actual = self.handles.show_stream(stream.handle.raw());
                return sent(format!("{actual}, not to {name}, which is {route}"))
                    .filter(|_| !is_right);
            }
            (Origin::Made { priority: asked }, ..) if asked != priority => {
                format!("a stream of priority {priority}")
            }
            _ if *self.routed.entry(route).or_insert(identity) != identity => {
                "another stream".into()
            }
            _ => return None,
        };
        sent(format!("{actual}, not to {route}"))
    }
}

/// A run that failed must have dispatched the start of the order.
fn wrong_dispatch(ops: &[Op], calls: &[OrderingCall], whole: bool) -> Mismatch {
    let order = dispatch_order(ops);
    let show = |order: &[usize]| format!("{:?}", Vec::from_iter(order.iter().map(|op| op + 1)));
    (0..Routing::RUNS).find_map(|run| {
        let in_run = launches(calls).filter(|launch| launch.run == run);
        let seen: Vec<_> = in_run.map(|launch| launch.op).collect();
        let is_right = order.starts_with(&seen) && (!whole || seen.len() == order.len());
        let what = || {
            format!(
                "dispatched operations {}, not {}",
                show(&seen),
                show(&order)
            )
        };
        (!is_right).then(|| (Kind::WrongDispatch, what()))
    })
}

/// For each launch, the earlier ones to which it is related.
fn related(ran: &[Launch], is_related: impl Fn(&Launch, &Launch) -> bool) -> Vec<Launches> {
    let earlier = |(count, later)| {
        let found = (0..count).filter(|&index| is_related(&ran[index], later));
        found.fold(0, |all, index| all | 1 << index)
    };
    ran.iter().enumerate().map(earlier).collect()
}

fn conflicts(ops: &[Op], ran: &[Launch]) -> Vec<Launches> {
    related(ran, |a, b| conflict(&ops[a.op], &ops[b.op]).is_some())
}

fn manual_events(ops: &[Op], ran: &[Launch]) -> Vec<Launches> {
    related(ran, |a, b| {
        a.run == b.run && manual_event(&ops[a.op], &ops[b.op]).is_some()
    })
}

/// The first pair that must be ordered and is not.
fn first_gap(needed: &[Launches], reach: &Reach) -> Option<(usize, usize)> {
    let missing = needed
        .iter()
        .zip(&reach.before)
        .map(|(needed, before)| needed & !before);
    let (later, missing) = missing.enumerate().find(|&(_, missing)| missing != 0)?;
    Some((missing.trailing_zeros() as usize, later))
}

fn unordered(ops: &[Op], calls: &[OrderingCall], whole: bool) -> Mismatch {
    let (ran, reach): (Vec<_>, _) = (launches(calls).collect(), Reach::of(calls));
    let show = |index: usize| format!("`{}` in run {}", ops[ran[index].op], ran[index].run + 1);
    let overtakes = |kind, needed: Vec<Launches>| {
        let (earlier, later) = first_gap(&needed, &reach)?;
        Some((
            kind,
            format!("lets {} overtake {}", show(later), show(earlier)),
        ))
    };
    let unfinished = (0..ran.len()).find(|index| whole && reach.at_end & 1 << index == 0);
    overtakes(Kind::Race, conflicts(ops, &ran))
        .or_else(|| overtakes(Kind::MissingWait, manual_events(ops, &ran)))
        .or_else(|| {
            Some((
                Kind::Race,
                format!(
                    "did not wait for {} before it said that all was done",
                    show(unfinished?)
                ),
            ))
        })
}

/// A wait without which every conflict is still ordered, and that no manual event asked for.
fn needless_wait(ops: &[Op], calls: &[OrderingCall]) -> Mismatch {
    let ran: Vec<_> = launches(calls).collect();
    let needed = conflicts(ops, &ran);
    calls.iter().enumerate().find_map(|(index, call)| {
        let &OrderingCall::Wait(stream, event) = call else {
            return None;
        };
        let (earlier, later) = (&calls[..index], &calls[index + 1..]);
        let waiter = launches(later).find(|launch| launch.stream == stream)?;
        let recorder = recorder_of(event, earlier).filter(|recorder| recorder.run == waiter.run);
        let is_manual =
            recorder.is_some_and(|it| manual_event(&ops[it.op], &ops[waiter.op]).is_some());
        let is_needless =
            !is_manual && first_gap(&needed, &Reach::of(earlier.iter().chain(later))).is_none();
        let what = || {
            format!(
                "makes `{}` wait needlessly in run {}",
                ops[waiter.op],
                waiter.run + 1
            )
        };
        is_needless.then(|| (Kind::NeedlessWait, what()))
    })
}

/// The launch behind which the event was last recorded.
fn recorder_of(event: usize, calls: &[OrderingCall]) -> Option<Launch> {
    calls
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, call)| match *call {
            OrderingCall::Record(stream, recorded) if recorded == event => {
                launches(&calls[..index])
                    .filter(|launch| launch.stream == Some(stream))
                    .last()
            }
            _ => None,
        })
}

#[cfg(test)]
#[path = "routing_tests.rs"]
mod tests;

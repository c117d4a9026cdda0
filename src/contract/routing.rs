//! What NPP contexts say, where operations go, and which must follow which.

use std::collections::BTreeMap;
use std::fmt;

use super::admit::{Admitted, about, refuse};
use super::{ContextId, Contract, CurrentStream, ObjectKind, Rule};
use crate::program::{Gpu, Name, Op, OpKind, Place, Routing, Thread, Verb};

/// One of a device's streams for routed operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    gpu: Gpu,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Named(Name),
    DeviceToHost,
    HostToDevice,
    Ring(u32),
    Compute,
}

/// Where a route's stream came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Made { priority: i32 },
    Supplied(Name),
}

pub(super) type Routes = BTreeMap<Route, Origin>;

impl Route {
    /// `None` for an operation on the host.
    pub(crate) fn of(op: &Op) -> Option<Self> {
        let by_kind = match op.kind {
            OpKind::DeviceToHost => Purpose::DeviceToHost,
            OpKind::HostToDevice => Purpose::HostToDevice,
            OpKind::AllReduce {
                ring,
                on_compute_stream: false,
                ..
            } => Purpose::Ring(ring),
            OpKind::AllReduce { .. } | OpKind::Compute => Purpose::Compute,
        };
        let purpose = op.stream.map_or(by_kind, Purpose::Named);
        op.gpu.map(|gpu| Self { gpu, purpose })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.purpose {
            Purpose::Named(name) => write!(f, "the stream named {name}"),
            Purpose::DeviceToHost => f.write_str("the D2H stream"),
            Purpose::HostToDevice => f.write_str("the H2D stream"),
            Purpose::Ring(ring) => write!(f, "the stream of ring {ring}"),
            Purpose::Compute => f.write_str("the compute stream"),
        }?;
        write!(f, " on {}", self.gpu)
    }
}

fn share(first: &Op, first_verb: Verb, second: &Op, second_verb: Verb) -> Option<Name> {
    let mut names = first.names(first_verb);
    names.find(|&name| second.names(second_verb).any(|other| other == name))
}

/// A buffer that one of the two writes, and the other reads or writes.
pub(crate) fn conflict(first: &Op, second: &Op) -> Option<Name> {
    use Verb::{Reads, Writes};
    let hazards = [(Writes, Reads), (Reads, Writes), (Writes, Writes)];
    hazards
        .into_iter()
        .find_map(|(ours, theirs)| share(first, ours, second, theirs))
}

/// A manual event that the first records, and the second awaits.
pub(crate) fn manual_event(first: &Op, second: &Op) -> Option<Name> {
    share(first, Verb::Records, second, Verb::Awaits)
}

/// The operations' places in the list, in the order in which they must be dispatched.
pub(crate) fn dispatch_order(ops: &[Op]) -> Vec<usize> {
    let ring = |op: &Op| match op.kind {
        OpKind::AllReduce { ring, .. } => Some(ring),
        _ => None,
    };
    let blocks = |first: &Op, second: &Op| {
        conflict(first, second)
            .or(manual_event(first, second))
            .is_some()
            || ring(first).is_some() && ring(first) == ring(second)
    };
    let mut left: Vec<_> = (0..ops.len()).collect();
    let next = || {
        let is_ready = |&at: &usize| {
            !left[..at]
                .iter()
                .any(|&op| blocks(&ops[op], &ops[left[at]]))
        };
        let mut places: Vec<_> = (0..left.len()).collect();
        places.sort_by_key(|&at| ops[left[at]].scheduling_priority);
        let first = places.into_iter().find(is_ready)?;
        Some(left.remove(first))
    };
    std::iter::from_fn(next).collect()
}

fn misnamed_event(ops: &[Op]) -> Option<String> {
    let mut recorded = Vec::new();
    for op in ops {
        if let Some(event) = op
            .names(Verb::Awaits)
            .find(|event| !recorded.contains(event))
        {
            return Some(format!("no earlier operation records {event}"));
        }
        for event in op.names(Verb::Records) {
            if recorded.contains(&event) {
                return Some(format!("{event} is recorded twice"));
            }
            recorded.push(event);
        }
    }
    None
}

impl Contract {
    /// The context and stream that an NPP context must stand for, if the step is to succeed.
    pub(crate) fn npp_stream(&self, thread: Thread, asked: Option<Gpu>) -> Option<CurrentStream> {
        let state = self.thread(thread);
        let current = state
            .top()
            .filter(|top| asked.is_none_or(|gpu| gpu == top.gpu()));
        let own = asked.map(|gpu| self.context_at(Place::Device(gpu), false));
        current.or(own).map(|context| state.stream_in(context))
    }

    /// A route's origin and its stream's context, once an operation has taken it.
    pub(crate) fn origin(&self, route: Route) -> Option<(Origin, ContextId)> {
        let origin = *self.routes.get(&route)?;
        let context = match origin {
            Origin::Supplied(stream) => self.context_of(stream)?,
            Origin::Made { .. } => self.context_at(Place::Device(route.gpu), false),
        };
        Some((origin, context))
    }

    fn context_of(&self, stream: Name) -> Option<ContextId> {
        match self.object(stream)?.kind {
            ObjectKind::Stream(context) => Some(context),
            _ => None,
        }
    }

    fn live_stream(&self, name: Name) -> Admitted<ContextId> {
        self.live_object(name)?;
        self.context_of(name)
            .map_or_else(|| about(name, "is not a stream"), Ok)
    }

    pub(super) fn admit_routing(&self, step: &Routing) -> Admitted {
        match *step {
            Routing::Wait { waiter, other } => self
                .live_stream(waiter)
                .and(self.live_stream(other))
                .map(drop),
            Routing::Supply { stream, ring } => {
                let context = self.live_stream(stream)?;
                let is_foreign = |name| self.object(name).is_some_and(|entry| entry.foreign);
                let route = ring_route(context, ring);
                if is_foreign(stream)
                    || matches!(context, ContextId::Named(name, _) if is_foreign(name))
                {
                    about(
                        stream,
                        "cannot be supplied: foreign code decides how long it lives",
                    )
                } else if self.routes.contains_key(&route) {
                    refuse(format!(
                        "{route} is in use already: supply it first, and once"
                    ))
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    /// Why the subject must refuse the step, if it must.
    pub(super) fn routing_refusal(&self, thread: Thread, step: &Routing) -> Option<String> {
        match step {
            Routing::Npp(asked) if self.npp_stream(thread, *asked).is_none() => {
                Some(format!("{thread} has no context, and so no current device"))
            }
            Routing::Plan(ops) => misnamed_event(ops).or_else(|| self.priority_conflict(ops)),
            _ => self.priority_conflict(step.ops()),
        }
    }

    fn priority_conflict(&self, ops: &[Op]) -> Option<String> {
        ops.iter().find_map(|op| {
            let (route, asked) = (Route::of(op)?, op.stream_priority?);
            let first = ops.iter().find(|op| Route::of(op) == Some(route))?;
            match self.routes.get(&route).copied().unwrap_or(made_for(first)) {
                Origin::Made { priority } if priority != asked => {
                    Some(format!("{route} has priority {priority}, not {asked}"))
                }
                _ => None,
            }
        })
    }

    /// Fixes the routes that a step takes or supplies, unless it must be refused.
    pub(crate) fn take_routes(&mut self, thread: Thread, step: &Routing) {
        if self.routing_refusal(thread, step).is_some() {
            return;
        }
        for op in step.ops() {
            if let Some(route) = Route::of(op) {
                self.routes.entry(route).or_insert(made_for(op));
            }
        }
        if let Routing::Supply { stream, ring } = *step
            && let Some(context) = self.context_of(stream)
        {
            self.routes
                .insert(ring_route(context, ring), Origin::Supplied(stream));
        }
    }

    /// The rules that a step tests, if it is refused or succeeds as it should.
    pub(super) fn routing_rules(
        &self,
        thread: Thread,
        step: &Routing,
        mut when: impl FnMut(bool, Rule),
    ) {
        let ops = step.ops();
        if self.routing_refusal(thread, step).is_some() {
            when(ops.is_empty(), Rule::NppNeedsDevice);
            return when(!ops.is_empty(), Rule::BadOperationIsRefused);
        }
        let npp = match *step {
            Routing::Npp(asked) => self.npp_stream(thread, asked),
            _ => None,
        };
        when(
            npp.is_some_and(|chosen| chosen.step.is_some()),
            Rule::NppFollowsStream,
        );
        let known = || ops.iter().filter_map(|op| self.routes.get(&Route::of(op)?));
        when(known().next().is_some(), Rule::RoutesAreCached);
        when(
            known().any(|origin| matches!(origin, Origin::Supplied(_))),
            Rule::UsesSuppliedStream,
        );
        let crosses = |related: fn(&Op, &Op) -> Option<Name>| {
            let mut pairs = ops.iter().flat_map(|a| ops.iter().map(move |b| (a, b)));
            pairs.any(|(a, b)| Route::of(a) != Route::of(b) && related(a, b).is_some())
        };
        when(crosses(conflict), Rule::ConflictsAreOrdered);
        when(crosses(manual_event), Rule::ManualEventsOrder);
        when(!dispatch_order(ops).is_sorted(), Rule::DispatchesByPriority);
    }
}

fn made_for(op: &Op) -> Origin {
    let priority = op.stream_priority.unwrap_or(0);
    Origin::Made { priority }
}

fn ring_route(context: ContextId, ring: u32) -> Route {
    Route {
        gpu: context.gpu(),
        purpose: Purpose::Ring(ring),
    }
}

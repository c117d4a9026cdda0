//! Plans: operations that are routed and ordered once, and run many times.

mod dispatch;
mod hazards;
mod waits;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use super::event::Event;
use super::instance::InstanceId;
use super::route::RouteBuilder;
use super::{Ambient, Error, Launch, Operation, Routed, Stream};
use crate::driver::EventHandle;
use hazards::Dependencies;

/// One operation of a plan waiting for another's event. Both go by their place in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The operation that waits.
    pub waiter: usize,
    /// The operation after which the event is recorded.
    pub recorder: usize,
    /// Whether the wait is for the recorder's work in the run before.
    pub previous_run: bool,
    /// Whether a manual event asked for it, and not a conflict.
    pub manual: bool,
}

/// Operations with their streams, their dispatch order, and the waits that order their conflicts.
///
/// Two operations conflict if one writes a buffer that the other reads or writes. Conflicts take
/// effect in list order, also from one run to the next, and no wait but a manual one is implied by
/// the others. Work outside the plan is the caller's to order, with [`streams`](Self::streams).
///
/// ```
/// # #[cfg(feature = "model")] {
/// # use ctxcheck::ambient::{Buffer, Error, Kind, Operation};
/// # use ctxcheck::driver::Device;
/// # let ambient = ctxcheck::ambient::Ambient::new(ctxcheck::driver::Model::new(2))?;
/// let (gpu, frame) = (Device(0), Buffer(1));
/// let mut plan = ambient.plan(&[
///     Operation::new(Kind::HostToDevice, gpu).writes(frame),
///     Operation::new(Kind::Compute, gpu).reads(frame),
/// ])?;
/// // The kernel waits for the upload, and the next run's upload waits for the kernel.
/// assert_eq!(plan.waits().len(), 2);
/// ambient.run_plan(&mut plan, |index, launch| {
///     println!("queue operation {index} on {:?}", launch.stream());
///     Ok::<_, Error>(())
/// })?;
/// # }
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
pub struct Plan {
    instance: InstanceId,
    /// Declared before the streams, which keep the events' contexts alive.
    _events: Vec<Event>,
    streams: Vec<Stream>,
    routes: Vec<Routed>,
    /// For each operation, its place in `routes`.
    route_of: Vec<usize>,
    /// For each operation, the event that all its waiters share.
    event_of: Vec<Option<EventHandle>>,
    order: Vec<usize>,
    waits: Vec<Wait>,
    last_run: LastRun,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRun {
    None,
    Whole,
    /// The events no longer cover all that was queued.
    CutShort,
}

impl Plan {
    /// The operations' places in the list, in the order in which they are dispatched.
    pub fn dispatch_order(&self) -> &[usize] {
        &self.order
    }

    /// The waits, in the order in which they are queued.
    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    /// Each stream that the plan launches on, once.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("dispatch_order", &self.order)
            .field("waits", &self.waits)
            .finish_non_exhaustive()
    }
}

impl Ambient {
    /// Routes and orders operations. Time and memory grow as operations times streams. On an
    /// error no stream has been added to the instance. The thread is left as it was.
    pub fn plan(&self, operations: &[Operation]) -> Result<Plan, Error> {
        let dependencies = Dependencies::of(operations)?;
        let mut router = RouteBuilder::new(self);
        let (routes, route_of) = route_all(&mut router, operations)?;
        let (streams, queue_of_route) = queues(&routes);
        let queue_of: Vec<_> = route_of
            .iter()
            .map(|&route| queue_of_route[route])
            .collect();
        let order = dispatch::order(operations, &dependencies);
        let waits = waits::plan(&order, &queue_of, streams.len() + 1, &dependencies);
        let (events, event_of) = self.make_events(&waits, &queue_of, &streams)?;
        router.commit();
        Ok(Plan {
            instance: self.id,
            _events: events,
            streams,
            routes,
            route_of,
            event_of,
            order,
            waits,
            last_run: LastRun::None,
        })
    }

    /// Makes each recorder's event, in the context of its stream.
    fn make_events(
        &self,
        waits: &[Wait],
        queue_of: &[usize],
        streams: &[Stream],
    ) -> Result<(Vec<Event>, Vec<Option<EventHandle>>), Error> {
        let mut recorders = vec![Vec::new(); streams.len()];
        for wait in waits {
            recorders[queue_of[wait.recorder] - 1].push(wait.recorder);
        }
        let (mut events, mut event_of) = (Vec::new(), vec![None; queue_of.len()]);
        let recording = streams.iter().zip(recorders);
        for (stream, recorders) in recording.filter(|(_, recorders)| !recorders.is_empty()) {
            self.backend.bound(stream.context, |_| {
                for recorder in recorders {
                    if event_of[recorder].is_none() {
                        let event = Event::new(&self.backend)?;
                        event_of[recorder] = Some(event.handle);
                        events.push(event);
                    }
                }
                Ok(())
            })?;
        }
        Ok((events, event_of))
    }

    /// Dispatches each operation, by calling `body` with its place in the list and its [`Launch`].
    /// The thread is left as it was.
    ///
    /// It returns once all is queued, and blocks only where a host operation has to wait. An error
    /// or a panic ends the run; the next run then first waits for what this one queued.
    pub fn run_plan<E: From<Error>>(
        &self,
        plan: &mut Plan,
        mut body: impl FnMut(usize, &Launch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_owns(plan.instance)?;
        if plan.last_run == LastRun::CutShort {
            self.synchronize_plan(plan)?;
        }
        let follows_a_run = plan.last_run == LastRun::Whole;
        plan.last_run = LastRun::CutShort;
        let mut waits = plan.waits.iter().peekable();
        for &operation in &plan.order {
            let routed = &plan.routes[plan.route_of[operation]];
            while let Some(wait) = waits.next_if(|wait| wait.waiter == operation) {
                let applies = follows_a_run || !wait.previous_run;
                if let Some(event) = plan.event_of[wait.recorder].filter(|_| applies) {
                    self.wait_on(routed.stream(), event)?;
                }
            }
            self.launch(routed, |launch| body(operation, launch))??;
            if let (Some(event), Some(stream)) = (plan.event_of[operation], routed.stream()) {
                self.on_stream(stream, |driver| driver.record_event(event, stream.handle))?;
            }
        }
        plan.last_run = LastRun::Whole;
        Ok(())
    }

    /// Blocks until the work on all the plan's streams is done.
    pub fn synchronize_plan(&self, plan: &Plan) -> Result<(), Error> {
        plan.streams.iter().try_for_each(|it| self.synchronize(it))
    }

    fn wait_on(&self, stream: Option<&Stream>, event: EventHandle) -> Result<(), Error> {
        match stream {
            Some(stream) => {
                self.on_stream(stream, |driver| driver.wait_event(stream.handle, event))
            }
            None => Ok(self.driver().synchronize_event(event)?),
        }
    }
}

/// The answer to each different request, and each operation's place among them.
fn route_all(
    router: &mut RouteBuilder<'_>,
    operations: &[Operation],
) -> Result<(Vec<Routed>, Vec<usize>), Error> {
    let (mut routes, mut route_of) = (Vec::new(), Vec::with_capacity(operations.len()));
    let mut seen = HashMap::new();
    for operation in operations {
        route_of.push(
            match seen.entry((operation.route(), operation.stream_priority)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let (route, priority) = new.key().clone();
                    routes.push(router.route(route, priority)?);
                    *new.insert(routes.len() - 1)
                }
            },
        );
    }
    Ok((routes, route_of))
}

/// The different streams, and each route's queue: the host's, or its stream's place plus one.
/// Communicators can be supplied with the same stream, so routes may share a queue.
fn queues(routes: &[Routed]) -> (Vec<Stream>, Vec<usize>) {
    let (mut streams, mut seen) = (Vec::new(), HashMap::new());
    let mut queue = |stream: &Stream| {
        *seen
            .entry((stream.handle, stream.context))
            .or_insert_with(|| {
                streams.push(stream.clone());
                streams.len()
            })
    };
    let queues = routes
        .iter()
        .map(|routed| routed.stream().map_or(waits::HOST, &mut queue));
    let queues = queues.collect();
    (streams, queues)
}

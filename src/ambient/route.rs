//! The stream of each route, and launching on it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, MutexGuard};

use super::{Ambient, Error, Operation, Ring, Stream};
use crate::driver::{Device, StreamHandle, StreamOptions};
use crate::sync::lock;

/// Where an operation goes. An instance has one stream for each route but the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// The calling thread, under whatever context it has.
    Host,
    /// The device's compute stream.
    Compute(Device),
    /// The device's stream for copies from the host.
    HostToDevice(Device),
    /// The device's stream for copies to the host.
    DeviceToHost(Device),
    /// The device's stream of this name.
    Named(Device, Arc<str>),
    /// The communicator's stream on the device.
    Communicator(Device, Ring),
}

impl Route {
    /// The device, or `None` for the host.
    pub fn device(&self) -> Option<Device> {
        match *self {
            Self::Host => None,
            Self::Compute(device)
            | Self::HostToDevice(device)
            | Self::DeviceToHost(device)
            | Self::Named(device, _)
            | Self::Communicator(device, _) => Some(device),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the host"),
            Self::Compute(device) => write!(f, "the compute stream of {device}"),
            Self::HostToDevice(device) => write!(f, "the H2D stream of {device}"),
            Self::DeviceToHost(device) => write!(f, "the D2H stream of {device}"),
            Self::Named(device, name) => write!(f, "the stream {name:?} of {device}"),
            Self::Communicator(device, Ring(ring)) => {
                write!(f, "the stream of ring {ring} on {device}")
            }
        }
    }
}

/// An operation's route, with its stream. Only [`Ambient::route`] and plans make one.
#[derive(Clone, Debug)]
pub struct Routed {
    route: Route,
    stream: Option<Stream>,
}

impl Routed {
    /// Where the operation goes.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The stream, or `None` for the host.
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }
}

/// What an operation is launched with. While it exists, its stream is current.
///
/// It comes only from a [`Routed`], so the stream that was analysed is the one launched on:
///
/// ```
/// # use ctxcheck::ambient::{Ambient, Error, Operation};
/// fn launch(ambient: &Ambient, operation: &Operation) -> Result<(), Error> {
///     ambient.launch(&ambient.route(operation)?, |_| ())
/// }
/// ```
///
/// ```compile_fail,E0308
/// # use ctxcheck::ambient::{Ambient, Error, Operation};
/// fn launch(ambient: &Ambient, operation: &Operation) -> Result<(), Error> {
///     ambient.launch(operation, |_| ())
/// }
/// ```
#[derive(Debug)]
pub struct Launch<'a>(&'a Routed);

impl Launch<'_> {
    /// Where the operation goes.
    pub fn route(&self) -> &Route {
        self.0.route()
    }

    /// The stream to queue the work on, or `None` for a host operation.
    pub fn stream(&self) -> Option<&Stream> {
        self.0.stream()
    }
}

pub(super) struct CachedStream {
    stream: Stream,
    /// As asked for, before the driver clamped it.
    priority: i32,
}

pub(super) type StreamCache = HashMap<Route, CachedStream>;

/// Routes operations all or nothing: the streams that it makes are cached only by `commit`.
pub(super) struct RouteBuilder<'a> {
    ambient: &'a Ambient,
    /// Unlocked before `made` is dropped, which may run the handler.
    cache: MutexGuard<'a, StreamCache>,
    made: StreamCache,
}

impl<'a> RouteBuilder<'a> {
    pub(super) fn new(ambient: &'a Ambient) -> Self {
        Self {
            ambient,
            cache: lock(&ambient.routes),
            made: StreamCache::new(),
        }
    }

    pub(super) fn route(&mut self, route: Route, priority: Option<i32>) -> Result<Routed, Error> {
        let Some(device) = route.device() else {
            let stream = None;
            return Ok(Routed { route, stream });
        };
        let stream = match self.cache.get(&route).or_else(|| self.made.get(&route)) {
            Some(cached) => match priority {
                Some(requested) if requested != cached.priority => {
                    return Err(Error::PriorityConflict {
                        route,
                        existing: cached.priority,
                        requested,
                    });
                }
                _ => cached.stream.clone(),
            },
            None => {
                let priority = priority.unwrap_or(0);
                let options = StreamOptions::default().priority(priority);
                let made = self.ambient.make_stream(device, options)?;
                let stream = made.clone();
                self.made
                    .insert(route.clone(), CachedStream { stream, priority });
                made
            }
        };
        let stream = Some(stream);
        Ok(Routed { route, stream })
    }

    pub(super) fn commit(mut self) {
        self.cache.extend(self.made.drain());
    }
}

impl Ambient {
    /// Finds an operation's stream, making it on first use. Routed streams are non-blocking, are
    /// shared by all threads, and live as long as the instance. The thread is left as it was.
    pub fn route(&self, operation: &Operation) -> Result<Routed, Error> {
        let mut router = RouteBuilder::new(self);
        let routed = router.route(operation.route(), operation.stream_priority)?;
        router.commit();
        Ok(routed)
    }

    /// Runs `body` with the routed stream current, and then puts back what the thread had.
    /// It orders nothing: a [`Plan`](super::Plan) does.
    pub fn launch<T>(
        &self,
        routed: &Routed,
        body: impl FnOnce(&Launch<'_>) -> T,
    ) -> Result<T, Error> {
        self.with_internal_scope(routed.stream(), || body(&Launch(routed)))
    }

    /// Makes `stream` the communicator's stream on its device, in place of one that routing would make.
    pub fn supply_communicator(&self, ring: Ring, stream: &Stream) -> Result<(), Error> {
        self.check_owns(stream.instance)?;
        if stream.handle == StreamHandle::PER_THREAD {
            return Err(Error::PerThreadRoute);
        }
        let priority = self.priority(stream)?;
        let route = Route::Communicator(stream.device, ring);
        let mut cache = lock(&self.routes);
        let cached = cache.entry(route.clone()).or_insert_with(|| CachedStream {
            stream: stream.clone(),
            priority,
        });
        match cached.stream == *stream {
            true => Ok(()),
            false => Err(Error::RouteTaken(route)),
        }
    }
}

//! What the caller says about an operation, and the rules that route it.

use std::sync::Arc;

use super::Route;
use crate::driver::{Address, Device};

/// Where an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// On the calling thread.
    Host,
    /// On a stream of this device.
    Device(Device),
}

impl From<Device> for Place {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}

/// Names a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ring(pub u32);

/// What an operation does, as far as routing cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Anything that has no stream of its own.
    Compute,
    /// A copy from the host to the device.
    HostToDevice,
    /// A copy from the device to the host.
    DeviceToHost,
    /// An all-reduce into another buffer.
    AllReduce {
        /// Its communicator.
        ring: Ring,
        /// Whether it stays on the compute stream.
        on_compute_stream: bool,
    },
    /// An all-reduce into its own input.
    AllReduceInPlace {
        /// Its communicator.
        ring: Ring,
        /// Whether it stays on the compute stream.
        on_compute_stream: bool,
    },
}

impl Kind {
    /// A collective's communicator, and whether it stays on the compute stream.
    pub(super) fn collective(self) -> Option<(Ring, bool)> {
        match self {
            Self::Compute | Self::HostToDevice | Self::DeviceToHost => None,
            Self::AllReduce {
                ring,
                on_compute_stream,
            }
            | Self::AllReduceInPlace {
                ring,
                on_compute_stream,
            } => Some((ring, on_compute_stream)),
        }
    }
}

/// Names a piece of memory, by any number. Pieces that overlap must share one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer(pub u64);

impl From<Address> for Buffer {
    fn from(start: Address) -> Self {
        Self(start.0)
    }
}

/// A piece of work, described so that it can be routed and ordered. The work itself is a closure,
/// given to [`launch`](super::Ambient::launch) or [`run_plan`](super::Ambient::run_plan).
///
/// ```
/// use ctxcheck::ambient::{Kind, Operation, Route};
/// use ctxcheck::driver::Device;
///
/// let upload = Operation::new(Kind::HostToDevice, Device(0));
/// assert_eq!(upload.route(), Route::HostToDevice(Device(0)));
/// assert_eq!(upload.on_stream("io").route(), Route::Named(Device(0), "io".into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Operation {
    pub(super) kind: Kind,
    place: Place,
    stream: Option<Arc<str>>,
    pub(super) stream_priority: Option<i32>,
    pub(super) scheduling_priority: i32,
    pub(super) reads: Vec<Buffer>,
    pub(super) writes: Vec<Buffer>,
    pub(super) records: Vec<Arc<str>>,
    pub(super) waits_for: Vec<Arc<str>>,
}

impl Operation {
    /// An operation on a device or on the host, which accesses no buffer yet.
    pub fn new(kind: Kind, place: impl Into<Place>) -> Self {
        Self {
            kind,
            place: place.into(),
            stream: None,
            stream_priority: None,
            scheduling_priority: 0,
            reads: Vec::new(),
            writes: Vec::new(),
            records: Vec::new(),
            waits_for: Vec::new(),
        }
    }

    /// Adds a buffer that it reads.
    pub fn reads(mut self, buffer: impl Into<Buffer>) -> Self {
        self.reads.push(buffer.into());
        self
    }

    /// Adds a buffer that it writes, and perhaps also reads.
    pub fn writes(mut self, buffer: impl Into<Buffer>) -> Self {
        self.writes.push(buffer.into());
        self
    }

    /// Sends it to the stream of this name on its device, whatever its kind.
    pub fn on_stream(mut self, name: impl Into<Arc<str>>) -> Self {
        self.stream = Some(name.into());
        self
    }

    /// Requires its stream to have this priority; lower is more urgent. Without this, it takes
    /// the stream as it is, and a new stream gets 0.
    pub fn stream_priority(mut self, priority: i32) -> Self {
        self.stream_priority = Some(priority);
        self
    }

    /// Of a plan's operations that are ready, the lowest is dispatched first. The default is 0.
    pub fn scheduling_priority(mut self, priority: i32) -> Self {
        self.scheduling_priority = priority;
        self
    }

    /// Records a manual event after it.
    pub fn records(mut self, event: impl Into<Arc<str>>) -> Self {
        self.records.push(event.into());
        self
    }

    /// Makes it wait for a manual event, which an earlier operation of the plan records.
    pub fn waits_for(mut self, event: impl Into<Arc<str>>) -> Self {
        self.waits_for.push(event.into());
        self
    }

    /// Where it goes. The first rule that matches wins.
    pub fn route(&self) -> Route {
        let Place::Device(device) = self.place else {
            return Route::Host;
        };
        match (&self.stream, self.kind, self.kind.collective()) {
            (Some(name), ..) => Route::Named(device, name.clone()),
            (_, Kind::DeviceToHost, _) => Route::DeviceToHost(device),
            (_, Kind::HostToDevice, _) => Route::HostToDevice(device),
            (.., Some((ring, false))) => Route::Communicator(device, ring),
            _ => Route::Compute(device),
        }
    }
}

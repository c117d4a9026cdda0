//! What the recorder can ask of a backend. None of it counts as a driver call.

use driver_mock::ThreadId;

use crate::driver::{
    Address, ContextHandle, Device, Driver, DriverError, EventHandle, StreamHandle,
};
use crate::finding::{Finding, Kind};
use crate::program::{Gpu, Thread};
use crate::runner::observation::{Effect, Stack};
use crate::runner::seen::SeenContext;

/// Something that its owner must destroy or free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    /// A private one.
    Context(ContextHandle),
    Stream(StreamHandle),
    Event(EventHandle),
    Memory(Address),
    Pinned(Address),
}

impl Resource {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Context(_) => "context",
            Self::Stream(_) => "stream",
            Self::Event(_) => "event",
            Self::Memory(_) | Self::Pinned(_) => "allocation",
        }
    }
}

/// A stream, an event or an allocation.
#[derive(Clone, Copy)]
pub(crate) struct LiveResource {
    pub(crate) resource: Resource,
    pub(crate) gpu: Gpu,
    /// `None` for stream-ordered memory.
    pub(crate) context: Option<SeenContext>,
}

pub(crate) enum Event {
    Effect(Effect),
    /// Nobody had destroyed or freed it when its context ended.
    EndedWithContext(Resource),
}

/// A driver for one program, which knows what is alive in it.
pub(crate) trait TrackedDriver: Send + Sync {
    fn driver(&self) -> &dyn Driver;

    /// `step` is the number, from 1, and the thread of one of the program's own steps.
    fn begin_step(&self, step: Option<(u64, Thread)>);

    fn call_failed(&self, _error: DriverError) {}

    fn thread_exited(&self, _thread: ThreadId) {}

    /// What has happened since the last time.
    fn take_events(&self) -> Vec<Event>;

    /// The calling thread's current context, even if it is destroyed.
    fn top(&self) -> Option<SeenContext>;

    /// The calling thread's stack, as far as it can be seen without disturbing it.
    fn stack(&self) -> Stack;

    /// The whole stack of a thread that is about to exit.
    fn last_stack(&self) -> Stack {
        self.stack()
    }

    fn live_contexts(&self) -> Vec<SeenContext>;

    fn live_context(&self, context: ContextHandle) -> Option<SeenContext> {
        let mut live = self.live_contexts().into_iter();
        live.find(|it| it.handle == context.raw())
    }

    fn live_resources(&self) -> Vec<LiveResource>;

    /// How many retains the device's primary context has.
    fn retain_count(&self, device: Device) -> u32;

    /// The context of a created stream, if that stream is alive.
    fn stream_owner(&self, stream: StreamHandle) -> Option<SeenContext>;

    /// The device of the device memory that holds `address`.
    fn memory_device(&self, address: Address) -> Option<Gpu>;

    /// `cuStreamGetCtx`, but with any error or misuse put down to `call`.
    fn stream_context_for(
        &self,
        call: &'static str,
        stream: StreamHandle,
    ) -> Result<ContextHandle, DriverError>;

    /// Destroys all that is still alive, if it would outlast the program.
    fn clean_up(&self) {}
}

pub(crate) fn unmatched_release(device: Device) -> Effect {
    let message = format!("the library released primary({device}), which it had not retained");
    Finding::new(Kind::UnmatchedRelease, message).into()
}

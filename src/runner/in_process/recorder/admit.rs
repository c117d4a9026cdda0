//! What happens around a call: the injected fault, the refusal of stale handles, and the books.

use driver_mock::ThreadId;

use super::{Recorder, Result};
use crate::driver::{
    Address, ContextHandle, Device, Driver, DriverError, EventHandle, Status, StreamHandle,
    StreamOptions,
};
use crate::program::Gpu;
use crate::runner::in_process::books::{Resource, ResourceEntry};
use crate::runner::{Effect, SeenContext};

/// No handle has this value. It stands for the per-thread stream of one of the subject's threads.
const NAMELESS_STREAM: usize = 0;

impl Recorder {
    /// Every call starts here, and fails here if it is the chosen one.
    pub(super) fn enter(&self, call: &'static str) -> Result<&dyn Driver> {
        if self.by_subject {
            let mut state = self.state();
            if state.is_closed {
                return Err(DriverError::new(call, Status::DEINITIALIZED));
            }
            // Calls on the subject's own threads come in no fixed order, so they are not counted.
            if state.fault_in.is_none() || state.stepper != Some(ThreadId::current()) {
                return Ok(self.backend());
            }
            let fails = state.fault_in == Some(1);
            state.fault_in = state.fault_in.filter(|_| !fails).map(|left| left - 1);
            if fails {
                state.failed_call = Some(call);
                state.has_injected = true;
                return Err(DriverError::new(call, Status::UNKNOWN));
            }
        }
        Ok(self.backend())
    }

    /// The current context, for a call that needs a live one.
    pub(super) fn live_top(&self, call: &'static str) -> Result<SeenContext> {
        let top = self.backend().current_context();
        let top = top.map_err(|error| DriverError::new(call, error.status))?;
        let top = top.ok_or(DriverError::new(call, Status::INVALID_CONTEXT))?;
        let books = &mut self.state().books;
        let live = books.live_context(top);
        live.ok_or_else(|| books.stale(call, "context", Status::CONTEXT_IS_DESTROYED))
    }

    /// A released primary context can still be bound. A destroyed private one cannot.
    pub(super) fn require_context(&self, call: &'static str, context: ContextHandle) -> Result {
        let books = &mut self.state().books;
        match books.contexts.get(&context) {
            Some(entry) if entry.seen.primary || entry.references > 0 => Ok(()),
            _ => Err(books.stale(call, "context", Status::INVALID_CONTEXT)),
        }
    }

    /// Starts a call that takes a stream, and gives that stream's context.
    pub(super) fn enter_on(&self, call: &'static str, stream: StreamHandle) -> Result<SeenContext> {
        self.enter(call)?;
        self.owner(call, stream)
    }

    pub(super) fn owner(&self, call: &'static str, stream: StreamHandle) -> Result<SeenContext> {
        if stream.is_default() {
            return self.live_top(call);
        }
        self.state().books.require(call, Resource::Stream(stream))
    }

    pub(super) fn on_stream(
        &self,
        call: &'static str,
        stream: StreamHandle,
    ) -> Result<&dyn Driver> {
        self.enter_on(call, stream).map(|_| self.backend())
    }

    /// Starts a call that queues work.
    pub(super) fn queue(&self, call: &'static str, stream: StreamHandle) -> Result<SeenContext> {
        let owner = self.enter_on(call, stream)?;
        let mut state = self.state();
        let is_anothers =
            stream == StreamHandle::PER_THREAD && state.stepper != Some(ThreadId::current());
        let landed = if is_anothers {
            NAMELESS_STREAM
        } else {
            stream.raw()
        };
        state.books.effects.push(Effect::Queued(landed, owner));
        Ok(owner)
    }

    pub(super) fn transfer(
        &self,
        call: &'static str,
        stream: StreamHandle,
        queue: impl FnOnce() -> Result,
    ) -> Result {
        self.queue(call, stream)?;
        let step = self.state().step;
        match self.experiment() {
            Some(mut experiment) => experiment.transfer(self.backend(), (step, stream), queue),
            None => queue(),
        }
    }

    pub(super) fn allocated(&self, memory: Address, bytes: usize) -> Result<Address> {
        if let Some(mut experiment) = self.experiment()
            && let Some(context) = self.top()
        {
            experiment.allocated(self.backend(), context, memory, bytes)?;
        }
        Ok(memory)
    }

    pub(super) fn require_event(&self, call: &'static str, event: EventHandle) -> Result {
        self.state()
            .books
            .require(call, Resource::Event(event))
            .map(drop)
    }

    pub(super) fn make<T: Copy>(
        &self,
        call: &'static str,
        options: Option<StreamOptions>,
        make: impl FnOnce(&dyn Driver) -> Result<T>,
        resource: fn(T) -> Resource,
    ) -> Result<T> {
        let backend = self.enter(call)?;
        let context = self.live_top(call)?;
        let made = make(backend)?;
        let entry = ResourceEntry {
            context,
            owed: self.by_subject,
            outlives_context: false,
            options,
        };
        self.state().books.add(resource(made), entry);
        Ok(made)
    }

    /// Starts a call that gives a resource back. One that is made to fail settles the debt.
    pub(super) fn enter_to_destroy(&self, call: &'static str, resource: Resource) -> Result {
        self.enter(call).map(drop).inspect_err(|_| {
            let mut state = self.state();
            state.failed_to_give_back = true;
            let resources = &mut state.books.resources;
            resources
                .entry(resource)
                .and_modify(|entry| entry.owed = false);
        })
    }

    pub(super) fn destroy(&self, call: &'static str, resource: Resource) -> Result {
        self.enter_to_destroy(call, resource)?;
        match resource {
            Resource::Stream(stream) if stream.is_default() => {}
            // The driver itself refuses an address that it does not know.
            Resource::Memory(_) | Resource::Pinned(_) => {}
            _ => drop(self.state().books.require(call, resource)?),
        }
        self.destroy_in_backend(resource)?;
        self.state().books.remove(resource);
        Ok(())
    }

    pub(super) fn note_context(
        &self,
        context: ContextHandle,
        device: Device,
        primary: bool,
    ) -> ContextHandle {
        let seen = SeenContext {
            handle: context.raw(),
            gpu: Gpu(device.0),
            primary,
        };
        self.state()
            .books
            .add_reference(context, seen, self.by_subject);
        context
    }

    /// Starts a call that gives a context back. One that is made to fail settles the debt.
    pub(super) fn enter_to_give_back(
        &self,
        call: &'static str,
        context: Option<ContextHandle>,
    ) -> Result {
        self.enter(call).map(drop).inspect_err(|_| {
            let mut state = self.state();
            state.failed_to_give_back = true;
            if let Some(entry) = context.and_then(|one| state.books.contexts.get_mut(&one)) {
                entry.forgiven += 1;
            }
        })
    }

    pub(super) fn gave_back(&self, context: ContextHandle) {
        let dead = self
            .state()
            .books
            .remove_reference(context, self.by_subject);
        self.discard(dead);
    }
}

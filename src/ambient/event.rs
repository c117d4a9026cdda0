//! Events, and making one stream wait for another.

use std::sync::Arc;

use super::instance::Backend;
use super::{Ambient, Error, Stream};
use crate::driver::{DriverError, EventHandle};

/// An event of the context that was current when it was made. That context must outlive it.
pub(super) struct Event {
    backend: Arc<Backend>,
    pub(super) handle: EventHandle,
}

impl Event {
    pub(super) fn new(backend: &Arc<Backend>) -> Result<Self, DriverError> {
        Ok(Self {
            handle: backend.driver.create_event()?,
            backend: backend.clone(),
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Waits that are already queued still hold.
        let backend = &self.backend;
        backend.report(backend.driver.destroy_event(self.handle));
    }
}

impl Ambient {
    /// Makes later work on `waiter` wait for all that has been queued on `other` so far. The two
    /// may be on different devices. The host does not block, and the thread is left as it was.
    pub fn wait_for(&self, waiter: &Stream, other: &Stream) -> Result<(), Error> {
        self.check_usable(waiter.instance, waiter.context)?;
        self.check_usable(other.instance, other.context)?;
        if waiter == other {
            return Ok(());
        }
        // An event can be waited for anywhere, but recorded only in its own context.
        let event = self.backend.bound(other.context, |driver| {
            let event = Event::new(&self.backend)?;
            driver.record_event(event.handle, other.handle)?;
            Ok(event)
        })?;
        self.on_stream(waiter, |driver| {
            driver.wait_event(waiter.handle, event.handle)
        })
    }
}

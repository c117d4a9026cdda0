//! What the ledger knows of objects' lives. Nothing here is a driver call.

use crate::Model;
use crate::check::{LifetimeEvent, ObjectInContext};

impl Model {
    /// Starts keeping events for [`take_lifetime_events`](Self::take_lifetime_events).
    pub fn log_lifetimes(&mut self) {
        self.checker.ledger.lifetime_events.get_or_insert_default();
    }

    /// What was made and what ended since this was last asked, oldest first.
    pub fn take_lifetime_events(&mut self) -> Vec<LifetimeEvent> {
        let events = self.checker.ledger.lifetime_events.as_mut();
        events.map(std::mem::take).unwrap_or_default()
    }

    /// Every context, stream, event, module and allocation that has been made and has not ended.
    pub fn live_objects(&self) -> impl Iterator<Item = ObjectInContext> {
        self.checker.ledger.live_objects()
    }
}

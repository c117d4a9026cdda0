//! Follows the copies of pinned memory, and the writes to it, that the host has not waited for.

use std::ops::Range;
use std::sync::Arc;

use super::{Checker, Queued};
use crate::Buffer;
use crate::check::access::{Conflict, MemoryAccess};
use crate::check::clock::{Clock, Epoch};
use crate::check::downloads::Download;
use crate::check::ledger::Moment;
use crate::check::order::Order;
use crate::check::races::{Check, race};
use crate::check::shadow::Entry;
use crate::check::violation::{Access, Action};
use crate::check::watch::Watch;

impl Checker {
    /// Whether an earlier write may be unordered with an access that has just been checked.
    pub fn races_with_a_write(&mut self, queued: Queued, access: &MemoryAccess) -> bool {
        let clocks = self.order.at(&self.streams[queued.stream].position.clock);
        let live = self.ledger.memory_at(access.addresses.start, Moment::NOW);
        let conflicts = live.map_or(Vec::new(), |live| access.conflicts(live, clocks));
        let mut earlier = conflicts.iter().map(|it| &it.access);
        !self.races.is_up_to_date() || earlier.any(|it| it.certain && it.action.writes())
    }

    /// Watches the pinned memory of a copy, from when [`work_finished`](Self::work_finished) names `op`.
    pub fn watch(
        &mut self,
        op: u64,
        queued: Queued,
        access: &MemoryAccess,
        allocation: (Arc<dyn Buffer>, Range<u64>),
    ) {
        let evidence = Arc::new(self.describe(Some(queued), access, None));
        let copy = Entry::new(queued.epoch, evidence);
        let dropped = self.watches.add(op, copy, access.clone(), allocation);
        self.forget_copy(dropped.map(|it| it.copy.epoch));
    }

    fn forget_copy(&mut self, dropped: Option<Epoch>) {
        if dropped.is_some_and(|epoch| !self.order.may_be_done(epoch)) {
            self.ledger.forgot("unawaited copies of pinned memory");
        }
    }

    /// Follows a download by `queued`, or else by the kernel that has just run as its `op`.
    pub fn add_download(&mut self, queued: Option<Queued>, download: Download) {
        let place = queued.map(|it| (it.epoch, it.number));
        let place = place.or_else(|| self.races.place_of(download.op));
        if let Some(place) = place.filter(|(epoch, _)| !self.order.is_done(*epoch)) {
            let dropped = self.downloads.add(download, place);
            self.forget_copy(dropped.map(|it| it.epoch));
        }
    }

    pub fn protect_downloads(&mut self) {
        self.downloads.protect();
    }

    pub fn download_at(&self, access: &MemoryAccess) -> Option<&Download> {
        Some(&self.downloads.find(access)?.download)
    }

    pub fn is_watched(&self, access: &MemoryAccess) -> bool {
        self.watches.has(access)
    }

    /// Keeps the place of a store, for any copy whose bytes turn out to have changed.
    pub fn note_store(&mut self, access: &MemoryAccess, is_in_stream_order: bool) {
        let store = (!is_in_stream_order).then(|| self.describe(None, access, None));
        self.watches.store(access, store.as_ref());
    }

    /// Whether a download of these bytes was queued before each host function that is running, and
    /// is ordered before none.
    pub fn host_functions_overtake(&self, access: &MemoryAccess) -> bool {
        self.downloads.find(access).is_some_and(|it| {
            let overtakes =
                |(op, clock): &(u64, Clock)| *op > it.download.op && !clock.covers(it.epoch);
            self.host_functions.iter().all(overtakes)
        })
    }

    /// Lets the host have these bytes, as its access is known.
    pub fn unprotect(&mut self, access: &MemoryAccess) {
        self.downloads.end(|it| it.download.bytes.overlaps(access));
    }

    /// The host may be polling these bytes, and so may follow the download that writes them.
    pub fn host_may_poll(&mut self, access: &MemoryAccess) {
        if let Some(flag) = self.downloads.find(access) {
            self.races.may_follow(flag.number + 1);
        }
    }

    pub fn work_finished(&mut self, op: u64) {
        self.watches.start(op);
        self.downloads.protect();
    }

    /// Ends each blocked wait whose work is now all done.
    pub fn unblock(&mut self, op: u64) {
        let count = self.blocked.len();
        self.blocked
            .retain_mut(|(left, _)| !(left.remove(&op) && left.is_empty()));
        if self.blocked.len() < count {
            self.end_awaited();
        }
    }

    pub fn check_in_host_function(&mut self, access: &MemoryAccess) {
        let check = Check {
            evidence: self.describe(None, access, None),
            access: access.clone(),
            epoch: None,
            anyway: None,
        };
        let no_stream = Clock::default();
        let mut clocks = self.order.at(&no_stream);
        clocks.host = self
            .blocked
            .first()
            .map_or(clocks.host, |(_, before)| before);
        self.races
            .check(check, clocks, (&mut self.ledger, &self.history));
    }

    /// The host function `op`, whose clock is under `key`, may use the bytes of earlier copies.
    pub fn host_function_starts(&mut self, op: u64, key: u64) {
        let Some(saved) = self.saved.remove(&key) else {
            return;
        };
        let precedes = |watch: &Watch| saved.clock.covers(watch.copy.epoch);
        // Summing would open the pages of a download, and another thread could read them unseen.
        self.watches
            .forget(|it| precedes(it) && self.downloads.find(&it.bytes).is_some());
        // Summing again at every later one would take quadratic time.
        self.end_watches(|_, it| precedes(it) && (it.host_function.is_some() || it.has_changed()));
        self.watches.pause(op, precedes);
        self.host_functions.push((op, saved.clock));
    }

    pub fn host_function_finished(&mut self, op: u64) {
        self.host_functions.retain(|(running, _)| *running != op);
        self.watches.resume(op);
    }

    /// Stops following what the host has now waited for.
    pub(super) fn end_awaited(&mut self) {
        self.downloads.end(|it| self.order.is_done(it.epoch));
        self.end_watches(|order, watch| order.is_done(watch.copy.epoch));
    }

    /// Stops watching bytes that are about to change for a reason that the checker knows.
    pub fn unwatch(&mut self, access: &MemoryAccess) {
        let span = access.span();
        self.end_watches(|_, watch| {
            let watched = watch.bytes.span();
            watched.start < span.end && span.start < watched.end
        });
    }

    /// Stops watching the copies whose first address `fits`.
    pub fn unwatch_where(&mut self, fits: impl Fn(u64) -> bool) {
        self.end_watches(|_, watch| fits(watch.bytes.addresses.start));
    }

    pub(super) fn end_watches(&mut self, is_over: impl Fn(&Order, &Watch) -> bool) {
        for Watch {
            copy, bytes, store, ..
        } in self.watches.end(|watch| is_over(&self.order, watch))
        {
            let no_stream = Clock::default();
            let clocks = self.order.at(&no_stream);
            let change = Access {
                may_follow: self.races.flag_limit(clocks),
                ..store.unwrap_or_else(|| Access {
                    // The store came at some time before the call that noticed it.
                    number: copy.access.number + 1,
                    ..self.describe(None, &MemoryAccess::new(Action::Change, 0, 0), None)
                })
            };
            let conflict = Conflict {
                precedes_host_function: clocks.before_host_function.covers(copy.epoch),
                access: copy.access,
                addresses: bytes.span(),
            };
            if let Some(live) = self.ledger.memory_at(bytes.addresses.start, Moment::NOW) {
                let race = race(conflict, &change, &live.object, &self.history);
                self.ledger.report(race);
            }
        }
    }
}

//! Follows the order of all queued work, and checks each access against the earlier ones.

use std::ops::Range;
use std::sync::Arc;

use super::access::{Conflict, MemoryAccess};
use super::history::History;
use super::ledger::Ledger;
use super::order::{Clock, Epoch, Order, StreamClock};
use super::shadow::Entry;
use super::violation::{Access, Action, Name, Race, Violation};
use super::watch::{Watch, Watches};
use crate::{Buffer, Map};

/// One access can race with many. The surest and latest are reported.
const MAX_RACES_OF_ONE_ACCESS: usize = 4;

/// Something that can be waited for.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// All that has been queued on the stream with this index.
    Stream(usize),
    /// What was last saved under this key: an event's record, say.
    Saved(u64),
}

#[derive(Default)]
struct Stream {
    /// None for one that the model keeps for itself.
    name: Option<Name>,
    position: StreamClock,
    entry: Option<u64>,
}

#[derive(Default)]
struct SavedClock {
    clock: Clock,
    entry: Option<u64>,
}

/// Work that has been put in order, and whose accesses are still to be checked.
#[derive(Clone, Copy)]
pub(crate) struct Queued {
    stream: usize,
    epoch: Epoch,
    number: u64,
}

#[derive(Default)]
pub(crate) struct Checker {
    pub ledger: Ledger,
    order: Order,
    streams: Vec<Stream>,
    saved: Map<u64, SavedClock>,
    history: History,
    watches: Watches,
}

impl Checker {
    pub fn open_stream(&mut self, index: usize) {
        if self.streams.len() <= index {
            self.streams.resize_with(index + 1, Stream::default);
        }
    }

    pub fn name_stream(&mut self, index: usize, name: Name) {
        self.streams[index].name = Some(name);
    }

    pub fn close_stream(&mut self, index: usize) {
        self.order
            .close(std::mem::take(&mut self.streams[index]).position);
    }

    pub fn forget_saved(&mut self, key: u64) {
        self.saved.remove(&key);
    }

    pub fn context_ended(&mut self, context: u64) {
        // Its pinned memory is about to go, whichever streams are copying it.
        self.end_watches(|_, _| true);
        for handle in self.ledger.context_ended(context) {
            self.forget_saved(handle);
        }
    }

    /// Adds to `clock` what `source` stands for, and gives its entry if that was worth drawing.
    fn learn(&self, clock: &mut Clock, source: Source) -> Option<u64> {
        match source {
            Source::Stream(index) => {
                let Stream {
                    position, entry, ..
                } = &self.streams[index];
                self.order
                    .lags(clock, position)
                    .then(|| clock.join(&position.clock))
                    .and(*entry)
            }
            Source::Saved(key) => self.saved.get(&key).and_then(|saved| {
                clock.join(&saved.clock);
                saved.entry
            }),
        }
    }

    /// Makes `clock` follow each source, as drawn on `stream` or on the host.
    fn learn_all(
        &mut self,
        clock: &mut Clock,
        stream: Option<usize>,
        sources: impl Iterator<Item = Source>,
    ) {
        for source in sources {
            if let Some(awaited) = self.learn(clock, source) {
                self.note(stream, Some(awaited));
            }
        }
    }

    /// Adds the current call to the history, unless `stream` is the model's own.
    fn note(&mut self, stream: Option<usize>, waits_for: Option<u64>) -> Option<u64> {
        let Some(stream) = stream.map(|index| &mut self.streams[index]) else {
            return Some(self.history.push(&self.ledger.call, None, waits_for));
        };
        stream.entry = Some(
            self.history
                .push(&self.ledger.call, Some(stream.name?), waits_for),
        );
        stream.entry
    }

    /// Orders the rest of `stream` after `sources`.
    pub fn wait(&mut self, stream: usize, sources: impl Iterator<Item = Source>) {
        self.advance(stream, sources);
    }

    fn advance(&mut self, stream: usize, sources: impl Iterator<Item = Source>) -> Epoch {
        let mut position = std::mem::take(&mut self.streams[stream].position);
        self.learn_all(&mut position.clock, Some(stream), sources);
        let epoch = self.order.tick(&mut position);
        self.streams[stream].position = position;
        epoch
    }

    /// Queues real work after `sources`. Gives nothing on a stream of the model's own.
    pub fn queue(
        &mut self,
        stream: usize,
        sources: impl Iterator<Item = Source>,
    ) -> Option<Queued> {
        let epoch = self.advance(stream, sources);
        self.ledger.worked_on(self.streams[stream].name?.device);
        Some(Queued {
            stream,
            epoch,
            number: self.note(Some(stream), None)?,
        })
    }

    /// Saves under `key` all of `stream` and `sources`. The stream itself learns nothing.
    pub fn record(&mut self, key: u64, stream: usize, sources: impl Iterator<Item = Source>) {
        let mut clock = self.streams[stream].position.clock.clone();
        self.learn_all(&mut clock, Some(stream), sources);
        let entry = self.note(Some(stream), None);
        self.saved.insert(key, SavedClock { clock, entry });
    }

    /// Saves under `key` all of `stream`, with no entry of its own.
    pub fn save(&mut self, key: u64, stream: usize) {
        let Stream {
            position, entry, ..
        } = &self.streams[stream];
        self.saved.insert(
            key,
            SavedClock {
                clock: position.clock.clone(),
                entry: *entry,
            },
        );
    }

    pub fn host_waits(&mut self, sources: impl Iterator<Item = Source>) {
        let mut clock = Clock::default();
        self.learn_all(&mut clock, None, sources);
        self.order.host_learns(&clock);
        self.end_watches(|order, watch| order.is_done(watch.copy.epoch));
    }

    /// Like a wait for the saved clock, which is used up, but made by no call.
    pub fn host_learns(&mut self, key: u64) {
        if let Some(saved) = self.saved.remove(&key) {
            self.order.host_learns(&saved.clock);
            self.end_watches(|order, watch| order.is_done(watch.copy.epoch));
        }
    }

    fn describe(
        &self,
        queued: Option<Queued>,
        access: &MemoryAccess,
        kernel: Option<&Arc<str>>,
    ) -> Access {
        Access {
            number: queued.map_or(self.history.next_number(), |queued| queued.number),
            call: self.ledger.call.clone(),
            stream: queued.and_then(|queued| self.streams[queued.stream].name),
            action: access.action,
            certain: access.certain,
            kernel: kernel.cloned(),
            operand: access.operand.clone(),
            has_gaps: access.layout.is_some(),
        }
    }

    /// Checks an access by queued work, or by the host. False if it is to no live allocation.
    pub fn check(
        &mut self,
        queued: Option<Queued>,
        access: &MemoryAccess,
        kernel: Option<&Arc<str>>,
    ) -> bool {
        let evidence = Arc::new(self.describe(queued, access, kernel));
        let Some(live) = self.ledger.memory_at(access.addresses.start) else {
            return false;
        };
        let nothing = Clock::default();
        let clock = queued.map_or(&nothing, |queued| {
            &self.streams[queued.stream].position.clock
        });
        let mut conflicts = access.conflicts(live, (&self.order, clock));
        if queued.is_none() && access.action == Action::Free {
            // Memory that was only allocated has no user to harm.
            conflicts.retain(|conflict| conflict.access.action != Action::Allocate);
        }
        // The host's accesses come before every later call, so they need not be remembered.
        if let Some(queued) = queued {
            let entry = Entry::new(queued.epoch, Arc::clone(&evidence));
            let extent = (access.first_run_in(&live.object), access.layout.as_ref());
            live.shadow.record(extent, &entry, (&self.order, clock));
        }
        self.report_conflicts(conflicts, &evidence);
        true
    }

    /// What would race with the access if it were queued on `stream` after `sources`.
    fn dry_run_conflicts(
        &mut self,
        stream: usize,
        sources: impl Iterator<Item = Source>,
        access: &MemoryAccess,
    ) -> Vec<Conflict> {
        let mut clock = self.streams[stream].position.clock.clone();
        sources.for_each(|source| _ = self.learn(&mut clock, source));
        let live = self.ledger.memory_at(access.addresses.start);
        live.map_or(Vec::new(), |live| {
            access.conflicts(live, (&self.order, &clock))
        })
    }

    /// Checks the access as if it were queued on `stream` after `sources`, and changes no order.
    pub fn dry_run(
        &mut self,
        stream: usize,
        sources: impl Iterator<Item = Source>,
        access: &MemoryAccess,
    ) {
        let conflicts = self.dry_run_conflicts(stream, sources, access);
        self.report_dry_run(conflicts, stream, access);
    }

    /// Reports the races that an access has only because it does not wait for `ignored`.
    pub fn dry_run_ignoring(
        &mut self,
        stream: usize,
        ignored: impl Iterator<Item = Source>,
        access: &MemoryAccess,
    ) {
        let mut conflicts = self.dry_run_conflicts(stream, std::iter::empty(), access);
        if !conflicts.is_empty() {
            let anyway = self.dry_run_conflicts(stream, ignored, access);
            conflicts.retain(|conflict| {
                anyway
                    .iter()
                    .all(|other| other.access.number != conflict.access.number)
            });
            self.report_dry_run(conflicts, stream, access);
        }
    }

    fn report_dry_run(&mut self, conflicts: Vec<Conflict>, stream: usize, access: &MemoryAccess) {
        let stream = self.streams[stream].name;
        self.report_conflicts(
            conflicts,
            &Access {
                stream,
                ..self.describe(None, access, None)
            },
        );
    }

    fn report_conflicts(&mut self, conflicts: Vec<Conflict>, evidence: &Access) {
        for conflict in conflicts.into_iter().take(MAX_RACES_OF_ONE_ACCESS) {
            self.report(&conflict.access, evidence, conflict.addresses);
        }
    }

    fn report(&mut self, first: &Access, second: &Access, addresses: Range<u64>) {
        let Some(live) = self.ledger.memory_at(addresses.start) else {
            return;
        };
        let base = live.object.name.handle;
        // Whichever elements an operator picks, an access to its whole tensor meets them.
        let judged = |own: &Access, other: &Access| {
            let is_whole = own.operand.as_ref().is_some_and(|it| it.span == addresses);
            Access {
                certain: own.certain || (is_whole && other.certain && !other.has_gaps),
                ..own.clone()
            }
        };
        let race = Race {
            first: judged(first, second),
            second: judged(second, first),
            bytes: addresses.start - base..addresses.end - base,
            allocation: live.object.clone(),
            history: self.history.around([first, second]),
        };
        self.ledger.report(Violation::Race(Box::new(race)));
    }

    /// Whether an earlier write is unordered with an access that has just been checked.
    pub fn races_with_a_write(&mut self, queued: Queued, access: &MemoryAccess) -> bool {
        let conflicts = self.dry_run_conflicts(queued.stream, std::iter::empty(), access);
        conflicts
            .iter()
            .any(|it| it.access.certain && it.access.action.writes())
    }

    /// Watches the pinned memory of a copy, from when [`copy_finished`](Self::copy_finished) names `op`.
    pub fn watch(
        &mut self,
        op: u64,
        queued: Queued,
        access: &MemoryAccess,
        buffer: Arc<dyn Buffer>,
    ) {
        let evidence = Arc::new(self.describe(Some(queued), access, None));
        self.watches.add(
            op,
            Entry::new(queued.epoch, evidence),
            access.clone(),
            buffer,
        );
    }

    pub fn copy_finished(&mut self, op: u64) {
        self.watches.start(op);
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

    fn end_watches(&mut self, is_over: impl Fn(&Order, &Watch) -> bool) {
        for Watch { copy, bytes, .. } in self.watches.end(|watch| is_over(&self.order, watch)) {
            let change = Access {
                // The store came at some time before the call that noticed it.
                number: copy.access.number + 1,
                ..self.describe(None, &MemoryAccess::new(Action::Change, 0, 0), None)
            };
            self.report(&copy.access, &change, bytes.span());
        }
    }
}

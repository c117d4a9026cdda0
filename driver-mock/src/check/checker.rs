//! Follows the order of all queued work, and checks each access against the earlier ones.

use std::ops::Range;
use std::sync::Arc;

use super::history::History;
use super::ledger::Ledger;
use super::order::{Clock, Epoch, Lane, Order};
use super::shadow::Entry;
use super::touch::{Rival, Touch};
use super::violation::{Access, Action, Name, Race, Violation};
use super::watch::{Watch, Watches};
use crate::HostMemory;
use crate::model::Map;

/// One access can race with many. The surest and latest are reported.
const MAX_RACES_OF_ONE_ACCESS: usize = 4;

/// Something that can be waited for.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// All that has been queued on the stream with this index.
    Stream(usize),
    /// What was last saved under this key: an event's record, say.
    Mark(u64),
}

#[derive(Default)]
struct Stream {
    /// None for one that the model keeps for itself.
    name: Option<Name>,
    lane: Lane,
    moment: Option<u64>,
}

#[derive(Default)]
struct Mark {
    clock: Clock,
    moment: Option<u64>,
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
    marks: Map<u64, Mark>,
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
            .close(std::mem::take(&mut self.streams[index]).lane);
    }

    pub fn forget_mark(&mut self, key: u64) {
        self.marks.remove(&key);
    }

    pub fn context_ended(&mut self, context: u64, host: &dyn HostMemory) {
        // Its pinned memory is about to go, whichever streams are copying it.
        self.end_watches(host, |_, _| true);
        for handle in self.ledger.context_ended(context) {
            self.forget_mark(handle);
        }
    }

    /// Adds to `clock` what `source` stands for, and gives its moment if that was worth drawing.
    fn learn(&self, clock: &mut Clock, source: Source) -> Option<u64> {
        match source {
            Source::Stream(index) => {
                let Stream { lane, moment, .. } = &self.streams[index];
                self.order
                    .lags(clock, lane)
                    .then(|| clock.join(&lane.clock))
                    .and(*moment)
            }
            Source::Mark(key) => self.marks.get(&key).and_then(|mark| {
                clock.join(&mark.clock);
                mark.moment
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
        stream.moment = Some(
            self.history
                .push(&self.ledger.call, Some(stream.name?), waits_for),
        );
        stream.moment
    }

    /// Orders the rest of `stream` after `sources`.
    pub fn wait(&mut self, stream: usize, sources: impl Iterator<Item = Source>) {
        self.advance(stream, sources);
    }

    fn advance(&mut self, stream: usize, sources: impl Iterator<Item = Source>) -> Epoch {
        let mut lane = std::mem::take(&mut self.streams[stream].lane);
        self.learn_all(&mut lane.clock, Some(stream), sources);
        let epoch = self.order.tick(&mut lane);
        self.streams[stream].lane = lane;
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
        let mut clock = self.streams[stream].lane.clock.clone();
        self.learn_all(&mut clock, Some(stream), sources);
        let moment = self.note(Some(stream), None);
        self.marks.insert(key, Mark { clock, moment });
    }

    /// Saves under `key` all of `stream`, with no moment of its own.
    pub fn save(&mut self, key: u64, stream: usize) {
        let Stream { lane, moment, .. } = &self.streams[stream];
        self.marks.insert(
            key,
            Mark {
                clock: lane.clock.clone(),
                moment: *moment,
            },
        );
    }

    pub fn host_waits(&mut self, sources: impl Iterator<Item = Source>, host: &dyn HostMemory) {
        let mut clock = Clock::default();
        self.learn_all(&mut clock, None, sources);
        self.order.host_learns(&clock);
        self.end_watches(host, |order, watch| order.is_done(watch.copy.epoch));
    }

    /// Like a wait for the mark, which is used up, but made by no call.
    pub fn host_learns(&mut self, key: u64, host: &dyn HostMemory) {
        if let Some(mark) = self.marks.remove(&key) {
            self.order.host_learns(&mark.clock);
            self.end_watches(host, |order, watch| order.is_done(watch.copy.epoch));
        }
    }

    fn access(&self, queued: Option<Queued>, touch: &Touch, kernel: Option<&Arc<str>>) -> Access {
        Access {
            number: queued.map_or(self.history.next_number(), |queued| queued.number),
            call: self.ledger.call.clone(),
            stream: queued.and_then(|queued| self.streams[queued.stream].name),
            action: touch.action,
            certain: touch.certain,
            kernel: kernel.cloned(),
        }
    }

    /// Checks an access by queued work, or by the host. False if it is to no live allocation.
    pub fn touch(
        &mut self,
        queued: Option<Queued>,
        touch: &Touch,
        kernel: Option<&Arc<str>>,
    ) -> bool {
        let access = Arc::new(self.access(queued, touch, kernel));
        let Some(held) = self.ledger.memory_at(touch.addresses.start) else {
            return false;
        };
        let nothing = Clock::default();
        let clock = queued.map_or(&nothing, |queued| &self.streams[queued.stream].lane.clock);
        let mut rivals = touch.rivals(held, (&self.order, clock));
        if queued.is_none() && touch.action == Action::Free {
            // Memory that was only allocated has no user to harm.
            rivals.retain(|rival| rival.access.action != Action::Allocate);
        }
        // The host's accesses come before every later call, so they need not be remembered.
        if let Some(queued) = queued {
            let entry = Entry::new(queued.epoch, Arc::clone(&access));
            for row in touch.rows_in(&held.object) {
                held.shadow.record(row, &entry, (&self.order, clock));
            }
        }
        self.report_rivals(rivals, &access);
        true
    }

    /// What would race with the access if it were queued on `stream` after `sources`.
    fn supposed_rivals(
        &mut self,
        stream: usize,
        sources: impl Iterator<Item = Source>,
        touch: &Touch,
    ) -> Vec<Rival> {
        let mut clock = self.streams[stream].lane.clock.clone();
        sources.for_each(|source| _ = self.learn(&mut clock, source));
        let held = self.ledger.memory_at(touch.addresses.start);
        held.map_or(Vec::new(), |held| touch.rivals(held, (&self.order, &clock)))
    }

    /// Checks the access as if it were queued on `stream` after `sources`, and changes no order.
    pub fn suppose(&mut self, stream: usize, sources: impl Iterator<Item = Source>, touch: &Touch) {
        let rivals = self.supposed_rivals(stream, sources, touch);
        self.report_supposed(rivals, stream, touch);
    }

    /// Reports the races that an access has only because it does not wait for `ignored`.
    pub fn suppose_ignoring(
        &mut self,
        stream: usize,
        ignored: impl Iterator<Item = Source>,
        touch: &Touch,
    ) {
        let mut rivals = self.supposed_rivals(stream, std::iter::empty(), touch);
        if !rivals.is_empty() {
            let anyway = self.supposed_rivals(stream, ignored, touch);
            rivals.retain(|rival| {
                anyway
                    .iter()
                    .all(|other| other.access.number != rival.access.number)
            });
            self.report_supposed(rivals, stream, touch);
        }
    }

    fn report_supposed(&mut self, rivals: Vec<Rival>, stream: usize, touch: &Touch) {
        let stream = self.streams[stream].name;
        self.report_rivals(
            rivals,
            &Access {
                stream,
                ..self.access(None, touch, None)
            },
        );
    }

    fn report_rivals(&mut self, rivals: Vec<Rival>, access: &Access) {
        for rival in rivals.into_iter().take(MAX_RACES_OF_ONE_ACCESS) {
            self.report(&rival.access, access, rival.addresses);
        }
    }

    fn report(&mut self, first: &Access, second: &Access, addresses: Range<u64>) {
        let Some(held) = self.ledger.memory_at(addresses.start) else {
            return;
        };
        let base = held.object.name.handle;
        let race = Race {
            first: first.clone(),
            second: second.clone(),
            bytes: addresses.start - base..addresses.end - base,
            allocation: held.object.clone(),
            history: self.history.around([first, second]),
        };
        self.ledger.report(Violation::Race(Box::new(race)));
    }

    /// Watches the pinned memory of a copy that has just been carried out.
    pub fn watch(&mut self, queued: Queued, touch: &Touch, host: &dyn HostMemory) {
        let copy = Entry::new(
            queued.epoch,
            Arc::new(self.access(Some(queued), touch, None)),
        );
        self.watches.add(copy, touch.clone(), host);
    }

    /// Stops watching bytes that are about to change for a reason that the checker knows.
    pub fn unwatch(&mut self, touch: &Touch, host: &dyn HostMemory) {
        let span = touch.span();
        self.end_watches(host, |_, watch| {
            let watched = watch.touch.span();
            watched.start < span.end && span.start < watched.end
        });
    }

    /// Stops watching the copies whose first address `fits`.
    pub fn unwatch_where(&mut self, fits: impl Fn(u64) -> bool, host: &dyn HostMemory) {
        self.end_watches(host, |_, watch| fits(watch.touch.addresses.start));
    }

    fn end_watches(&mut self, host: &dyn HostMemory, is_over: impl Fn(&Order, &Watch) -> bool) {
        for Watch { copy, touch, .. } in self.watches.end(|watch| is_over(&self.order, watch), host)
        {
            let change = Access {
                // The store came at some time before the call that noticed it.
                number: copy.access.number + 1,
                ..self.access(None, &Touch::new(Action::Change, 0, 0), None)
            };
            self.report(&copy.access, &change, touch.span());
        }
    }
}

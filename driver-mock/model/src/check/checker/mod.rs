//! Follows the order of all queued work, and has each access checked at its place in that order.

mod host_memory;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::access::MemoryAccess;
use super::clock::{Clock, Epoch};
use super::downloads::Downloads;
use super::history::History;
use super::ledger::{Ledger, Owned};
use super::order::{Order, StreamClock};
use super::races::{Check, Executed, Races};
use super::violation::{Access, Action, CallSite, Name};
use super::watch::Watches;
use crate::Map;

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
    /// The call that added the node that is being scheduled.
    pub node: Option<Arc<CallSite>>,
    order: Order,
    streams: Vec<Stream>,
    saved: Map<u64, SavedClock>,
    history: History,
    races: Races,
    watches: Watches,
    downloads: Downloads,
    /// The `op` and the clock of each that is running.
    host_functions: Vec<(u64, Clock)>,
    /// For each wait that a thread is blocked in: the work that is left, and what the host knew
    /// before. A host function that runs meanwhile cannot rely on that wait.
    blocked: Vec<(BTreeSet<u64>, Clock)>,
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
        if self
            .order
            .close(std::mem::take(&mut self.streams[index]).position)
        {
            self.ledger
                .forgot("destroyed streams that nobody waited for");
        }
    }

    pub fn forget_saved(&mut self, key: u64) {
        self.saved.remove(&key);
    }

    pub fn context_ended(&mut self, context: u64) -> Owned {
        // Its pinned memory is about to go, whichever streams are copying it.
        self.end_watches(|_, _| true);
        let owned = self.ledger.context_ended(context);
        owned.handles.iter().for_each(|it| self.forget_saved(*it));
        owned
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
        // A join costs as much as its clocks differ, so many are joined as a balanced tree.
        const BATCH: usize = 64;
        let mut joined: Vec<Clock> = Vec::new();
        for (index, source) in sources.enumerate() {
            if index > 0 && index.is_multiple_of(BATCH) {
                let mut batch = std::mem::take(clock);
                for _ in 0..(index / BATCH).trailing_zeros() {
                    joined.pop().iter().for_each(|it| batch.join(it));
                }
                joined.push(batch);
            }
            if let Some(awaited) = self.learn(clock, source) {
                self.note(stream, Some(awaited));
            }
        }
        joined.iter().rev().for_each(|it| clock.join(it));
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
        self.order.note_work(epoch);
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

    pub fn host_waits(&mut self, sources: impl Iterator<Item = Source>, unfinished: BTreeSet<u64>) {
        let mut clock = Clock::default();
        self.learn_all(&mut clock, None, sources);
        let before = (!unfinished.is_empty()).then(|| self.order.at(&clock).host.clone());
        self.order.host_learns(&clock);
        match before {
            Some(before) => self.blocked.push((unfinished, before)),
            None => self.end_awaited(),
        }
    }

    /// A host function has been queued on `stream`. Its clock is kept under `key`.
    pub fn queue_host_function(&mut self, key: u64, stream: usize) {
        self.save(key, stream);
        self.order
            .host_function_follows(&self.streams[stream].position.clock);
    }

    /// Another process, or the host through a flag, may learn that `source` is done.
    pub fn may_become_known(&mut self, source: Source) {
        let mut clock = Clock::default();
        self.learn(&mut clock, source);
        self.order.host_function_follows(&clock);
    }

    /// Whether `sources` stand for work that the host cannot know to be done.
    pub fn is_busy(&self, sources: impl Iterator<Item = Source>) -> bool {
        let mut clock = Clock::default();
        sources.for_each(|source| _ = self.learn(&mut clock, source));
        self.order.is_busy(&clock)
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
            has_gaps: access.gaps.is_some(),
            may_follow: 0,
            node: self.node.clone(),
        }
    }

    /// Checks an access by queued work, or by the host. False if it is to no live allocation.
    pub fn check(
        &mut self,
        queued: Option<Queued>,
        access: &MemoryAccess,
        kernel: Option<&Arc<str>>,
    ) -> bool {
        if !self.ledger.has_memory_at(access.addresses.start) {
            return false;
        }
        let check = Check {
            evidence: self.describe(queued, access, kernel),
            access: access.clone(),
            epoch: queued.map(|queued| queued.epoch),
            anyway: None,
        };
        let nothing = Clock::default();
        let clock = queued.map_or(&nothing, |queued| {
            &self.streams[queued.stream].position.clock
        });
        self.races.check(
            check,
            self.order.at(clock),
            (&mut self.ledger, &self.history),
        );
        true
    }

    /// Keeps the place of a kernel, until [`executed`](Self::executed) says what it accessed.
    pub fn expect_kernel(&mut self, op: u64, queued: Queued, kernel: Option<&Arc<str>>) {
        let evidence = self.describe(Some(queued), &MemoryAccess::new(Action::Read, 0, 0), kernel);
        let clocks = self.order.at(&self.streams[queued.stream].position.clock);
        self.races.expect(
            op,
            (queued.epoch, evidence),
            clocks,
            (&mut self.ledger, &self.history),
        );
    }

    pub fn executed(&mut self, op: u64, what: Executed) {
        self.races
            .executed(op, what, (&mut self.ledger, &self.history));
    }

    /// Later accesses may follow all earlier ones, in a way that is not seen.
    pub fn may_have_ordered_all(&mut self) {
        self.races.may_follow(self.history.next_number());
    }

    /// Whether no check waits for a kernel to end.
    pub fn is_up_to_date(&self) -> bool {
        self.races.is_up_to_date()
    }

    /// Makes all checks that unfinished kernels hold up.
    pub fn give_up_on_kernels(&mut self) {
        self.races.catch_up(0, (&mut self.ledger, &self.history));
    }

    /// How many kernels went unchecked, as they had not ended.
    pub fn kernels_given_up(&self) -> u64 {
        self.races.given_up
    }

    /// The clock of work that is queued on `stream` after `sources`.
    fn clock_after(&self, stream: usize, sources: impl Iterator<Item = Source>) -> Clock {
        let mut clock = self.streams[stream].position.clock.clone();
        sources.for_each(|source| _ = self.learn(&mut clock, source));
        clock
    }

    /// Checks the access as if it were queued on `stream` after `sources`, and changes no order.
    pub fn dry_run(
        &mut self,
        stream: usize,
        sources: impl Iterator<Item = Source>,
        access: &MemoryAccess,
    ) {
        self.dry_run_at(stream, &self.clock_after(stream, sources), None, access);
    }

    /// Reports the races that an access has only because it does not wait for `ignored`.
    pub fn dry_run_ignoring(
        &mut self,
        stream: usize,
        ignored: impl Iterator<Item = Source>,
        access: &MemoryAccess,
    ) {
        let clock = self.clock_after(stream, std::iter::empty());
        self.dry_run_at(
            stream,
            &clock,
            Some(self.clock_after(stream, ignored)),
            access,
        );
    }

    fn dry_run_at(
        &mut self,
        stream: usize,
        clock: &Clock,
        anyway: Option<Clock>,
        access: &MemoryAccess,
    ) {
        let check = Check {
            evidence: Access {
                stream: self.streams[stream].name,
                ..self.describe(None, access, None)
            },
            access: access.clone(),
            epoch: None,
            anyway,
        };
        self.races.check(
            check,
            self.order.at(clock),
            (&mut self.ledger, &self.history),
        );
    }
}

//! Happens-before, as vector clocks.
//!
//! All host threads share one clock. They synchronize in ways that the driver cannot see, so what
//! any of them has waited for counts as done for all. That clock only grows and every later call
//! is after it, so it is never merged into a stream's: [`Order::is_before`] asks both.
//!
//! A host function can wake a thread, or only log. So what precedes one is *maybe* done, from when
//! it is queued: its start would make the verdict depend on timing.

use std::collections::BTreeSet;

use super::clock::{Clock, Epoch};

/// Destroyed streams whose work nobody waited for keep their slots, up to this many. Past that the
/// oldest counts as waited for, which can hide a race but cannot invent one.
const MAX_ABANDONED: usize = 64;

/// What the host had waited for when an access was asked for, and what its stream follows.
#[derive(Clone, Copy)]
pub(super) struct Clocks<'a> {
    pub host: &'a Clock,
    pub before_host_function: &'a Clock,
    pub stream: &'a Clock,
}

impl Clocks<'_> {
    pub fn is_done(self, epoch: Epoch) -> bool {
        self.host.covers(epoch)
    }

    pub fn is_after(self, epoch: Epoch) -> bool {
        self.stream.covers(epoch) || self.is_done(epoch)
    }
}

/// A stream's place in the order.
#[derive(Clone, Debug, Default)]
pub(super) struct StreamClock {
    pub clock: Clock,
    last: Option<Epoch>,
}

/// The slots of the clocks, and the host's clock.
///
/// A slot passes to another stream once the host has waited for all that was queued in it. Its
/// count runs on, so old epochs stay valid, and clocks are only as wide as the number of streams
/// that are busy at once.
#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    counts: Vec<u64>,
    /// The slots that the host had waited for when they were listed.
    free: BTreeSet<usize>,
    /// For each slot, the count of its latest operation that was more than a wait.
    work: Clock,
    host: Clock,
    before_host_function: Clock,
    abandoned: Vec<Epoch>,
}

impl Order {
    /// Queues one more operation on `stream`.
    pub fn tick(&mut self, stream: &mut StreamClock) -> Epoch {
        let own = stream
            .last
            .filter(|last| self.counts[last.slot] == last.count);
        let slot = own.map_or_else(|| self.free_slot(), |last| last.slot);
        self.counts[slot] += 1;
        let epoch = Epoch {
            slot,
            count: self.counts[slot],
        };
        stream.clock.include(epoch);
        stream.last = Some(epoch);
        epoch
    }

    fn free_slot(&mut self) -> usize {
        while let Some(slot) = self.free.pop_first() {
            if self.host.count(slot) == self.counts[slot] {
                return slot;
            }
        }
        self.counts.push(0);
        self.counts.len() - 1
    }

    /// Whether the host has waited for this operation.
    pub fn is_done(&self, epoch: Epoch) -> bool {
        self.host.covers(epoch)
    }

    /// The clocks of whatever is queued at `stream` now.
    pub fn at<'a>(&'a self, stream: &'a Clock) -> Clocks<'a> {
        Clocks {
            host: &self.host,
            before_host_function: &self.before_host_function,
            stream,
        }
    }

    /// Whether `epoch` comes before whatever is queued at `clock` now.
    pub fn is_before(&self, epoch: Epoch, clock: &Clock) -> bool {
        self.at(clock).is_after(epoch)
    }

    /// Whether `clock` has anything to learn from `stream`, which must have ticked since it last
    /// learnt something itself.
    pub fn lags(&self, clock: &Clock, stream: &StreamClock) -> bool {
        stream.last.is_some_and(|last| !self.is_before(last, clock))
    }

    pub fn host_learns(&mut self, clock: &Clock) {
        clock.any_beyond(&self.host, |it| {
            if it.count == self.counts[it.slot] {
                self.free.insert(it.slot);
            }
            false
        });
        self.host.join(clock);
    }

    pub fn host_function_follows(&mut self, clock: &Clock) {
        self.before_host_function.join(clock);
    }

    /// Whether the host has waited for this operation, or a host function may have told of it.
    pub fn may_be_done(&self, epoch: Epoch) -> bool {
        self.is_done(epoch) || self.before_host_function.covers(epoch)
    }

    pub fn note_work(&mut self, epoch: Epoch) {
        self.work.include(epoch);
    }

    /// Whether `clock` follows work that the host cannot know to be done.
    pub fn is_busy(&self, clock: &Clock) -> bool {
        clock.any_beyond(&self.host, |Epoch { slot, count }| {
            let count = count.min(self.work.count(slot));
            !self.may_be_done(Epoch { slot, count })
        })
    }

    /// Gives up the slot of a stream that is gone. Says whether unawaited work was forgotten.
    pub fn close(&mut self, stream: StreamClock) -> bool {
        self.abandoned.extend(stream.last);
        self.abandoned.retain(|&last| !self.host.covers(last));
        if self.abandoned.len() <= MAX_ABANDONED {
            return false;
        }
        let oldest = self.abandoned.remove(0);
        let was_unknown = !self.may_be_done(oldest);
        self.host.include(oldest);
        self.free.insert(oldest.slot);
        was_unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_were_waited_for_share_one_slot() {
        let mut order = Order::default();
        let mut streams = vec![StreamClock::default(); 100];
        for stream in &mut streams {
            order.tick(stream);
            order.host_learns(&stream.clock);
        }
        assert_eq!(order.counts.len(), 1);
        let (first, second) = (order.tick(&mut streams[0]), order.tick(&mut streams[99]));
        assert!(!order.is_before(first, &streams[99].clock));
        assert!(!order.is_before(second, &streams[0].clock));
    }

    #[test]
    fn abandoned_streams_take_a_bounded_number_of_slots() {
        let mut order = Order::default();
        let mut epochs = Vec::new();
        for _ in 0..1000 {
            let mut stream = StreamClock::default();
            epochs.push(order.tick(&mut stream));
            assert_eq!(order.close(stream), epochs.len() > MAX_ABANDONED);
        }
        assert_eq!(order.counts.len(), MAX_ABANDONED + 1);
        assert_eq!(
            epochs
                .iter()
                .filter(|&&epoch| !order.is_done(epoch))
                .count(),
            MAX_ABANDONED
        );
    }
}

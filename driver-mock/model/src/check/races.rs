//! Checks each access against the earlier ones, in the order of the calls.
//!
//! What a kernel accesses is known only once it has run. Until then its checks wait in a queue, and
//! all later ones behind it, each with the clocks that it had.

use std::collections::VecDeque;
use std::sync::Arc;

use super::access::{Conflict, MemoryAccess};
use super::clock::{Clock, Epoch};
use super::flags::Flags;
use super::history::History;
use super::ledger::{Ledger, Moment};
use super::order::Clocks;
use super::shadow::Entry;
use super::violation::{Access, Action, Object, Race, Violation};
use crate::Map;

/// One access can race with many. The surest and latest are reported.
const MAX_RACES_OF_ONE_ACCESS: usize = 4;
/// A kernel that holds up this many checks goes unchecked itself.
const MAX_DELAYED: usize = 1 << 16;
/// If more than this were asked for before a kernel ended, any may have set a flag that it polls.
const MAX_SEARCHED: usize = 1 << 10;

/// One access to check.
pub(super) struct Check {
    pub evidence: Access,
    pub access: MemoryAccess,
    /// None if it is not to be remembered: the host's come before every later call.
    pub epoch: Option<Epoch>,
    /// Races that it would have at this clock too are left out.
    pub anyway: Option<Clock>,
}

/// What an executed kernel did.
#[derive(Default)]
pub(crate) struct Executed {
    pub accesses: Vec<MemoryAccess>,
    /// The counters that it took numbers from. They order it only after others that did, as when
    /// the last to finish sums up.
    pub fetches: Vec<MemoryAccess>,
    /// Whether it spun on memory that others changed, or polled any that the host can write.
    pub may_have_waited: bool,
    /// Whether it stored a flag, or used an atomic, where the host can poll.
    pub may_have_signalled_host: bool,
    /// Whether such a signal would cover its own accesses, and not only earlier work.
    pub is_fenced: bool,
}

enum Step {
    Check(Box<Check>),
    Kernel {
        epoch: Epoch,
        evidence: Access,
        /// Once it has ended, with the number that the next call had then.
        executed: Option<Box<(Executed, u64)>>,
    },
}

struct Delayed {
    step: Step,
    host: Clock,
    before_host_function: Clock,
    stream: Clock,
    moment: Moment,
}

/// Whether an access of this sort can set a flag.
type Setter = fn(Action) -> bool;

/// Where findings go, and what they are drawn from.
pub(super) type Records<'a> = (&'a mut Ledger, &'a History);

#[derive(Default)]
pub(super) struct Races {
    delayed: VecDeque<Delayed>,
    /// How many have left the queue.
    done: usize,
    /// For the `op` of each kernel there that has not ended, how many were queued before it.
    places: Map<u64, usize>,
    flags: Flags,
    /// How many kernels went unchecked.
    pub given_up: u64,
}

impl Races {
    pub fn is_up_to_date(&self) -> bool {
        self.delayed.is_empty()
    }

    pub fn may_follow(&mut self, limit: u64) {
        self.flags.host_may_follow(limit);
    }

    /// Flags may order an access at `clocks` after those whose numbers are below this.
    pub fn flag_limit(&mut self, clocks: Clocks) -> u64 {
        self.flags.limit(clocks)
    }

    /// The epoch and the number of a kernel that has not ended.
    pub fn place_of(&self, op: u64) -> Option<(Epoch, u64)> {
        let index = self.places.get(&op)?.checked_sub(self.done)?;
        match &self.delayed[index].step {
            Step::Kernel {
                epoch, evidence, ..
            } => Some((*epoch, evidence.number)),
            Step::Check(_) => None,
        }
    }

    pub fn check(&mut self, check: Check, clocks: Clocks, records: Records) {
        if self.is_up_to_date() {
            self.run(check, (clocks, Moment::NOW), &mut Vec::new(), records);
        } else {
            self.delay(Step::Check(Box::new(check)), clocks, records);
        }
    }

    /// Keeps the place of a kernel that [`executed`](Self::executed) will name by `op`.
    pub fn expect(
        &mut self,
        op: u64,
        (epoch, evidence): (Epoch, Access),
        clocks: Clocks,
        records: Records,
    ) {
        let kernel = Step::Kernel {
            epoch,
            evidence,
            executed: None,
        };
        self.places.insert(op, self.done + self.delayed.len());
        self.delay(kernel, clocks, records);
    }

    fn delay(&mut self, step: Step, clocks: Clocks, (ledger, history): Records) {
        self.delayed.push_back(Delayed {
            step,
            host: clocks.host.clone(),
            before_host_function: clocks.before_host_function.clone(),
            stream: clocks.stream.clone(),
            moment: ledger.keep_from_now(),
        });
        self.catch_up(MAX_DELAYED, (ledger, history));
    }

    pub fn executed(&mut self, op: u64, what: Executed, (ledger, history): Records) {
        let place = self
            .places
            .remove(&op)
            .and_then(|it| it.checked_sub(self.done));
        if let Some(Step::Kernel { executed, .. }) = place.map(|it| &mut self.delayed[it].step) {
            *executed = Some(Box::new((what, history.next_number() + 1)));
        }
        self.catch_up(MAX_DELAYED, (ledger, history));
    }

    /// Runs what waits for no kernel, and gives up on kernels until at most `most` checks wait.
    pub fn catch_up(&mut self, most: usize, (ledger, history): Records) {
        while let Some(next) = self.delayed.front() {
            if matches!(next.step, Step::Kernel { executed: None, .. })
                && self.delayed.len() <= most
            {
                break;
            }
            let Delayed {
                step,
                host,
                before_host_function,
                stream,
                moment,
            } = self.delayed.pop_front().expect("it was just seen");
            self.done += 1;
            let when = (
                Clocks {
                    host: &host,
                    before_host_function: &before_host_function,
                    stream: &stream,
                },
                moment,
            );
            match step {
                Step::Check(check) => self.run(*check, when, &mut Vec::new(), (ledger, history)),
                Step::Kernel {
                    epoch,
                    evidence,
                    executed: Some(executed),
                    ..
                } => {
                    self.run_kernel((epoch, evidence), *executed, when, (ledger, history));
                }
                Step::Kernel { epoch, .. } => {
                    self.given_up += 1;
                    self.flags.kernel_may_follow(epoch, u64::MAX);
                }
            }
        }
        ledger.forget_before(self.delayed.front().map_or(Moment::NOW, |it| it.moment));
    }

    fn run_kernel(
        &mut self,
        (epoch, evidence): (Epoch, Access),
        (mut executed, ended): (Executed, u64),
        when @ (clocks, moment): (Clocks, Moment),
        (ledger, history): Records,
    ) {
        let polls = (executed.accesses.iter()).filter(|it| it.action == Action::Poll);
        let any_write: Setter = Action::writes;
        let fetches =
            (executed.fetches.iter()).map(|it| (it, (|by| by == Action::Atomic) as Setter));
        let meanwhile = self.delayed.iter().take_while(|it| it.number() < ended);
        let mut may_be_set = |(poll, sets): (&MemoryAccess, Setter)| {
            let memory = ledger.memory_at(poll.addresses.start, moment);
            memory.is_some_and(|it| {
                poll.conflicts(it, clocks)
                    .iter()
                    .any(|it| sets(it.access.action))
            }) || (meanwhile.clone().enumerate())
                .any(|(index, it)| index == MAX_SEARCHED || it.may_set(poll, sets, epoch))
        };
        if executed.may_have_waited
            || polls
                .map(|it| (it, any_write))
                .chain(fetches)
                .any(&mut may_be_set)
        {
            self.flags.kernel_may_follow(epoch, ended);
        }
        // Where it both reads and writes, the write says more.
        executed.accesses.sort_by_key(|it| !it.action.writes());
        let mut reported = Vec::new();
        for access in executed.accesses {
            let evidence = Access {
                action: access.action,
                has_gaps: access.gaps.is_some(),
                ..evidence.clone()
            };
            let check = Check {
                evidence,
                access,
                epoch: Some(epoch),
                anyway: None,
            };
            self.run(check, when, &mut reported, (ledger, history));
        }
        if executed.may_have_signalled_host {
            self.flags
                .host_may_follow(evidence.number + u64::from(executed.is_fenced));
        }
    }

    /// `reported` has the allocation and the number of each access that is not to be named again.
    fn run(
        &mut self,
        Check {
            mut evidence,
            access,
            epoch,
            anyway,
        }: Check,
        (clocks, moment): (Clocks, Moment),
        reported: &mut Vec<(u64, u64)>,
        (ledger, history): Records,
    ) {
        let Some(live) = ledger.memory_at(access.addresses.start, moment) else {
            return;
        };
        evidence.may_follow = self.flags.limit(clocks);
        let (evidence, base) = (Arc::new(evidence), live.object.name.handle);
        let mut conflicts = access.conflicts(live, clocks);
        match access.action {
            Action::Allocate => live.is_freed = false,
            Action::Free => live.is_freed = epoch.is_some(),
            // With a conflict, it races with the free.
            _ if live.is_freed && conflicts.is_empty() => {
                let object = live.object.clone();
                return ledger.used_after_free_node(&evidence, &object);
            }
            _ => {}
        }
        if let Some(stream) = anyway.as_ref().filter(|_| !conflicts.is_empty()) {
            let anyway = access.conflicts(live, Clocks { stream, ..clocks });
            reported.extend(anyway.iter().map(|it| (base, it.access.number)));
        }
        let has_forgotten = epoch.is_some_and(|epoch| {
            let extent = (access.first_run_in(&live.object), access.gaps.as_ref());
            let entry = Entry::new(epoch, Arc::clone(&evidence));
            live.shadow.record(extent, &entry, clocks)
        });
        conflicts.retain(
            |Conflict {
                 access: earlier, ..
             }| {
                // Memory that was only allocated has no user to harm.
                let is_unused = epoch.is_none()
                    && (earlier.action, access.action) == (Action::Allocate, Action::Free);
                !is_unused
                    && earlier.action.races_with(access.action)
                    && !reported.contains(&(base, earlier.number))
            },
        );
        if conflicts.is_empty() && !has_forgotten {
            return;
        }
        let allocation = live.object.clone();
        if has_forgotten {
            ledger.forgot("unawaited accesses to one allocation");
        }
        for conflict in conflicts.into_iter().take(MAX_RACES_OF_ONE_ACCESS) {
            reported.push((base, conflict.access.number));
            ledger.report(race(conflict, &evidence, &allocation, history));
        }
    }
}

impl Delayed {
    fn number(&self) -> u64 {
        match &self.step {
            Step::Check(check) => check.evidence.number,
            Step::Kernel { evidence, .. } => evidence.number,
        }
    }

    /// Whether this may write what the earlier kernel at `epoch` polls, without waiting for it.
    fn may_set(&self, poll: &MemoryAccess, by: Setter, epoch: Epoch) -> bool {
        let sets = |access: &MemoryAccess| by(access.action) && access.overlaps(poll);
        !(self.host.covers(epoch) || self.stream.covers(epoch))
            && match &self.step {
                Step::Check(check) => sets(&check.access),
                Step::Kernel { executed, .. } => executed
                    .as_ref()
                    .is_none_or(|it| it.0.accesses.iter().any(sets)),
            }
    }
}

pub(super) fn race(
    conflict: Conflict,
    second: &Access,
    allocation: &Object,
    history: &History,
) -> Violation {
    let (first, addresses) = (&*conflict.access, conflict.addresses);
    let base = allocation.name.handle;
    // Whichever elements an operator picks, an access to its whole tensor meets them.
    let judged = |own: &Access, other: &Access| {
        let is_whole = own.operand.as_ref().is_some_and(|it| it.span == addresses);
        Access {
            certain: own.certain || (is_whole && other.certain && !other.has_gaps),
            ..own.clone()
        }
    };
    Violation::Race(Box::new(Race {
        first: judged(first, second),
        second: judged(second, first),
        bytes: addresses.start - base..addresses.end - base,
        allocation: allocation.clone(),
        history: history.around([first, second]),
        may_be_ordered: conflict.precedes_host_function
            || first.number < second.may_follow
            || second.number < first.may_follow,
    }))
}

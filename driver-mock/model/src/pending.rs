//! Unfinished work: what it waits for, and who is to run it.
//!
//! Work that calls back into the program, or is held behind such work, is *deferred*, and worker
//! threads run it. The caller runs all other work before its call returns. Only a query
//! sees another thread's copy under way. The other rules ask whether work is deferred, so they do
//! not depend on how fast bytes move. A kernel that spins on a flag becomes deferred there and then.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use crate::check::Executed;
use crate::operator::Effect;
use crate::queue::{OpId, Wait, Work};
use crate::task::{Task, TaskKind};
use crate::{Context, Map, Model};

#[derive(Default)]
pub(crate) struct PendingWork {
    all: Map<OpId, Pending>,
    /// How much of it is deferred.
    deferred: usize,
    /// Tasks for the calls that queued them.
    for_callers: VecDeque<(OpId, Task)>,
    for_workers: VecDeque<(OpId, Engine, Task)>,
    /// What workers are running.
    running: Vec<(OpId, Engine)>,
}

struct Pending {
    /// None once it has started.
    work: Option<Box<(Work, Context)>>,
    deferred: bool,
    blockers: usize,
    followers: Vec<OpId>,
}

/// Each runs one deferred task at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Copies,
    /// Measured: a context runs one host function at a time, whatever their streams.
    HostFunctions(Context),
    /// Docs: they share one thread of the driver's.
    Destructors,
    /// One of its own, as a kernel may wait for later work, and an operator for another process.
    Own(OpId),
}

/// The work that one call has queued.
pub struct CallWork(Range<u64>);

impl Model {
    /// Starts work, or holds it until each of `blockers` has finished.
    pub(crate) fn submit(&mut self, op: OpId, mut work: Work, context: Context, blockers: &[OpId]) {
        if let Work::Launch(launched) = &mut work
            && let Effect::Execute(_, call) = &mut launched.effect
        {
            call.clone_from(&self.checker.ledger.call);
        }
        let mut deferred = match &work {
            Work::Launch(launched) => matches!(launched.effect, Effect::Compute(_)),
            other => matches!(other, Work::Host(_) | Work::Destructor(_)),
        };
        for blocker in blockers {
            let blocker = self.pending.all.get_mut(blocker).expect("it is unfinished");
            blocker.followers.push(op);
            deferred |= blocker.deferred;
        }
        let work = match blockers {
            [] if self.start(op, &work, context, deferred) => None,
            [] => return,
            _ => Some(Box::new((work, context))),
        };
        self.pending.deferred += usize::from(deferred);
        let pending = Pending {
            work,
            deferred,
            blockers: blockers.len(),
            followers: Vec::new(),
        };
        self.pending.all.insert(op, pending);
    }

    /// Does the model's own part of work whose turn has come, and says whether a task remains.
    fn start(&mut self, op: OpId, work: &Work, context: Context, deferred: bool) -> bool {
        if self.failure().is_some() && self.skip_after_failure(op, work) {
            return false;
        }
        let (task, engine) = match work {
            Work::Fill(fill) => (self.fill_task(fill), Engine::Copies),
            Work::Copy(copy, staged, _) => (self.copy_task(copy, staged.as_ref()), Engine::Copies),
            Work::StagingCopy(copy, staged) => (self.staging_task(copy, staged), Engine::Copies),
            Work::Host(function) => {
                self.check_host_function_start(op);
                let task = TaskKind::HostFunction(function.clone());
                (Some(task), Engine::HostFunctions(context))
            }
            Work::Destructor(function) => {
                let task = TaskKind::Destructor(function.clone());
                (Some(task), Engine::Destructors)
            }
            Work::Free(address) => {
                self.perform_free(op, *address);
                return false;
            }
            Work::Launch(launched) => {
                self.kernels_launched += 1;
                let engine = match launched.effect {
                    Effect::Compute(_) | Effect::Execute(..) => Engine::Own(op),
                    _ => Engine::Copies,
                };
                (self.effect_task(op, &launched.effect), engine)
            }
            Work::Value(value, bytes) => {
                (self.value_task(op, *value, bytes.clone()), Engine::Own(op))
            }
            Work::Marker | Work::Record(_) | Work::Allocate(_) => return false,
        };
        match task.map(Task) {
            Some(task) if task.is_trivial() => {
                task.run();
                return false;
            }
            Some(task) if deferred => self.pending.for_workers.push_back((op, engine, task)),
            Some(task) => self.pending.for_callers.push_back((op, task)),
            None => return false,
        }
        true
    }

    /// Measured: once a kernel has failed, only callbacks are still called.
    fn skip_after_failure(&mut self, op: OpId, work: &Work) -> bool {
        match work {
            Work::Host(function) => !function.is_callback,
            Work::Free(_) | Work::Destructor(_) | Work::Value(_, Some(_)) => false,
            _ => {
                self.checker.executed(op.0, Executed::default());
                true
            }
        }
    }

    /// Leaves a kernel that waits to a worker, so that the calls which queued it and its followers
    /// can return.
    pub(crate) fn defer(&mut self, op: OpId, task: Task) {
        self.pending
            .for_workers
            .push_back((op, Engine::Own(op), task));
        let mut held = vec![op];
        while let Some(op) = held.pop() {
            if let Some(pending) = self.pending.all.get_mut(&op).filter(|it| !it.deferred) {
                pending.deferred = true;
                self.pending.deferred += 1;
                held.extend(&pending.followers);
            }
        }
    }

    /// Call this before a call, and give the result to [`work_since`](Self::work_since) after it.
    pub fn latest_op(&self) -> OpId {
        OpId(self.queue.last)
    }

    /// The work that was queued after `before`.
    pub fn work_since(&self, before: OpId) -> CallWork {
        CallWork(before.0 + 1..self.queue.last + 1)
    }

    /// A task of this call's that may start now. Run it, then call [`finish`](Self::finish).
    pub fn next_task(&mut self, call: &CallWork) -> Option<(OpId, Task)> {
        let ready = &mut self.pending.for_callers;
        ready.remove(ready.iter().position(|(op, _)| call.0.contains(&op.0))?)
    }

    /// Whether all of this call's work has finished, or is deferred.
    pub fn may_return(&self, call: &mut CallWork) -> bool {
        let PendingWork { all, deferred, .. } = &self.pending;
        if all.len() == *deferred {
            return true;
        }
        let is_due = |op: &u64| all.get(&OpId(*op)).is_some_and(|it| !it.deferred);
        let first = call.0.clone().find(is_due);
        call.0.start = first.unwrap_or(call.0.end);
        first.is_none()
    }

    /// A deferred task that may start now. Run it, then call [`finish`](Self::finish).
    pub fn next_deferred_task(&mut self) -> Option<(OpId, Task)> {
        let PendingWork {
            for_workers,
            running,
            ..
        } = &mut self.pending;
        let is_free = |engine| running.iter().all(|(_, busy)| *busy != engine);
        let first = for_workers
            .iter()
            .position(|(_, engine, _)| is_free(*engine))?;
        let (op, engine, task) = for_workers.remove(first)?;
        running.push((op, engine));
        Some((op, task))
    }

    /// Finishes a task, and starts all the work that only it was holding, oldest first.
    pub fn finish(&mut self, op: OpId) {
        let ran = self
            .pending
            .running
            .extract_if(.., |(running, _)| *running == op)
            .last();
        if let Some((_, Engine::HostFunctions(_))) = ran {
            self.checker.host_function_finished(op.0);
        }
        self.checker.work_finished(op.0);
        let (mut unblocked, mut finished) = (BinaryHeap::new(), Some(op));
        while let Some((op, done)) = finished.and_then(|op| self.pending.all.remove_entry(&op)) {
            self.checker.unblock(op.0);
            self.pending.deferred -= usize::from(done.deferred);
            for follower in done.followers {
                let pending = self.pending.all.get_mut(&follower).expect("it is held");
                pending.blockers -= 1;
                if pending.blockers == 0 {
                    unblocked.push(Reverse(follower));
                }
            }
            let mut oldest_first = std::iter::from_fn(|| unblocked.pop().map(|it| it.0));
            finished = oldest_first.find(|op| !self.start_held(*op));
        }
    }

    fn start_held(&mut self, op: OpId) -> bool {
        let pending = self.pending.all.get_mut(&op).expect("it is held");
        let (work, context) = *pending.work.take().expect("it starts once");
        let deferred = pending.deferred;
        self.start(op, &work, context, deferred)
    }

    /// Runs every task that is not deferred, for a caller that has the model to itself.
    pub fn run_tasks(&mut self) {
        while let Some((op, task)) = self.pending.for_callers.pop_front() {
            task.run();
            self.finish(op);
        }
    }

    /// Gives up all unfinished work, so that nobody waits for it. Drop the result outside the
    /// lock, as it holds the program's closures.
    pub(crate) fn abandon_work(&mut self) -> PendingWork {
        std::mem::take(&mut self.pending)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.pending.all.is_empty()
    }

    /// Whether new work could be deferred. Another thread's kernel may yet start to wait.
    pub(crate) fn may_defer(&self) -> bool {
        self.pending.deferred > 0 || self.executes && !self.is_idle()
    }

    pub(crate) fn is_deferred(&self, op: OpId) -> bool {
        self.pending.all.get(&op).is_some_and(|it| it.deferred)
    }

    pub(crate) fn is_finished(&self, op: OpId) -> bool {
        !self.pending.all.contains_key(&op)
    }

    pub(crate) fn unfinished_work(&self) -> Vec<OpId> {
        self.pending.all.keys().copied().collect()
    }

    /// Whether all that `wait` is for has finished.
    pub fn is_over(&self, wait: &Wait) -> bool {
        wait.0.iter().all(|op| self.is_finished(*op))
    }
}

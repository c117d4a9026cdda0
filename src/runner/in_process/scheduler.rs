//! Real threads that take turns.
//!
//! Subjects keep real thread-locals, so each of a program's threads is a fresh one. Whoever has
//! just taken a step asks the judge for the next, and hands it straight to its thread: that is
//! one wake-up for each change of thread, where a coordinator would need two for each step.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use super::executor::{Executor, Start};
use super::leftover_threads::LeftoverThreads;
use super::recorder::{Pair, Recorder};
use super::spawn::{spawn, spawn_for_steps, spawn_on_this_core};
use super::thread_pool::ThreadPool;
use super::unwind::{outcome, panic_message};
use crate::program::{Action, Exit, Step, Target, Thread};
use crate::runner::error::Error;
use crate::runner::interface::Run;
use crate::runner::judge::{Judge, Order};
use crate::runner::observation::{Observation, Outcome, Stack};
use crate::runner::watchdog::{StepTimer, Watchdog};
use crate::subject::process::POLL_INTERVAL;
use crate::subject::{self, Body};
use crate::sync::lock;

/// One of the threads under test, or `None` for the one that sets up and cleans up.
type Who = Option<Thread>;

enum Message {
    Order(Order),
    /// One of two steps that overlap, with its place in the pair.
    Overlap(Step, Arc<Pair>, usize),
    /// For the set-up thread: this one is exiting, and had this stack.
    Reap(Thread, Stack),
    /// For a thread under test: leave every scope and exit.
    Abandon,
}

/// How a run of steps on one thread came to an end.
#[derive(Clone, Copy)]
enum Leave {
    Scope(Exit),
    Thread,
}

/// The payload of `end by panic`.
struct PlannedPanic;

struct Turns {
    judge: Judge,
    timer: StepTimer,
    /// The message for the thread whose turn it is, or one for each of two that overlap.
    pending: Vec<(Who, Message)>,
    /// Two steps that overlap, with what was seen of the first.
    overlapping: Option<(Arc<Pair>, Option<Observation>)>,
    set_up: Option<thread::Thread>,
    workers: BTreeMap<Thread, ThreadUnderTest>,
    /// Where threads come from, unless they are fresh threads.
    pool: Option<ThreadPool>,
}

struct ThreadUnderTest {
    thread: thread::Thread,
    /// `None` for one from the pool.
    fresh: Option<JoinHandle<driver_mock::ThreadId>>,
}

struct Scheduler {
    turns: Mutex<Turns>,
    executor: Executor,
}

pub(super) fn run(
    judge: Judge,
    recorder: Recorder,
    start: Start,
    (watchdog, leftovers): (&Watchdog, &LeftoverThreads),
    on_one_core: bool,
) -> Result<Run, Error> {
    leftovers.allow_another_program()?;
    let scheduler = Scheduler::new(judge, recorder, start, None);
    let (shared, (running, ended)) = (scheduler.clone(), mpsc::sync_channel(0));
    let body = move || {
        let _running = running;
        shared.set_up_and_clean_up()
    };
    let set_up = match on_one_core {
        true => spawn_on_this_core(body),
        false => spawn(body),
    };
    let set_up = set_up.map_err(Error)?;
    if let Some(mut turns) = scheduler.await_end_or_hang(&ended, watchdog) {
        leftovers.note_hang();
        scheduler.executor.recorder.shut_out_subject();
        turns.judge.observe(Outcome::Hung.into());
        return turns.judge.finish();
    }
    let joined = set_up.join();
    let outcome = joined.unwrap_or_else(|panic| Outcome::Broken(panic_message(&*panic)));
    // Only now have the set-up thread's own thread-locals let go.
    leftovers.wait_while(|| scheduler.executor.may_clean_up());
    scheduler.close(outcome)
}

/// Runs short programs one after another on one [`ThreadPool`]. What they leave behind is judged
/// once its threads have gone.
pub(super) fn run_on_thread_pool(
    programs: Vec<(Judge, Recorder)>,
    start: Start,
) -> Result<Vec<Result<Run, Error>>, Error> {
    let run_all = move || {
        let mut pool = Some(ThreadPool::default());
        let run_one = |(judge, recorder)| {
            let scheduler = Scheduler::new(judge, recorder, start.clone(), pool.take());
            let outcome = scheduler.set_up_and_clean_up();
            pool = scheduler.turns().pool.take();
            (scheduler, outcome)
        };
        programs.into_iter().map(run_one).collect::<Vec<_>>()
    };
    let ran = spawn_on_this_core(run_all).map_err(Error)?.join();
    let ran = ran.map_err(|panic| Error(panic_message(&*panic)))?;
    Ok(ran
        .into_iter()
        .map(|(scheduler, outcome)| scheduler.close(outcome))
        .collect())
}

impl Scheduler {
    fn new(judge: Judge, recorder: Recorder, start: Start, pool: Option<ThreadPool>) -> Arc<Self> {
        Arc::new(Self {
            turns: Mutex::new(Turns {
                judge,
                timer: StepTimer::default(),
                pending: Vec::new(),
                overlapping: None,
                set_up: None,
                workers: BTreeMap::new(),
                pool,
            }),
            executor: Executor::new(recorder, start),
        })
    }

    fn close(&self, outcome: Outcome) -> Result<Run, Error> {
        let seen = self.executor.close(outcome);
        let mut turns = self.turns();
        turns.judge.observe(seen);
        turns.judge.finish()
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        lock(&self.turns)
    }

    /// Gives the turns, locked at the order that hung, if one does.
    fn await_end_or_hang(
        &self,
        ended: &Receiver<()>,
        watchdog: &Watchdog,
    ) -> Option<MutexGuard<'_, Turns>> {
        while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let mut turns = self.turns();
            let operation = turns.judge.operation();
            if watchdog.poll(&mut turns.timer, operation) {
                return Some(turns);
            }
        }
        None
    }

    fn set_up_and_clean_up(self: &Arc<Self>) -> Outcome {
        let mut turns = self.turns();
        turns.set_up = Some(thread::current());
        let first = turns.judge.next();
        self.hand_over(turns, None, Message::Order(first));
        loop {
            let seen = match self.await_turn(None) {
                Message::Order(Order::Start) => self.executor.start(),
                Message::Order(Order::Declare(made)) => self.executor.declare(&made),
                Message::Reap(thread, stack) => {
                    self.join(thread);
                    self.executor.observe_exit(stack)
                }
                _ => break,
            };
            self.submit(seen);
        }
        let left: Vec<_> = self.turns().workers.keys().copied().collect();
        for thread in left {
            self.hand_over(self.turns(), Some(thread), Message::Abandon);
            self.join(thread);
        }
        self.executor.shut_down()
    }

    fn join(&self, thread: Thread) {
        let worker = self.turns().workers.remove(&thread);
        if let Some(Ok(id)) = worker.and_then(|worker| worker.fresh).map(JoinHandle::join) {
            self.executor.recorder.backend.thread_exited(id);
        }
        let pool = self.turns().pool.take();
        if let Some(mut pool) = pool {
            pool.join(thread);
            self.turns().pool = Some(pool);
        }
    }

    fn await_turn(&self, me: Who) -> Message {
        loop {
            let mut turns = self.turns();
            if let Some(index) = turns.pending.iter().position(|(who, _)| *who == me) {
                return turns.pending.swap_remove(index).1;
            }
            drop(turns);
            thread::park();
        }
    }

    /// Tells the judge what was seen, and passes on its next order.
    fn submit(self: &Arc<Self>, seen: Observation) {
        let mut turns = self.turns();
        turns.timer.next_step();
        match turns.overlapping.take() {
            None => turns.judge.observe(seen),
            Some((_, Some(first))) => turns.judge.observe_overlap([first, seen]),
            Some((pair, None)) => {
                pair.let_second_be_observed();
                turns.overlapping = Some((pair, Some(seen)));
                return;
            }
        }
        match turns.judge.next() {
            Order::Overlap(steps) => self.start_overlap(turns, *steps),
            Order::Step(step) => {
                self.hand_over(turns, Some(step.thread), Message::Order(Order::Step(step)));
            }
            order => self.hand_over(turns, None, Message::Order(order)),
        }
    }

    fn start_overlap(self: &Arc<Self>, mut turns: MutexGuard<'_, Turns>, steps: [Step; 2]) {
        let started = steps
            .iter()
            .map(|step| self.ensure_started(&mut turns, step.thread));
        let sleepers = match started.collect::<Result<Vec<_>, _>>() {
            Ok(sleepers) => sleepers,
            Err(cause) => {
                drop(turns);
                return self.submit(Outcome::Broken(cause).into());
            }
        };
        let pair = Pair::new();
        for (index, step) in steps.into_iter().enumerate() {
            let who = Some(step.thread);
            turns
                .pending
                .push((who, Message::Overlap(step, pair.clone(), index)));
        }
        turns.overlapping = Some((pair, None));
        drop(turns);
        sleepers.iter().for_each(thread::Thread::unpark);
    }

    fn hand_over(self: &Arc<Self>, mut turns: MutexGuard<'_, Turns>, who: Who, message: Message) {
        let sleeper = match who {
            None => turns.set_up.clone(),
            Some(thread) => match self.ensure_started(&mut turns, thread) {
                Ok(started) => Some(started),
                Err(cause) => {
                    drop(turns);
                    return self.submit(Outcome::Broken(cause).into());
                }
            },
        };
        turns.pending.push((who, message));
        drop(turns);
        sleeper.iter().for_each(thread::Thread::unpark);
    }

    fn ensure_started(
        self: &Arc<Self>,
        turns: &mut Turns,
        thread: Thread,
    ) -> Result<thread::Thread, String> {
        if let Some(worker) = turns.workers.get(&thread) {
            return Ok(worker.thread.clone());
        }
        let scheduler = self.clone();
        let (started, fresh) = match &mut turns.pool {
            Some(pool) => (
                pool.assign(thread, Box::new(move || _ = scheduler.work(thread)))?,
                None,
            ),
            None => {
                let fresh = spawn_for_steps(turns.judge.length(), move || scheduler.work(thread))?;
                (fresh.thread().clone(), Some(fresh))
            }
        };
        let worker = ThreadUnderTest {
            thread: started.clone(),
            fresh,
        };
        turns.workers.insert(thread, worker);
        Ok(started)
    }

    fn work(self: &Arc<Self>, me: Thread) -> driver_mock::ThreadId {
        // The subject's panics are caught nearer to it. This is for the harness's own, which
        // must not leave the other threads waiting for ever.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.serve(me))) {
            self.executor.recorder.end_overlap();
            self.submit(Outcome::Broken(panic_message(&*panic)).into());
            self.await_turn(Some(me));
        }
        driver_mock::ThreadId::current()
    }

    /// Takes this thread's steps until one leaves the innermost scope or the thread.
    fn serve(self: &Arc<Self>, me: Thread) -> Leave {
        loop {
            let message = self.await_turn(Some(me));
            let number = self.turns().judge.step_number();
            let recorder = &self.executor.recorder;
            let step = match message {
                Message::Order(Order::Step(step)) => {
                    self.executor.begin_capture(step.capturing);
                    recorder.begin_step(number.map(|number| (number, me)), step.fault);
                    step
                }
                Message::Overlap(step, pair, index) => {
                    recorder.begin_overlap(pair, index, number.unwrap_or(0) + index as u64, &step);
                    step
                }
                _ => return Leave::Thread,
            };
            let seen = match step.action {
                Action::End(exit) => return Leave::Scope(exit),
                Action::Exit => {
                    let stack = self.executor.recorder.backend.last_stack();
                    let mut turns = self.turns();
                    if turns.pool.is_some() {
                        turns.workers.remove(&me);
                        drop(turns);
                        self.submit(self.executor.observe_exit(stack));
                    } else {
                        self.hand_over(turns, None, Message::Reap(me, stack));
                    }
                    return Leave::Thread;
                }
                Action::With(target) => match self.scope(me, target) {
                    Some(seen) => seen,
                    None => return Leave::Thread,
                },
                _ => self.plain_step(&step),
            };
            self.submit(seen);
        }
    }

    fn plain_step(self: &Arc<Self>, step: &Step) -> Observation {
        if let Action::Start(thread) = step.action
            && let Err(cause) = self.ensure_started(&mut self.turns(), thread)
        {
            return Outcome::Broken(cause).into();
        }
        self.executor.perform(&step.action)
    }

    /// Runs a `with` and the steps inside it. Returns what was seen of its `end`, or of the `with`
    /// itself if that was refused, or nothing if the thread was abandoned meanwhile.
    fn scope(self: &Arc<Self>, me: Thread, target: Target) -> Option<Observation> {
        let mut left = None;
        let mut body = || {
            self.submit(self.executor.observe(Outcome::Done));
            match *left.insert(self.serve(me)) {
                Leave::Scope(Exit::Error) => Err(subject::Error::Body),
                // Unlike `panic!`, this does not run the panic hook.
                Leave::Scope(Exit::Panic) => resume_unwind(Box::new(PlannedPanic)),
                _ => Ok(()),
            }
        };
        let result = catch_unwind(AssertUnwindSafe(|| {
            let with = |subject: &dyn subject::Subject, target: subject::Target<'_>| {
                subject.with(target, Body(&mut body))
            };
            self.executor.on_target(target, with)
        }));
        let outcome = match (left, result) {
            (Some(Leave::Thread), _) => return None,
            (None, Ok(Ok(()))) => Outcome::Failed("it returned without running its body".into()),
            (Some(_), Ok(Err(subject::Error::Body))) => Outcome::Done,
            (Some(_), Ok(Err(subject::Error::Unsupported))) => {
                Outcome::Broken("`with` ran its body, and then said that it is unsupported".into())
            }
            (Some(_), Err(panic)) if panic.is::<PlannedPanic>() => Outcome::Done,
            (_, result) => outcome(result),
        };
        Some(self.executor.observe(outcome))
    }
}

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

use super::cores;
use super::crew::Crew;
use super::perform::{World, outcome, panic_message};
use super::{Patience, Recorder, Start};
use crate::program::{Action, Exit, Step, Target, Thread};
use crate::runner::{Error, Judge, Observation, Order, Outcome, Run, Stack};
use crate::subject::{self, Body};
use crate::sync::lock;

/// A thread's stack, for a program that cannot nest deeper than this and for one that can. The C
/// library keeps a few small stacks for the next thread, and maps a large one afresh each time.
const SHALLOW: usize = 100;
const SMALL_STACK: usize = 2 << 20;
const LARGE_STACK: usize = 16 << 20;

/// One of the threads under test, or `None` for the one that sets up and clears away.
type Who = Option<Thread>;

enum Message {
    Order(Order),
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
    /// How many orders have been carried out.
    headway: u64,
    baton: Option<(Who, Message)>,
    set_up: Option<thread::Thread>,
    workers: BTreeMap<Thread, Worker>,
    /// Where workers come from, unless they are fresh threads.
    crew: Option<Crew>,
}

struct Worker {
    thread: thread::Thread,
    /// `None` for one of a crew.
    fresh: Option<JoinHandle<driver_mock::ThreadId>>,
}

struct Stage {
    turns: Mutex<Turns>,
    world: World,
}

pub(super) fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    spawn_with(SMALL_STACK, body)
}

fn spawn_on_this_core<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    cores::on_this_core(|| {
        spawn(|| {
            cores::never_displace();
            body()
        })
    })
}

fn spawn_with<T: Send + 'static>(
    stack: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, String> {
    let spawned = thread::Builder::new().stack_size(stack).spawn(body);
    spawned.map_err(|error| format!("cannot start a thread: {error}"))
}

pub(super) fn run(
    judge: Judge,
    recorder: Recorder,
    start: Start,
    patience: &Patience,
    on_one_core: bool,
) -> Result<Run, Error> {
    patience.allows_another_program()?;
    let stage = Stage::new(judge, recorder, start, None);
    let (shared, (running, ended)) = (stage.clone(), mpsc::sync_channel(0));
    let body = move || {
        let _running = running;
        shared.set_up_and_clear_away()
    };
    let set_up = match on_one_core {
        true => spawn_on_this_core(body),
        false => spawn(body),
    };
    let set_up = set_up.map_err(Error)?;
    if let Some(mut turns) = stage.await_end_or_hang(&ended, patience) {
        stage.world.recorder.shut_out_subject();
        turns.judge.observe(Outcome::Hung.into());
        return turns.judge.finish();
    }
    let joined = set_up.join();
    let outcome = joined.unwrap_or_else(|panic| Outcome::Broken(panic_message(&*panic)));
    // Only now have the set-up thread's own thread-locals let go.
    if stage.world.recorder.subject_owes_anything() {
        patience.await_return(&stage.world.loan);
    }
    stage.close(outcome)
}

/// Runs short programs one after another on one [`Crew`]. What they leave behind is judged once
/// its threads have gone.
pub(super) fn run_with_crew(
    programs: Vec<(Judge, Recorder)>,
    start: Start,
) -> Result<Vec<Result<Run, Error>>, Error> {
    let run_all = move || {
        let mut crew = Some(Crew::default());
        let run_one = |(judge, recorder)| {
            let stage = Stage::new(judge, recorder, start.clone(), crew.take());
            let outcome = stage.set_up_and_clear_away();
            crew = stage.turns().crew.take();
            (stage, outcome)
        };
        programs.into_iter().map(run_one).collect::<Vec<_>>()
    };
    let ran = spawn_on_this_core(run_all).map_err(Error)?.join();
    let ran = ran.map_err(|panic| Error(panic_message(&*panic)))?;
    Ok(ran
        .into_iter()
        .map(|(stage, outcome)| stage.close(outcome))
        .collect())
}

impl Stage {
    fn new(judge: Judge, recorder: Recorder, start: Start, crew: Option<Crew>) -> Arc<Self> {
        Arc::new(Self {
            turns: Mutex::new(Turns {
                judge,
                headway: 0,
                baton: None,
                set_up: None,
                workers: BTreeMap::new(),
                crew,
            }),
            world: World::new(recorder, start),
        })
    }

    fn close(&self, outcome: Outcome) -> Result<Run, Error> {
        let seen = self.world.close(outcome);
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
        patience: &Patience,
    ) -> Option<MutexGuard<'_, Turns>> {
        let (mut headway, mut glances) = (None, 0);
        while ended.recv_timeout(patience.glance()) == Err(RecvTimeoutError::Timeout) {
            let turns = self.turns();
            let is_stuck = headway.replace(turns.headway) == Some(turns.headway);
            glances = if is_stuck { glances + 1 } else { 0 };
            if is_stuck && patience.gives_up(turns.judge.operation(), glances) {
                return Some(turns);
            }
        }
        None
    }

    fn set_up_and_clear_away(self: &Arc<Self>) -> Outcome {
        let mut turns = self.turns();
        turns.set_up = Some(thread::current());
        let first = turns.judge.next();
        self.hand_over(turns, None, Message::Order(first));
        loop {
            let seen = match self.await_turn(None) {
                Message::Order(Order::Start) => self.world.start(),
                Message::Order(Order::Declare(made)) => self.world.declare(&made),
                Message::Reap(thread, stack) => {
                    self.join(thread);
                    self.world.witness_exit(stack)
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
        self.world.shut_down()
    }

    fn join(&self, thread: Thread) {
        let worker = self.turns().workers.remove(&thread);
        if let Some(Ok(id)) = worker.and_then(|worker| worker.fresh).map(JoinHandle::join) {
            self.world.recorder.thread_exited(id);
        }
        let crew = self.turns().crew.take();
        if let Some(mut crew) = crew {
            crew.dismiss(thread);
            self.turns().crew = Some(crew);
        }
    }

    fn await_turn(&self, me: Who) -> Message {
        loop {
            if let Some((_, message)) = self.turns().baton.take_if(|(who, _)| *who == me) {
                return message;
            }
            thread::park();
        }
    }

    /// Tells the judge what was seen, and passes on its next order.
    fn submit(self: &Arc<Self>, seen: Observation) {
        let mut turns = self.turns();
        turns.headway += 1;
        turns.judge.observe(seen);
        let order = turns.judge.next();
        let who = match &order {
            Order::Step(step) => Some(step.thread),
            _ => None,
        };
        self.hand_over(turns, who, Message::Order(order));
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
        turns.baton = Some((who, message));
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
        let stage = self.clone();
        let (started, fresh) = match &mut turns.crew {
            Some(crew) => (
                crew.assign(thread, Box::new(move || _ = stage.work(thread)))?,
                None,
            ),
            None => {
                let is_shallow = turns.judge.length() <= SHALLOW;
                let stack = if is_shallow { SMALL_STACK } else { LARGE_STACK };
                let fresh = spawn_with(stack, move || stage.work(thread))?;
                (fresh.thread().clone(), Some(fresh))
            }
        };
        let worker = Worker {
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
            self.submit(Outcome::Broken(panic_message(&*panic)).into());
            self.await_turn(Some(me));
        }
        driver_mock::ThreadId::current()
    }

    /// Takes this thread's steps until one leaves the innermost scope or the thread.
    fn serve(self: &Arc<Self>, me: Thread) -> Leave {
        loop {
            let Message::Order(Order::Step(step)) = self.await_turn(Some(me)) else {
                return Leave::Thread;
            };
            let number = self.turns().judge.step_number();
            let numbered = number.map(|number| (number, me));
            self.world.recorder.begin_step(numbered, step.fault);
            let seen = match step.action {
                Action::End(exit) => return Leave::Scope(exit),
                Action::Exit => {
                    let stack = self.world.recorder.last_stack();
                    let mut turns = self.turns();
                    if turns.crew.is_some() {
                        turns.workers.remove(&me);
                        drop(turns);
                        self.submit(self.world.witness_exit(stack));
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
        self.world.perform(&step.action)
    }

    /// Runs a `with` and the steps inside it. Returns what was seen of its `end`, or of the `with`
    /// itself if that was refused, or nothing if the thread was abandoned meanwhile.
    fn scope(self: &Arc<Self>, me: Thread, target: Target) -> Option<Observation> {
        let mut left = None;
        let mut body = || {
            self.submit(self.world.witness(Outcome::Done));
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
            self.world.on_target(target, with)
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
        Some(self.world.witness(outcome))
    }
}

//! One program's conversation with an adapter process.

use std::sync::atomic::AtomicBool;

use driver_mock::abi::faults::Fault;

use super::request::request;
use super::worker::{Limitation, StepRecords, Worker};
use crate::driver::StreamHandle;
use crate::program::{Action, Gpu, Step};
use crate::runner::error::Error;
use crate::runner::interface::Run;
use crate::runner::judge::{Judge, Order};
use crate::runner::observation::{
    Effect, Getters, InjectedFault, Made, Observation, Outcome, Stack,
};
use crate::runner::profile::Profile;
use crate::runner::seen::SeenContext;
use crate::runner::watchdog::{StepTimer, Watchdog};
use crate::subject::process::protocol::{
    self, ContextLine, Expectation, FailedCall, OverlapLine, Reply, Request, Verb, View,
};
use crate::subject::process::{ReceiveError, describe_exit};

/// What a script is written from.
#[derive(Default)]
pub(super) struct Transcript {
    /// The steps that the subject took.
    requests: Vec<Request>,
    /// For each finding: the index of the one at which it showed, and what should have held.
    expectations: Vec<(usize, Expectation)>,
}

impl Transcript {
    /// The steps that lead to a finding. The one at which it showed is last, even if it is the first of a pair.
    pub(super) fn leading_to(&self, finding: usize) -> Option<(Vec<Request>, &Expectation)> {
        let (index, expectation) = self.expectations.get(finding)?;
        let (failing, earlier) = self.requests.get(..=*index)?.split_last()?;
        let is_first = failing.overlap.as_ref().is_some_and(|it| !it.second);
        let partner = self.requests.get(index + 1).filter(|_| is_first);
        let steps = earlier.iter().chain(partner).chain([failing]);
        Some((steps.cloned().collect(), expectation))
    }
}

pub(super) struct Case<'a> {
    worker: &'a mut Worker,
    profile: &'a Profile,
    /// Whether the adapter process outlives the case.
    forks: bool,
    watchdog: &'a Watchdog,
    interrupted: &'a AtomicBool,
    transcript: Transcript,
    /// Whether the case's process is there to be told to finish.
    is_running: bool,
    timer: StepTimer,
    live_contexts: Vec<SeenContext>,
    live_streams: Vec<usize>,
    /// A real `cuInit` that has failed fails for good, so a library may remember that.
    failed_init: Option<InjectedFault>,
}

impl<'a> Case<'a> {
    pub(super) fn new(
        worker: &'a mut Worker,
        profile: &'a Profile,
        forks: bool,
        watchdog: &'a Watchdog,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            worker,
            profile,
            forks,
            watchdog,
            interrupted,
            transcript: Transcript::default(),
            is_running: false,
            timer: StepTimer::default(),
            live_contexts: Vec::new(),
            live_streams: Vec::new(),
            failed_init: None,
        }
    }

    pub(super) fn run(mut self, mut judge: Judge) -> Result<(Run, Transcript), Error> {
        loop {
            let (order, before) = (judge.next(), self.transcript.requests.len());
            let number = judge.step_number();
            match &order {
                Order::Start => judge.observe(self.begin(&judge)),
                Order::Declare(made) => {
                    judge.observe(self.take(&Action::Make(*made), None, None, &judge));
                }
                Order::Step(step) => {
                    judge.observe(self.take(&step.action, Some(step.thread.0), step.fault, &judge));
                }
                Order::Overlap(steps) => match self.overlap(steps, &judge) {
                    Ok(seen) => judge.observe_overlap(seen),
                    Err(outcome) => judge.observe(outcome.into()),
                },
                Order::Finish => {
                    self.finish(&judge);
                    return Ok((judge.finish()?, self.transcript));
                }
            }
            let last = self.transcript.requests.len().saturating_sub(1);
            let findings = judge.steps_of_findings().zip(judge.expectations());
            for (step, expectation) in findings.skip(self.transcript.expectations.len()) {
                let is_at_first = step.map(|index| index as u64 + 1) == number;
                let index = if is_at_first { before.min(last) } else { last };
                self.transcript
                    .expectations
                    .push((index, expectation.clone()));
            }
        }
    }

    fn begin(&mut self, judge: &Judge) -> Observation {
        // Trying a script leaves records too.
        self.worker.take_records().ok();
        self.is_running = true;
        self.worker
            .process
            .iter()
            .for_each(|process| process.clear_output());
        match self.ask(&Request::default(), judge) {
            Ok(reply) if reply.driver.is_some() => {
                let seen = self.observe(&Request::default(), reply);
                seen.unwrap_or_else(Observation::from)
            }
            Ok(_) => Observation::default(),
            Err(Outcome::Crashed { cause, .. }) => Outcome::Failed(cause).into(),
            Err(Outcome::Hung) => {
                Outcome::Failed("its adapter process did not answer".into()).into()
            }
            Err(other) => other.into(),
        }
    }

    fn finish(&mut self, judge: &Judge) {
        let request = Request {
            verb: Verb::Finish,
            ..Request::default()
        };
        // The answer is that the process has ended.
        if self.is_running && self.ask(&request, judge).is_ok() || !self.forks {
            self.worker.process = None;
        }
    }

    fn take(
        &mut self,
        action: &Action,
        thread: Option<u32>,
        fault: Option<u32>,
        judge: &Judge,
    ) -> Observation {
        let contract = judge.contract();
        let request = match self.profile.supports(action, contract) {
            true => request(action, contract),
            // The last look at a thread still asks the driver.
            false if judge.is_taking_last_look() => Some(Request {
                verb: Verb::Observe,
                ..Request::default()
            }),
            false => None,
        };
        let Some(mut request) = request else {
            return Outcome::Unsupported.into();
        };
        request.thread = thread;
        request.fail = fault.filter(|_| self.profile.capabilities.injects_faults);
        let seen = match self.ask(&request, judge) {
            Ok(reply) => self.observe(&request, reply),
            Err(outcome) => Err(outcome),
        };
        // After a crash or a hang, nothing says whether the call was reached.
        let may_have_struck = !seen.as_ref().is_ok_and(|it| it.fault.is_none());
        let seen = seen.unwrap_or_else(Observation::from);
        if seen.outcome != Outcome::Unsupported {
            request.failed = matches!(seen.outcome, Outcome::Failed(_));
            request.fail = request.fail.filter(|_| may_have_struck);
            self.transcript.requests.push(request);
        }
        seen
    }

    /// The error is what came of the two together.
    fn overlap(&mut self, steps: &[Step; 2], judge: &Judge) -> Result<[Observation; 2], Outcome> {
        let start = self.transcript.requests.len();
        let [Some(first), Some(second)] = [0, 1].map(|index| {
            let step = &steps[index];
            Some(Request {
                thread: Some(step.thread.0),
                overlap: Some(OverlapLine {
                    second: index == 1,
                    points: step.preemptions.iter().map(|point| point.0).collect(),
                }),
                ..request(&step.action, judge.contract())?
            })
        }) else {
            unreachable!("only supported steps overlap");
        };
        self.transcript
            .requests
            .extend([first.clone(), second.clone()]);
        self.send(&first);
        let replies = (self.ask(&second, judge)?, self.receive(judge)?);
        let records = self.worker.take_records()?;
        // Either step may be the one that met it.
        let limited = StepRecords {
            violations: Vec::new(),
            limitation: records.limitation,
        };
        let seen = [
            self.observation(&first, replies.0, records)?,
            self.observation(&second, replies.1, limited)?,
        ];
        self.transcript.requests.truncate(start);
        let is_taken = |seen: &Observation| seen.outcome != Outcome::Unsupported;
        for (mut request, one) in [first, second]
            .into_iter()
            .zip(&seen)
            .filter(|(_, it)| is_taken(it))
        {
            request.failed = matches!(one.outcome, Outcome::Failed(_));
            request.overlap.take_if(|_| !seen.iter().all(is_taken));
            self.transcript.requests.push(request);
        }
        Ok(seen)
    }

    fn send(&mut self, request: &Request) {
        self.worker
            .process
            .iter_mut()
            .for_each(|it| it.send(request));
    }

    fn ask(&mut self, request: &Request, judge: &Judge) -> Result<Reply, Outcome> {
        self.send(request);
        self.receive(judge)
    }

    fn receive(&mut self, judge: &Judge) -> Result<Reply, Outcome> {
        let gone = || Outcome::Broken("the adapter process has ended".into());
        let process = self.worker.process.as_mut().ok_or_else(gone)?;
        let has_hung = || self.watchdog.poll(&mut self.timer, judge.operation());
        let answer = process.receive(Reply::parse, has_hung, self.interrupted);
        self.timer.next_step();
        let is_alive = answer.is_ok();
        let outcome = match answer {
            Ok(Reply {
                exited: Some(code), ..
            })
            | Err(ReceiveError::Exited(code)) => Outcome::Crashed {
                cause: format!("its process {}", describe_exit(code)),
                printed: process.output_tail(),
            },
            Ok(reply) => return Ok(reply),
            Err(ReceiveError::TimedOut) => Outcome::Hung,
            Err(ReceiveError::Interrupted) => Outcome::Broken("interrupted".into()),
            Err(ReceiveError::Malformed(cause)) => {
                Outcome::Broken(format!("the adapter process broke the protocol: {cause}"))
            }
        };
        self.is_running = false;
        if !is_alive {
            self.worker.process = None;
        }
        match (self.worker.take_records()?.limitation, outcome) {
            (Some(limitation @ Limitation::StaticRuntime), Outcome::Crashed { cause, .. }) => {
                Err(limitation.explain(&cause))
            }
            (_, outcome) => Err(outcome),
        }
    }

    fn observe(&mut self, request: &Request, reply: Reply) -> Result<Observation, Outcome> {
        let records = self.worker.take_records()?;
        self.observation(request, reply, records)
    }

    fn observation(
        &mut self,
        request: &Request,
        reply: Reply,
        records: StepRecords,
    ) -> Result<Observation, Outcome> {
        let StepRecords {
            violations,
            limitation,
        } = records;
        let failed = reply.driver.as_ref().and_then(|view| view.failed.as_ref());
        let fault = failed.and_then(injected_fault);
        self.failed_init = fault.filter(|it| it.call == "cuInit").or(self.failed_init);
        let may_have_failed = !matches!(reply.outcome, Some(protocol::Outcome::Done))
            || matches!(request.verb, Verb::Look | Verb::Count);
        let fault = fault.or(self.failed_init.filter(|_| may_have_failed));
        // If only letting go of an object failed, the step itself has still succeeded.
        let reported = reply
            .reported
            .filter(|_| !fault.is_some_and(|it| it.is_release));
        let outcome = match (reply.outcome, reply.error.or(reported)) {
            (Some(protocol::Outcome::Unsupported), _) => Outcome::Unsupported,
            (Some(protocol::Outcome::Done), None) => Outcome::Done,
            (Some(protocol::Outcome::Panicked), error) => {
                let error = error.unwrap_or_default();
                let limitation = limitation.filter(|_| fault.is_none());
                limitation.map_or_else(|| Outcome::Panicked(error.clone()), |it| it.explain(&error))
            }
            // After a fault, the adapter's own code may trip over what the library gave it.
            (Some(protocol::Outcome::Broken), error) if fault.is_none() => {
                Outcome::Broken(format!(
                    "the adapter is wrong, or its library is not fully installed: {}",
                    error.unwrap_or_default()
                ))
            }
            (_, error) => {
                let error = error.unwrap_or_default();
                let limitation = limitation.filter(|_| fault.is_none());
                limitation.map_or_else(|| Outcome::Failed(error.clone()), |it| it.explain(&error))
            }
        };
        let view = reply.driver.ok_or_else(|| {
            Outcome::Broken(
                "the adapter process broke the protocol: a step's reply has no `driver`".into(),
            )
        })?;
        let made = reply.handle.map(|handle| match request.verb {
            Verb::MakeForeignContext => Made::Context(Some(SeenContext {
                handle,
                gpu: Gpu(request.device.unwrap_or_default()),
                primary: false,
            })),
            _ => Made::Stream {
                handle,
                context: reply.owner.map(seen_context),
                options: None,
            },
        });
        let memory = reply.memory.map(|line| Made::Memory {
            claimed: Gpu(line.claimed),
            actual: Gpu(line.device),
        });
        let mut effects = self.effects(&view, made);
        effects.extend(violations.into_iter().map(Effect::from));
        let stack = view.stack.iter().filter_map(|&handle| view.context(handle));
        let stack: Vec<_> = stack.map(seen_context).collect();
        let stream = |handle| StreamHandle::from_raw(handle).raw();
        // A getter says "none" for an error, as that is how the driver says "no context".
        let is_answer = |is_some: bool| is_some || fault.is_none();
        let (device, handle) = (reply.getters.device, reply.getters.stream);
        Ok(Observation {
            outcome,
            fault,
            preemptions: reply.preempted,
            stack: match view.whole {
                true => Stack::Whole(stack),
                false => Stack::Top(stack.last().copied()),
            },
            made: made.or(memory),
            getters: Getters {
                stream: handle
                    .filter(|it| is_answer(it.is_some()))
                    .map(|seen| seen.map(stream)),
                device: device
                    .filter(|it| is_answer(it.is_some()))
                    .map(|seen| seen.map(Gpu)),
                count: reply.getters.count.filter(|_| fault.is_none()),
                drivers_count: reply.getters.drivers_count,
            },
            effects: view.landed.is_some().then_some(effects),
            ..Observation::default()
        })
    }

    /// Works out what happened from how the view differs from the last.
    fn effects(&mut self, view: &View, made: Option<Made>) -> Vec<Effect> {
        let mut effects = Vec::new();
        let alive = view.contexts.iter().copied().filter(|line| line.alive);
        let alive: Vec<_> = alive.map(seen_context).collect();
        let created = alive.iter().filter(|one| !self.live_contexts.contains(one));
        effects.extend(created.copied().map(Effect::ContextCreated));

        // Libraries record and wait for events on other streams to order the work that they queue.
        let queued = view.landed.as_deref().unwrap_or_default();
        let has_work = queued.iter().any(|one| !one.only_orders());
        for work in queued.iter().filter(|one| !one.only_orders() || !has_work) {
            let owner = view.context(work.context).map(seen_context);
            effects.extend(owner.map(|owner| Effect::Queued(work.stream, owner)));
        }

        effects.extend(view.landed_elsewhere.then_some(Effect::QueuedByHelper));

        let destroyed = self
            .live_streams
            .extract_if(.., |one| view.dead_streams.contains(one));
        effects.extend(destroyed.map(Effect::StreamDestroyed));
        if let Some(Made::Stream {
            handle,
            context: Some(owner),
            ..
        }) = made
        {
            self.live_streams.push(handle);
            effects.push(Effect::StreamCreated(handle, owner));
        }
        let gone = self.live_contexts.iter().filter(|one| !alive.contains(one));
        effects.extend(gone.copied().map(Effect::ContextDestroyed));
        self.live_contexts = alive;
        effects
    }
}

fn injected_fault(failed: &FailedCall) -> Option<InjectedFault> {
    // A restore often starts by asking what is current, or whether a device has a context.
    const MAY_RESTORE: [&str; 7] = [
        "cuCtxSetCurrent",
        "cuCtxGetCurrent",
        "cuCtxGetDevice",
        "cuCtxDestroy",
        "cuDevicePrimaryCtxGetState",
        "cudaSetDevice",
        "cudaGetDevice",
    ];
    let (_, call) = Fault::calls().find(|(_, call)| *call == failed.call)?;
    let releases = ["Destroy", "Free", "Release", "Unload"];
    Some(InjectedFault {
        call,
        is_release: releases.iter().any(|verb| call.contains(verb)),
        is_restore: call == "cuCtxPopCurrent"
            || failed.in_another_context && MAY_RESTORE.contains(&call),
    })
}

fn seen_context(line: ContextLine) -> SeenContext {
    SeenContext {
        handle: line.handle,
        gpu: Gpu(line.device.max(0).unsigned_abs()),
        primary: line.primary,
    }
}

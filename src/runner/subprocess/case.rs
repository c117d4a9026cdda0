//! One program's conversation with a host.

use std::time::{Duration, Instant};

use super::request::request;
use super::{Remote, Seat};
use crate::driver::StreamHandle;
use crate::finding::Finding;
use crate::program::{Action, Gpu};
use crate::runner::{
    Effect, Error, Getters, Judge, Made, Observation, Order, Outcome, Run, SeenContext, Stack,
};
use crate::subject::process::protocol::{
    self, ContextLine, Expectation, Landing, Reply, Request, Verb, View,
};
use crate::subject::process::{Silence, describe_exit};
use crate::sync::lock;

/// The least that a step which is known to hang is waited for.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);

const STATIC_RUNTIME: &str = "the subject links the CUDA runtime statically, which cannot run on \
    the mock; check it on a GPU with --backend cuda";

/// What a script is written from.
#[derive(Default)]
pub(super) struct Transcript {
    /// The steps that the subject took.
    pub(super) requests: Vec<Request>,
    /// For each finding: how many of them lead to it, and what should have held.
    pub(super) breaches: Vec<(usize, Expectation)>,
}

pub(super) struct Case<'a> {
    remote: &'a Remote,
    seat: &'a mut Seat,
    transcript: Transcript,
    /// Whether the case's process is there to be told to finish.
    is_running: bool,
    slowest_step: Duration,
    live_contexts: Vec<SeenContext>,
    live_streams: Vec<usize>,
}

impl<'a> Case<'a> {
    pub(super) fn new(remote: &'a Remote, seat: &'a mut Seat) -> Self {
        Self {
            remote,
            seat,
            transcript: Transcript::default(),
            is_running: false,
            slowest_step: Duration::ZERO,
            live_contexts: Vec::new(),
            live_streams: Vec::new(),
        }
    }

    pub(super) fn run(mut self, mut judge: Judge) -> Result<(Run, Transcript), Error> {
        loop {
            let order = judge.next();
            let seen = match &order {
                Order::Start => self.begin(),
                Order::Declare(made) => self.take(&Action::Make(*made), None, &judge),
                Order::Step(step) => self.take(&step.action, Some(step.thread.0), &judge),
                Order::Finish => {
                    self.finish();
                    return Ok((judge.finish()?, self.transcript));
                }
            };
            judge.observe(seen);
            let steps = self.transcript.requests.len();
            let new = judge
                .expectations()
                .iter()
                .skip(self.transcript.breaches.len());
            self.transcript
                .breaches
                .extend(new.map(|one| (steps, one.clone())));
        }
    }

    fn begin(&mut self) -> Observation {
        // Trying a script leaves records too.
        self.violations().ok();
        self.is_running = true;
        self.seat.host.iter().for_each(|host| host.forget_output());
        match self.ask(&Request::default()) {
            Ok(_) => Observation::default(),
            Err(Outcome::Crashed { cause, .. }) => Outcome::Failed(cause).into(),
            Err(Outcome::Hung) => Outcome::Failed("its host did not answer".into()).into(),
            Err(other) => other.into(),
        }
    }

    fn finish(&mut self) {
        let request = Request {
            verb: Verb::Finish,
            ..Request::default()
        };
        // The answer is that the process has ended.
        if self.is_running && self.ask(&request).is_ok() || !self.remote.hello.forks {
            self.seat.host = None;
        }
    }

    fn take(&mut self, action: &Action, thread: Option<u32>, judge: &Judge) -> Observation {
        let contract = judge.contract();
        let request = match self.remote.profile.supports(action, contract) {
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
        let seen = match self.ask(&request) {
            Ok(reply) => self.observation(&request, reply),
            Err(outcome) => Err(outcome),
        };
        let seen = seen.unwrap_or_else(Observation::from);
        if seen.outcome != Outcome::Unsupported {
            request.failed = matches!(seen.outcome, Outcome::Failed(_));
            self.transcript.requests.push(request);
        }
        seen
    }

    fn ask(&mut self, request: &Request) -> Result<Reply, Outcome> {
        let kind = format!("{:?} {:?}", request.verb, request.operation);
        let mut patience = self.remote.settings.timeout;
        if lock(&self.remote.hanging).contains(&kind) {
            patience = patience.min(SHORTEST_WAIT.max(patience / 10) + 10 * self.slowest_step);
        }
        let gone = || Outcome::Broken("the host has ended".into());
        let host = self.seat.host.as_mut().ok_or_else(gone)?;
        let started = Instant::now();
        host.send(request);
        let answer = host.receive(Reply::parse, patience, &self.remote.interrupted);
        self.slowest_step = self.slowest_step.max(started.elapsed());
        let host_lives = answer.is_ok();
        let outcome = match answer {
            Ok(Reply {
                exited: Some(code), ..
            })
            | Err(Silence::Exited(code)) => Outcome::Crashed {
                cause: format!("its process {}", describe_exit(code)),
                printed: host.last_words(),
            },
            Ok(reply) => return Ok(reply),
            Err(Silence::TimedOut) => {
                lock(&self.remote.hanging).insert(kind);
                Outcome::Hung
            }
            Err(Silence::Interrupted) => Outcome::Broken("interrupted".into()),
            Err(Silence::Garbled(cause)) => {
                Outcome::Broken(format!("the host broke the protocol: {cause}"))
            }
        };
        self.is_running = false;
        if !host_lives {
            self.seat.host = None;
        }
        self.violations()?;
        match outcome {
            Outcome::Crashed { .. } if self.seat.met_static_runtime => {
                Err(Outcome::Broken(STATIC_RUNTIME.into()))
            }
            outcome => Err(outcome),
        }
    }

    fn observation(&mut self, request: &Request, reply: Reply) -> Result<Observation, Outcome> {
        let violations = self.violations()?;
        let outcome = match (reply.outcome, reply.error.or(reply.reported)) {
            (Some(protocol::Outcome::Unsupported), _) => Outcome::Unsupported,
            (Some(protocol::Outcome::Done), None) => Outcome::Done,
            (Some(protocol::Outcome::Broken), error) => Outcome::Broken(format!(
                "the adapter is wrong, or its library is not fully installed: {}",
                error.unwrap_or_default()
            )),
            (_, error) => self.failure(error.unwrap_or_default()),
        };
        let view = reply.driver.ok_or_else(|| {
            Outcome::Broken("the host broke the protocol: a step's reply has no `driver`".into())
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
        effects.extend(
            violations
                .into_iter()
                .map(|one| Effect::Violation(one.into())),
        );
        let stack = view.stack.iter().filter_map(|&handle| view.context(handle));
        let stack: Vec<_> = stack.map(seen_context).collect();
        let stream = |handle| StreamHandle::from_raw(handle).raw();
        Ok(Observation {
            outcome,
            stack: match view.whole {
                true => Stack::Whole(stack),
                false => Stack::Top(stack.last().copied()),
            },
            made: made.or(memory),
            getters: Getters {
                stream: reply.getters.stream.map(|seen| seen.map(stream)),
                device: reply.getters.device.map(|seen| seen.map(Gpu)),
            },
            effects: view.landed.is_some().then_some(effects),
            ..Observation::default()
        })
    }

    /// What the mock cannot do is no fault of the subject's.
    fn failure(&self, error: String) -> Outcome {
        let is_refusal = error.to_lowercase().contains("support") || error.contains("801");
        if is_refusal && self.seat.met_static_runtime {
            return Outcome::Broken(STATIC_RUNTIME.into());
        }
        let mock = self.seat.mock.as_ref().filter(|_| is_refusal);
        let usage = mock.and_then(|mock| mock.records().ok()).map(|it| it.usage);
        let refused = usage
            .into_iter()
            .flatten()
            .filter(|usage| usage.refusals > 0);
        let mut calls = refused.map(|usage| usage.symbol.call());
        match calls.find(|&call| call != "cuGetExportTable") {
            Some(call) => Outcome::Broken(format!(
                "the mock does not model {call} ({error}); check on a GPU with --backend cuda"
            )),
            None => Outcome::Failed(error),
        }
    }

    /// The errors that the mock has noted since it was last asked.
    fn violations(&mut self) -> Result<Vec<Finding>, Outcome> {
        let Some(mock) = &self.seat.mock else {
            return Ok(Vec::new());
        };
        let news = mock
            .take_new()
            .map_err(|error| Outcome::Broken(error.to_string()))?;
        let Some(news) = news else {
            return Ok(Vec::new());
        };
        self.seat.met_static_runtime |= !news.static_runtimes.is_empty();
        if let Some(cause) = news.panics.first() {
            let cause = format!("the mock failed, which is a bug in ctxcheck: {cause}");
            return Err(Outcome::Broken(cause));
        }
        if news.lost > 0 {
            let cause = "the mock could not write down what it saw; is the disk of TMPDIR full?";
            return Err(Outcome::Broken(cause.into()));
        }
        let findings = news
            .violations
            .iter()
            .map(|one| Finding::from(&one.violation));
        Ok(findings.filter(Finding::is_error).collect())
    }

    /// Works out what happened from how the view differs from the last.
    fn effects(&mut self, view: &View, made: Option<Made>) -> Vec<Effect> {
        let mut effects = Vec::new();
        let alive = view.contexts.iter().copied().filter(|line| line.alive);
        let alive: Vec<_> = alive.map(seen_context).collect();
        let born = alive.iter().filter(|one| !self.live_contexts.contains(one));
        effects.extend(born.copied().map(Effect::ContextBorn));

        // Libraries record and wait for events on other streams to order the work that they queue.
        let landed = view.landed.as_deref().unwrap_or_default();
        let is_work = |landing: &&Landing| !landing.call.contains("Event");
        let has_work = landed.iter().any(|landing| is_work(&landing));
        for landing in landed.iter().filter(|one| is_work(one) || !has_work) {
            let owner = view.context(landing.context).map(seen_context);
            effects.extend(owner.map(|owner| Effect::Queued(landing.stream, owner)));
        }

        let dead = self
            .live_streams
            .extract_if(.., |one| view.dead_streams.contains(one));
        effects.extend(dead.map(Effect::StreamGone));
        if let Some(Made::Stream {
            handle,
            context: Some(owner),
            ..
        }) = made
        {
            self.live_streams.push(handle);
            effects.push(Effect::StreamBorn(handle, owner));
        }
        let gone = self.live_contexts.iter().filter(|one| !alive.contains(one));
        effects.extend(gone.copied().map(Effect::ContextGone));
        self.live_contexts = alive;
        effects
    }
}

fn seen_context(line: ContextLine) -> SeenContext {
    SeenContext {
        handle: line.handle,
        gpu: Gpu(line.device.max(0).unsigned_abs()),
        primary: line.primary,
    }
}

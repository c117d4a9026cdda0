//! The comparisons between an observation and the contract, each with the finding that it gives.

use super::history::{Aspect, Change, or_none};
use super::state::{Judge, Order};
use crate::contract::{ContextId, CurrentStream, ObjectKind, StreamId};
use crate::finding::{Finding, Kind};
use crate::program::{Action, Declaration, Gpu, Name, Object, Step, Target, Thread};
use crate::runner::coverage::plural;
use crate::runner::observation::{
    Effect, Getters, InjectedFault, Made, Observation, Outcome, Stack,
};
use crate::runner::seen::SeenContext;
use crate::subject::process::protocol::Expectation;

fn show_stack(stack: &[ContextId]) -> String {
    match stack {
        [] | [_] => or_none(stack.first()),
        _ => {
            let top_first: Vec<_> = stack.iter().rev().map(ToString::to_string).collect();
            top_first.join(" over ")
        }
    }
}

/// As a script can name it, with no knowledge of who made it.
fn raw_name(context: ContextId) -> String {
    match context {
        ContextId::Primary(_) => context.to_string(),
        _ => format!("private({})", context.gpu()),
    }
}

impl Judge {
    pub(super) fn compare_outcome(&mut self, seen: &Observation, refusal: Option<String>) {
        let (kind, what, expectation) = match &seen.outcome {
            Outcome::Panicked(cause) => (
                Kind::SubjectPanicked,
                format!("panicked: {cause}"),
                Expectation::Survives,
            ),
            Outcome::Crashed { cause, .. } => (
                Kind::SubjectCrashed,
                format!("crashed: {cause}"),
                Expectation::Survives,
            ),
            Outcome::Hung if matches!(self.current.0, Order::Overlap(_)) => (
                Kind::SubjectHung,
                "deadlocked, or did not return in time; see --timeout".into(),
                Expectation::Returns,
            ),
            Outcome::Hung => (
                Kind::SubjectHung,
                "did not return in time; see --timeout".into(),
                Expectation::Returns,
            ),
            // The cause says more, but a program could not go on after it.
            Outcome::Failed(_)
                if seen.has_error_in_driver()
                    && !self.profile.capabilities.continues_after_error =>
            {
                return;
            }
            Outcome::Failed(cause) if refusal.is_none() && seen.fault.is_none() => {
                let error = cause.clone();
                (
                    Kind::UnexpectedError,
                    format!("failed: {cause}"),
                    Expectation::Succeeds { error },
                )
            }
            Outcome::Done if refusal.is_some() => {
                let why = refusal.unwrap_or_default();
                (
                    Kind::MissingError,
                    format!("was accepted, though {why}"),
                    Expectation::Refused,
                )
            }
            _ => return,
        };
        let mut finding = Finding::new(kind, format!("{} {what}", self.doing()));
        if let Outcome::Crashed { printed, .. } = &seen.outcome
            && !printed.is_empty()
        {
            finding.add("printed", printed);
        }
        self.record_expecting(finding, expectation);
    }

    pub(super) fn compare_start(&mut self, seen: &Observation) {
        let top = match &seen.stack {
            Stack::Unseen => None,
            Stack::Top(top) => *top,
            Stack::Whole(stack) => stack.last().copied(),
        };
        if let Some(top) = top {
            let top = self.handles.context(top);
            let message = format!("{} left {top} current on its thread", self.doing());
            self.report(Kind::ContextChanged, message);
        }
    }

    pub(super) fn compare_stack(
        &mut self,
        step: &Step,
        before: Option<ContextId>,
        seen: &Observation,
    ) {
        let state = self.contract.thread(step.thread);
        let (contexts, whole) = match &seen.stack {
            Stack::Unseen => return,
            Stack::Top(top) => (top.as_slice(), false),
            Stack::Whole(stack) => (stack.as_slice(), true),
        };
        let top = contexts
            .last()
            .map(|&top| self.handles.recognise(top, state.top()));
        self.contract.follow(step, before, top);
        let state = self.contract.thread(step.thread);
        let leftovers = state.leftovers(contexts.iter().map(|&one| self.handles.context(one)));
        let (leftover, contexts) = contexts.split_at(leftovers);
        self.contract.thread_mut(step.thread).leftover =
            leftover.first().map(|&one| self.handles.context(one));
        let state = self.contract.thread(step.thread);
        let top = top.filter(|_| !contexts.is_empty());
        let closes = matches!(step.action, Action::End(_) | Action::Pop);
        let binds = matches!(
            step.action,
            Action::Use(_) | Action::With(_) | Action::Push(_)
        );
        // Any other step may have scopes of its own, whose ends can fail too.
        let is_restore = |fault: InjectedFault| closes || !binds && fault.is_restore;
        let failed_to_restore = seen.fault.is_some_and(is_restore) && seen.outcome != Outcome::Done;
        let uncovers = matches!(step.action, Action::Foreign(_)) && state.is_depth_unknown();
        let actual = || contexts.iter().map(|&one| self.handles.context(one));
        // A library that pushes and pops is now one pop behind, in each scope around this one.
        if failed_to_restore && seen.fault.is_some_and(|it| it.call == "cuCtxPopCurrent") {
            self.unverifiable.scopes.extend(state.open_scopes());
        }
        // With no context, only the library knows which device it failed to leave.
        if failed_to_restore && self.profile.options.default_device {
            self.unverifiable.getters.insert(step.thread);
        }
        if failed_to_restore || uncovers {
            return self.adopt_stack(step.thread, &seen.stack);
        }
        let whole_stack = state.whole_stack().filter(|_| whole);
        let (expected, actual) = match whole_stack {
            Some(stack) if actual().eq(stack.iter().copied()) => return,
            Some(stack) => (show_stack(stack), show_stack(&actual().collect::<Vec<_>>())),
            None if top == state.top() => return,
            None => (or_none(state.top()), or_none(top)),
        };

        let expectation = Expectation::Stack {
            stack: whole_stack
                .unwrap_or(state.top().as_slice())
                .iter()
                .copied()
                .map(raw_name)
                .collect(),
            whole: whole_stack.is_some(),
        };
        let doing = self.doing();
        let opened_at = self
            .history
            .last_change(step.thread)
            .and_then(|last| last.closes);
        let (kind, message) = match (&seen.outcome, seen.fault, opened_at) {
            (Outcome::Done, Some(fault), _) if closes || binds => (
                Kind::SilentFailure,
                format!("{doing} reported no error, though {} failed", fault.call),
            ),
            (Outcome::Done, _, Some(opened_at)) if closes => (
                Kind::ContextNotRestored,
                format!(
                    "leaving `{}` did not put back the context that it found",
                    self.program.steps[opened_at].action
                ),
            ),
            (Outcome::Done, ..) if binds => (
                Kind::WrongContext,
                format!("{doing} left {actual} current, not {expected}"),
            ),
            _ => (
                Kind::ContextChanged,
                format!("{doing} changed the thread's context from {expected} to {actual}"),
            ),
        };
        let finding = Finding::new(kind, message);
        let remark = format!("expected {expected}");
        self.record_with(
            (finding, expectation),
            (step.thread, Aspect::Context),
            actual,
            remark,
        );
    }

    fn record_with(
        &mut self,
        (mut finding, expectation): (Finding, Expectation),
        column: (Thread, Aspect),
        seen: String,
        remark: String,
    ) {
        finding.trace = Some(self.history.trace(&self.program, column, seen, remark));
        self.record_expecting(finding, expectation);
    }

    pub(super) fn compare_getters(&mut self, thread: Thread, getters: Getters) {
        if self.unverifiable.covers_getters(thread) {
            return;
        }
        let state = self.contract.thread(thread);
        let (device, stream) = (state.current().map(ContextId::gpu), state.stream());
        if let Some(seen) = getters.device.filter(|&seen| seen != device) {
            let expectation = Expectation::Device {
                device: device.map(|gpu| gpu.0),
            };
            let (seen, device) = (or_none(seen), or_none(device));
            let message = format!("the library says that {thread} is on {seen}, not {device}");
            let mut finding = Finding::new(Kind::WrongDevice, message);
            finding.operation = self.blame(self.history.last_change(thread));
            let remark = format!("expected {device}");
            self.record_with(
                (finding, expectation),
                (thread, Aspect::Device),
                seen,
                remark,
            );
        }
        let Some(seen) = getters.stream else { return };
        self.run.coverage.stream_observations += 1;
        let agrees = match (seen, stream) {
            (Some(handle), Some(chosen)) => self.handles.is_stream(handle, chosen.stream),
            (seen, expected) => seen.is_none() && expected.is_none(),
        };
        if !agrees {
            let seen = or_none(seen.map(|handle| self.handles.show_stream(handle)));
            self.report_stream(thread, stream, seen);
        }
    }

    /// A driver that has started has read `CUDA_VISIBLE_DEVICES` for good.
    pub(super) fn compare_count(&mut self, getters: Getters) {
        let expected = getters.drivers_count.or(self.contract.visible_devices());
        if let Some((seen, count)) = getters.count.zip(expected).filter(|(a, b)| a != b) {
            let seen = plural(seen.into(), "device");
            let message = format!("the library counts {seen}, but CUDA sees {count}");
            let finding = Finding::new(Kind::WrongDevice, message);
            self.record_expecting(finding, Expectation::DeviceCount { count });
        }
    }

    /// A getter shows a bug late, so the blame goes to the thread's last choice or restore.
    fn blame(&self, change: Option<Change>) -> Option<String> {
        change.map(|change| self.operation_at(change.step))
    }

    fn report_stream(&mut self, thread: Thread, expected: Option<CurrentStream>, seen: String) {
        let change = self.history.last_change(thread);
        let chosen_at = expected.and_then(|chosen| chosen.step);
        let stream = expected.map(|chosen| chosen.stream.to_string());
        let expected = or_none(expected.map(|chosen| chosen.stream));
        let action = |index: usize| &self.program.steps[index].action;
        let mut finding = match (change.and_then(|change| change.closes), chosen_at) {
            (Some(opened_at), Some(chosen_at)) => Finding::new(
                Kind::StreamNotRestored,
                format!(
                    "leaving `{}` lost the stream chosen by `{}`",
                    action(opened_at),
                    action(chosen_at)
                ),
            ),
            (Some(opened_at), None) => Finding::new(
                Kind::StreamNotRestored,
                format!(
                    "leaving `{}` left {seen} current, not {expected}",
                    action(opened_at)
                ),
            ),
            (None, _) => Finding::new(
                Kind::WrongStream,
                format!("the current stream of {thread} is {seen}, not {expected}"),
            ),
        };
        finding.operation = self.blame(change);
        let origin = chosen_at.map(|index| format!(", set at step {}", index + 1));
        let remark = format!("expected {expected}{}", origin.unwrap_or_default());
        self.record_with(
            (finding, Expectation::Stream { stream }),
            (thread, Aspect::Stream),
            seen,
            remark,
        );
    }

    pub(super) fn compare_route(&mut self, step: &Step, seen: &Observation) {
        let current = self.contract.thread(step.thread).stream();
        let current = current.filter(|_| !self.unverifiable.covers_getters(step.thread));
        let current = current.map(|chosen| (chosen.context, Some(chosen.stream)));
        let (expected, must_queue) = match &step.action {
            Action::Work(Some(name)) => (Some(self.contract.resolve(Target::Named(*name))), true),
            Action::Work(None) => (current, true),
            Action::Call { operation, .. } => {
                let known = self.profile.operation(*operation);
                let is_bound = known.is_some_and(|known| known.on_current_stream);
                (current.filter(|_| is_bound), false)
            }
            _ => return,
        };
        let (Some((context, Some(stream))), Some(effects)) = (expected, &seen.effects) else {
            return;
        };
        if effects
            .iter()
            .any(|it| matches!(it, Effect::QueuedByHelper))
        {
            return;
        }
        let queued = effects.iter().filter_map(|effect| match *effect {
            Effect::Queued(handle, owner) => Some((handle, self.handles.context(owner))),
            _ => None,
        });
        let queued: Vec<_> = queued.collect();
        let is_observed = !queued.is_empty() && expected == current;
        self.run.coverage.stream_observations += u64::from(is_observed);
        let strays = |&(handle, owner): &(usize, ContextId)| {
            self.contract.distinguishes(owner, context) || !self.handles.is_stream(handle, stream)
        };
        let stray = queued.iter().copied().find(strays);
        // The legacy stream cannot be captured, so a script watches the other of the two.
        let expectation = match (
            stream,
            stray.and_then(|(handle, _)| self.handles.stream(handle)),
        ) {
            (StreamId::Legacy, None | Some(StreamId::Legacy)) => Expectation::MockFindsNothing,
            (StreamId::Legacy, Some(other)) => Expectation::Avoids {
                stream: other.to_string(),
            },
            _ => Expectation::LandsOn {
                stream: stream.to_string(),
            },
        };
        let actual = match stray {
            Some((handle, owner)) if owner == context => self.handles.show_stream(handle),
            Some((handle, owner)) => format!("{} in {owner}", self.handles.show_stream(handle)),
            None if must_queue && queued.is_empty() => "no stream".into(),
            None => return,
        };
        let message = format!("{} landed on {actual}, not on {stream}", self.doing());
        let remark = format!("expected {stream}");
        let finding = Finding::new(Kind::WrongRoute, message);
        self.record_with(
            (finding, expectation),
            (step.thread, Aspect::Stream),
            actual,
            remark,
        );
    }

    /// An operation's result is on the device that it claims. With no argument to go by, that is
    /// the current one.
    pub(super) fn compare_memory(&mut self, step: &Step, seen: &Observation) {
        let (Action::Call { arguments, .. }, Some(Made::Memory { claimed, actual })) =
            (&step.action, seen.made)
        else {
            return;
        };
        let is_known = arguments.is_empty() && !self.unverifiable.covers_getters(step.thread);
        let current = self.contract.thread(step.thread).top().filter(|_| is_known);
        let (expected, why) = match current.map(ContextId::gpu) {
            _ if claimed != actual => (claimed, "it claims"),
            Some(current) if current != actual => (current, "is current"),
            _ => return,
        };
        let message = format!(
            "{} gave memory on {actual}, not on {expected}, which {why}",
            self.doing()
        );
        let expectation = Expectation::MemoryIsOn { device: expected.0 };
        self.record_expecting(Finding::new(Kind::WrongObject, message), expectation);
    }

    pub(super) fn compare_made(&mut self, made: &Declaration, seen: &Observation) {
        let name = made.name;
        let kind = self.contract.object(name).map(|entry| entry.kind);
        let mismatch = match (seen.made, kind) {
            (Some(Made::Context(Some(context))), Some(ObjectKind::Context(gpu))) => {
                self.handles.name_context(context, name);
                (context.gpu != gpu || context.primary)
                    .then(|| format!("gave a context that is not a private one on {gpu}"))
            }
            (
                Some(Made::Stream {
                    handle,
                    context: Some(context),
                    options,
                }),
                Some(ObjectKind::Stream(expected)),
            ) => {
                self.handles.name_stream(handle, name);
                let actual = self.handles.recognise(context, Some(expected));
                let options = options.map(|options| (options.priority, options.blocking));
                match made.object {
                    _ if self.contract.distinguishes(actual, expected) => {
                        Some(format!("gave a stream in {actual}, not in {expected}"))
                    }
                    // Libraries differ in what a plain stream is.
                    Object::Stream {
                        priority, blocking, ..
                    } if (priority != 0 && options.is_some_and(|got| got.0 != priority))
                        || (blocking && options.is_some_and(|got| !got.1)) =>
                    {
                        Some("gave a stream with other options".into())
                    }
                    _ => None,
                }
            }
            (Some(_), _) => Some("gave a handle that is not alive in the driver".into()),
            (None, _) => None,
        };
        if let Some(mismatch) = mismatch {
            let finding = Finding::new(Kind::WrongObject, format!("{} {mismatch}", self.doing()));
            match kind {
                Some(ObjectKind::Stream(context)) => {
                    let context = raw_name(context);
                    self.record_expecting(finding, Expectation::StreamIsIn { context });
                }
                _ => self.record(finding),
            }
        }
    }

    pub(super) fn compare_effects(&mut self, effects: Option<Vec<Effect>>) {
        for effect in effects.into_iter().flatten() {
            match effect {
                Effect::ContextCreated(context)
                    if !self.is_named(context.gpu) && !self.is_in_unjudged_end() =>
                {
                    let (doing, gpu) = (self.doing(), context.gpu);
                    let message = format!(
                        "{doing} started a context on {gpu}, which the program never names"
                    );
                    let expectation = Expectation::NoContextOn { device: gpu.0 };
                    self.record_expecting(Finding::new(Kind::StrayContext, message), expectation);
                }
                Effect::ContextDestroyed(context) => self.context_destroyed(context),
                Effect::StreamCreated(handle, owner) => self.handles.stream_created(handle, owner),
                Effect::StreamDestroyed(handle) => self.stream_destroyed(handle),
                Effect::Violation(finding) => self.record(*finding),
                Effect::ContextCreated(_) | Effect::Queued(..) | Effect::QueuedByHelper => {}
            }
        }
    }

    /// Where a thread with no context is on device 0, asking about its device names that one.
    fn is_named(&self, gpu: Gpu) -> bool {
        let is_scope = |made: &Declaration| matches!(made.object, Object::Scope(_));
        let means_current_device = match &self.current.0 {
            Order::Declare(made) => is_scope(made),
            Order::Step(step) => match &step.action {
                Action::Make(made) => is_scope(made),
                Action::Look | Action::Call { .. } => {
                    let current = self.contract.thread(step.thread).current();
                    current.is_some_and(|context| context.gpu() == gpu)
                }
                _ => false,
            },
            _ => false,
        };
        let is_default = self.profile.options.default_device && gpu == Gpu(0);
        self.named_devices.contains(&gpu) || is_default && means_current_device
    }

    fn context_destroyed(&mut self, seen: SeenContext) {
        self.compare_destroyed_context(self.handles.context(seen));
        self.handles.context_destroyed(seen);
    }

    pub(super) fn compare_destroyed_context(&mut self, context: ContextId) {
        if let Some(need) = self.contract.context_need(context) {
            let message = format!(
                "{} destroyed the context {context}, though {need}",
                self.doing()
            );
            self.report(Kind::DestroyedInUse, message);
        }
    }

    fn stream_destroyed(&mut self, handle: usize) {
        if let Some(StreamId::Named(name)) = self.handles.stream(handle) {
            self.compare_destroyed_stream(name);
        }
        self.handles.stream_destroyed(handle);
    }

    pub(super) fn compare_destroyed_stream(&mut self, name: Name) {
        if let Some(need) = self.contract.stream_need(name)
            && !self.unverifiable.covers_any_getter()
        {
            let message = format!(
                "{} destroyed the stream {name}, though {need}",
                self.doing()
            );
            let stream = name.to_string();
            let finding = Finding::new(Kind::DestroyedInUse, message);
            self.record_expecting(finding, Expectation::StreamLives { stream });
        }
    }
}

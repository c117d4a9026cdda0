//! Walks through a program, and compares what the witnesses saw with the contract.

mod adopt;
mod compare;
mod handles;
mod history;
mod lingering;
mod qualify;
mod routing;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use adopt::Doubts;
use handles::Handles;
use history::History;
use lingering::Lingering;

use super::tally::bump;
use super::{Error, Observation, Outcome, Profile, Run};
use crate::contract::routing::Route;
use crate::contract::{ContextId, Contract, ObjectKind, Taken};
use crate::driver::StreamHandle;
use crate::finding::{Finding, Kind};
use crate::program::{Action, Declaration, Foreign, Gpu, Name, Program, Step};
use crate::subject::process::protocol::Expectation;

/// What a runner must do next. Each is answered with one [`Observation`].
#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// Start the subject, away from the threads under test.
    Start,
    /// Make an object, away from the threads under test.
    Declare(Declaration),
    /// Take a step on its thread, which is started if need be. A `with` is answered from inside
    /// its scope, and an `exit` once the thread is gone.
    Step(Step),
    /// End any thread that is left, drop all objects and the subject, and report what remains.
    Finish,
}

/// Why a step is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// It has this index in the program.
    Written(usize),
    /// It is the look that every program ends with.
    LastLook,
    /// It clears up. Only lifetimes are judged, so that a finding's program shows all its causes.
    Closing,
}

pub(crate) struct Judge {
    program: Program,
    profile: Arc<Profile>,
    named_devices: Vec<Gpu>,
    contract: Contract,
    handles: Handles,
    history: History,
    /// The stream that each route was first seen to have.
    routed: BTreeMap<Route, (StreamHandle, ContextId)>,
    started: bool,
    declared: usize,
    stepped: usize,
    /// The looks and exits after the last step, once it has been taken.
    ending: Option<VecDeque<Step>>,
    /// The order that is being carried out.
    current: (Order, Role),
    /// The kind of the current order's error. Whatever else it did wrong follows from that.
    error: Option<Kind>,
    doubts: Doubts,
    lingering: Lingering,
    /// What follows the kind of a step in its `operation`, by the step's index.
    qualifiers: BTreeMap<usize, String>,
    stopped: bool,
    run: Run,
    /// For each finding, what should have held.
    expectations: Vec<Expectation>,
    broken: Option<Error>,
}

impl Judge {
    pub(crate) fn new(program: &Program, profile: Arc<Profile>) -> Self {
        let mut run = Run::default();
        run.tally.programs = 1;
        Self {
            program: program.clone(),
            named_devices: program.named_devices(),
            contract: Contract::new(profile.options),
            profile,
            handles: Handles::default(),
            history: History::default(),
            routed: BTreeMap::new(),
            started: false,
            declared: 0,
            stepped: 0,
            ending: None,
            current: (Order::Start, Role::Closing),
            error: None,
            doubts: Doubts::default(),
            lingering: Lingering::default(),
            qualifiers: BTreeMap::new(),
            expectations: Vec::new(),
            stopped: false,
            run,
            broken: None,
        }
    }

    pub(crate) fn next(&mut self) -> Order {
        self.error = None;
        self.current = self.choose_order();
        self.current.0.clone()
    }

    /// How many steps the program has.
    pub(crate) fn length(&self) -> usize {
        self.program.steps.len()
    }

    /// The number of the step just ordered, from 1, if it is one of the program's own.
    pub(crate) fn step_number(&self) -> Option<u64> {
        match self.current {
            (Order::Step(_), Role::Written(index)) => Some(index as u64 + 1),
            _ => None,
        }
    }

    pub(crate) fn contract(&self) -> &Contract {
        &self.contract
    }

    pub(crate) fn expectations(&self) -> &[Expectation] {
        &self.expectations
    }

    pub(crate) fn is_taking_last_look(&self) -> bool {
        self.current.1 == Role::LastLook
    }

    fn choose_order(&mut self) -> (Order, Role) {
        if self.stopped {
            return (Order::Finish, Role::Closing);
        }
        if !std::mem::replace(&mut self.started, true) {
            return (Order::Start, Role::Closing);
        }
        while let Some(&made) = self.program.declarations.get(self.declared) {
            self.declared += 1;
            if self.contract.admit_object(&made).is_ok() {
                return (Order::Declare(made), Role::Closing);
            }
        }
        while let Some((step, role)) = self.upcoming() {
            let closing = (step.action == Action::Exit)
                .then(|| self.contract.closing_action(step.thread))
                .flatten();
            let (step, role) = match closing {
                Some(action) => (Step::new(step.thread, action), Role::Closing),
                None => {
                    self.pass_upcoming();
                    (step, role)
                }
            };
            if self.can_run(&step) {
                return (Order::Step(step), role);
            }
            self.take(&step, role, Taken::Skipped);
        }
        (Order::Finish, Role::Closing)
    }

    fn upcoming(&mut self) -> Option<(Step, Role)> {
        if let Some(step) = self.program.steps.get(self.stepped) {
            return Some((step.clone(), Role::Written(self.stepped)));
        }
        let ending = self.ending.get_or_insert_with(|| {
            // Out from the thread that has the turn and back again, for the fewest hand-overs.
            let mut threads: Vec<_> = self.contract.live_threads().collect();
            let last = self.program.steps.last().map(|step| step.thread);
            threads.sort_by_key(|&thread| Some(thread) != last);
            let looks = threads.iter().map(|&it| Step::new(it, Action::Look));
            let exits = threads.iter().rev().map(|&it| Step::new(it, Action::Exit));
            looks.chain(exits).collect()
        });
        Some((ending.front()?.clone(), Role::LastLook))
    }

    fn pass_upcoming(&mut self) {
        match &mut self.ending {
            Some(ending) => drop(ending.pop_front()),
            None => self.stepped += 1,
        }
    }

    /// A valid program can still lose a step to an earlier one that failed or was unsupported.
    fn can_run(&self, step: &Step) -> bool {
        if self.contract.admit(step).is_err()
            || self.contract.is_unspecified(step)
            || self.is_unsafe_after_error(step)
        {
            return false;
        }
        let state = self.contract.thread(step.thread);
        match &step.action {
            Action::End(_) => !state.ends_refused(),
            // A subject may keep a stream for longer than it must, and its context must last too.
            Action::Drop(name) => match self.contract.object(*name) {
                Some(entry) if entry.foreign => match entry.kind {
                    ObjectKind::Context(gpu) => {
                        !self.handles.has_streams(ContextId::Named(*name, gpu))
                    }
                    _ => true,
                },
                _ => true,
            },
            Action::Foreign(Foreign::Release(gpu)) => {
                !self.handles.has_streams(ContextId::Primary(*gpu))
            }
            Action::Call {
                operation,
                arguments,
                result,
            } => self.profile.operation(*operation).is_some_and(|known| {
                let sorts = arguments.iter().map(|&name| self.sort_of(name));
                sorts.eq(known.takes.iter().map(Some))
                    && (result.is_none() || known.makes.is_some())
                    && (!known.needs_context || state.top().is_some())
            }),
            _ => true,
        }
    }

    fn sort_of(&self, name: Name) -> Option<&String> {
        match self.contract.object(name)?.kind {
            ObjectKind::MadeBy(operation) => self.profile.operation(operation)?.makes.as_ref(),
            _ => None,
        }
    }

    /// Weighs what came of the last order.
    pub(crate) fn observe(&mut self, seen: Observation) {
        if self.stopped {
            return;
        }
        let (order, role) = self.current.clone();
        match (&order, &seen.outcome) {
            (_, Outcome::Broken(cause)) => self.give_up(cause.clone()),
            (Order::Start, Outcome::Failed(cause) | Outcome::Panicked(cause)) => {
                self.give_up(format!("the subject would not start: {cause}"));
            }
            (Order::Start, Outcome::Hung) => {
                self.give_up("the subject did not start in time".into())
            }
            (Order::Step(step), _) => self.observe_step(step, role, seen),
            (Order::Declare(made), _) => self.observe_declaration(made, seen),
            (Order::Start, _) => {
                self.compare_start(&seen);
                self.compare_effects(seen.effects);
            }
            (Order::Finish, _) => {
                // Nothing needs to be alive any more.
                self.contract = Contract::new(self.profile.options);
                self.compare_outcome(&seen, None);
                self.compare_effects(seen.effects);
            }
        }
    }

    fn observe_declaration(&mut self, made: &Declaration, seen: Observation) {
        self.compare_outcome(&seen, None);
        if seen.outcome == Outcome::Done {
            self.contract.declare(made, None);
            self.compare_made(made, &seen);
        }
        self.compare_effects(seen.effects);
    }

    fn observe_step(&mut self, step: &Step, role: Role, seen: Observation) {
        let taken = match seen.outcome {
            Outcome::Done => Taken::Done,
            Outcome::Unsupported => Taken::Skipped,
            _ => Taken::Failed,
        };
        if taken == Taken::Skipped && role == Role::Closing {
            return self.give_up(format!(
                "the subject cannot `{}` what it opened",
                step.action
            ));
        }
        let is_foreign = matches!(step.action, Action::Foreign(_));
        // The stack is not what foreign code left, and a pop that failed would be tried for ever.
        let is_lost =
            || self.is_clearing_up_remotely() || self.run.findings.iter().any(Finding::is_error);
        if is_foreign && taken == Taken::Failed && is_lost() {
            self.stopped = true;
            return;
        }
        let refusal = self.contract.refusal(step);
        let excused = self.contract.may_refuse(step);
        let state = self.contract.thread(step.thread);
        let before = state.top();
        let closes = matches!(step.action, Action::End(_) | Action::Pop);
        let is_doubted = closes
            && self
                .doubts
                .covers_scope(state.opened_at(step.action != Action::Pop));
        // A thread's stack is read just before it exits.
        let exits = step.action == Action::Exit;
        if exits && !self.history.is_closing(step.thread) {
            self.compare_stack(step, before, &seen);
        }
        self.note_asked(step, taken);
        self.note_lingering(step, seen.fault.is_some());
        self.take(step, role, taken);
        if let Some(call) = seen.fault {
            bump(&mut self.run.tally.faults, call);
        }
        let may_fail = excused || is_doubted || self.is_clearing_up_remotely();
        if !(may_fail && matches!(seen.outcome, Outcome::Failed(_))) {
            self.compare_outcome(&seen, refusal);
        }
        if let (Action::Make(made), Taken::Done) = (&step.action, taken) {
            self.compare_made(made, &seen);
        }
        if is_doubted {
            self.adopt_stack(step.thread, &seen.stack);
        } else if role != Role::Closing && !exits {
            self.compare_stack(step, before, &seen);
        }
        if taken == Taken::Done {
            self.compare_getters(step.thread, seen.getters);
            self.compare_route(step, &seen);
            self.compare_memory(step, &seen);
            self.compare_scratch_streams(step, &seen);
        }
        if let Some(kind) = self.error.filter(|_| !self.stopped && !exits) {
            self.adopt(step.thread, kind, &seen);
        }
        if let (Action::Routing(routing), Some(routed)) = (&step.action, seen.routed) {
            self.compare_routing(step.thread, routing, routed);
        }
        let sees_lifetimes = seen.effects.is_some();
        self.compare_effects(seen.effects);
        if sees_lifetimes {
            self.compare_lingering();
        }
    }

    /// Moves the contract on, and counts the step.
    fn take(&mut self, step: &Step, role: Role, taken: Taken) {
        let Role::Written(index) = role else {
            self.history.note_unwritten(step, role == Role::Closing);
            return self.contract.apply(self.stepped, step, taken);
        };
        if self.profile.is_remote() && taken != Taken::Skipped {
            let qualifier = self.qualifier(index, step);
            self.qualifiers.extend(qualifier.map(|text| (index, text)));
        }
        let tally = &mut self.run.tally;
        if taken == Taken::Skipped {
            bump(&mut tally.skipped, step.action.kind());
        } else {
            bump(&mut tally.steps, step.action.kind());
            if let Action::Call { operation, .. } = step.action {
                bump(&mut tally.operations, operation);
            }
            self.contract
                .rules(step, taken, |rule| bump(&mut tally.rules, rule));
            let on_foreign = |name| self.contract.object(name).is_some_and(|one| one.foreign);
            tally.checked += u64::from(match step.action {
                Action::Make(made) => !made.foreign,
                Action::Drop(name) => !on_foreign(name),
                ref action => action.calls_subject(),
            });
            if let Action::Use(target) | Action::With(target) | Action::Push(target) = step.action {
                tally.stream_choices += u64::from(self.contract.resolve(target).1.is_some());
            }
        }
        let state = self.contract.thread(step.thread);
        let opened_at = state.opened_at(step.action != Action::Pop);
        let changes = taken != Taken::Skipped && !self.contract.forbids(step);
        self.contract.apply(index, step, taken);
        let state = self.contract.thread(step.thread);
        self.history.note(index, step, changes, opened_at, state);
    }

    /// What goes wrong in an `end` that the program lacks would have no line in a script.
    fn is_clearing_up_remotely(&self) -> bool {
        matches!(self.current, (Order::Step(_), Role::Closing)) && self.profile.is_remote()
    }

    fn give_up(&mut self, cause: String) {
        self.broken = Some(Error(cause));
        self.stopped = true;
    }

    /// The current order, as the subject of a sentence.
    fn doing(&self) -> String {
        match &self.current {
            (Order::Start, _) => "starting the library".into(),
            (Order::Declare(made), _) => format!("making `{made}`"),
            (Order::Step(step), Role::Written(_)) => format!("`{}`", step.body()),
            (Order::Step(step), _) if step.action == Action::Look => "a getter".into(),
            (Order::Step(step), _) => format!("ending {}", step.thread),
            (Order::Finish, _) => "shutting the library down".into(),
        }
    }

    /// What the current order is called in a finding's `operation`.
    pub(crate) fn operation(&self) -> String {
        match &self.current {
            (Order::Start, _) => "start-up".into(),
            (Order::Declare(made), _) => operation_of(&Action::Make(*made)),
            (Order::Step(_), Role::Closing) => Action::Exit.kind().into(),
            (Order::Step(_), Role::Written(index)) => self.operation_at(*index),
            (Order::Step(step), _) => operation_of(&step.action),
            (Order::Finish, _) => "shut-down".into(),
        }
    }

    fn operation_at(&self, index: usize) -> String {
        let operation = operation_of(&self.program.steps[index].action);
        match self.qualifiers.get(&index) {
            Some(qualifier) => format!("{operation} {qualifier}"),
            None => operation,
        }
    }

    /// Reports a finding at the current order, with no column of values.
    fn report(&mut self, kind: Kind, message: String) {
        self.record(Finding::new(kind, message));
    }

    fn record(&mut self, finding: Finding) {
        self.record_breach(finding, Expectation::MockIsContent);
    }

    fn record_breach(&mut self, mut finding: Finding, expectation: Expectation) {
        if self.stopped || self.error.is_some() {
            return;
        }
        finding.operation.get_or_insert_with(|| self.operation());
        let step = match self.current {
            (Order::Step(_), Role::Written(index)) => Some(index),
            _ => None,
        };
        let plain = || History::plain_trace(&self.program, step);
        finding.trace.get_or_insert_with(plain);
        if finding.is_error() {
            self.error = Some(finding.kind);
            self.stopped = !self.can_go_on_after(finding.kind);
        }
        let same =
            |known: &Finding| known.kind == finding.kind && known.operation == finding.operation;
        if !finding.is_error() || !self.run.findings.iter().any(same) {
            self.run.findings.push(finding);
            self.expectations.push(expectation);
        }
    }

    pub(crate) fn finish(&mut self) -> Result<Run, Error> {
        let run = std::mem::take(&mut self.run);
        self.broken.take().map_or(Ok(run), Err)
    }
}

fn operation_of(action: &Action) -> String {
    match action {
        Action::Call { operation, .. } => operation.to_string(),
        other => other.kind().into(),
    }
}

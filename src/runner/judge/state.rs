//! What the judge knows of a program so far, and how it records a finding.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::handles::Handles;
use super::history::History;
use super::operation::operation_of;
use crate::contract::routing::Route;
use crate::contract::{ContextId, Contract, ObjectKind};
use crate::driver::StreamHandle;
use crate::finding::{Finding, Kind};
use crate::program::{Action, Declaration, Gpu, Name, Program, Step, Thread};
use crate::runner::error::Error;
use crate::runner::interface::Run;
use crate::runner::profile::Profile;
use crate::subject::process::protocol::Expectation;

/// What a runner must do next. Each is answered with one observation.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// Start the subject, away from the threads under test.
    Start,
    /// Make an object, away from the threads under test.
    Declare(Declaration),
    /// Take a step on its thread, which is started if need be. A `with` is answered from inside
    /// its scope, and an `exit` once the thread is gone.
    Step(Step),
    /// Take two steps at once, switching at their preemptions. It is answered with two
    /// observations, or with one if the pair hangs or crashes.
    Overlap(Box<[Step; 2]>),
    /// End any thread that is left, drop all objects and the subject, and report what remains.
    Finish,
}

/// Why a step is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has this index in the program.
    Written(usize),
    /// It is the look that every program ends with.
    LastLook,
    /// It clears up. Only lifetimes are judged, so that a finding's program shows all its causes.
    Closing,
}

pub(crate) struct Judge {
    pub(super) program: Program,
    pub(super) profile: Arc<Profile>,
    pub(super) named_devices: Vec<Gpu>,
    /// The index of each step that overlaps the next.
    pub(super) overlaps: Vec<usize>,
    pub(super) contract: Contract,
    pub(super) handles: Handles,
    pub(super) history: History,
    /// The stream that each route was first seen to have.
    pub(super) routed: BTreeMap<Route, (StreamHandle, ContextId)>,
    pub(super) started: bool,
    pub(super) declared: usize,
    pub(super) stepped: usize,
    /// The looks and exits after the last step, once it has been taken.
    pub(super) ending: Option<VecDeque<Step>>,
    /// The order that is being carried out.
    pub(super) current: (Order, Role),
    /// The kind of the current order's error. Whatever else it did wrong follows from that.
    pub(super) error: Option<Kind>,
    pub(super) unverifiable: Unverifiable,
    pub(super) dropped: DroppedObjects,
    /// What follows the kind of a step in its `operation`, by the step's index.
    pub(super) qualifiers: BTreeMap<usize, String>,
    pub(super) has_failed_step: bool,
    pub(super) stopped: bool,
    pub(super) run: Run,
    /// For each finding, what should have held.
    pub(super) expectations: Vec<Expectation>,
    pub(super) broken: Option<Error>,
}

/// What is no longer compared, after an error that the program went on from.
#[derive(Default)]
pub(super) struct Unverifiable {
    /// The steps that opened scopes in which something went wrong.
    pub(super) scopes: BTreeSet<usize>,
    /// Threads on which the library's own idea of the stream or device has been wrong.
    pub(super) getters: BTreeSet<Thread>,
}

impl Unverifiable {
    pub(super) fn covers_scope(&self, opened_at: Option<usize>) -> bool {
        opened_at.is_some_and(|index| self.scopes.contains(&index))
    }

    pub(super) fn covers_getters(&self, thread: Thread) -> bool {
        self.getters.contains(&thread)
    }

    pub(super) fn covers_any_getter(&self) -> bool {
        !self.getters.is_empty()
    }
}

#[derive(Default)]
pub(super) struct DroppedObjects {
    /// The subject's streams and contexts that the program has dropped, until they are destroyed.
    pub(super) alive: BTreeSet<Name>,
    /// Those that the subject may rightly keep, as it cannot know that they are unused.
    pub(super) exempt: BTreeSet<Name>,
}

impl Judge {
    pub(crate) fn new(program: &Program, profile: Arc<Profile>) -> Self {
        let mut run = Run::default();
        run.coverage.programs = 1;
        Self {
            program: program.clone(),
            named_devices: program.named_devices(),
            overlaps: program.overlaps(),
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
            unverifiable: Unverifiable::default(),
            dropped: DroppedObjects::default(),
            qualifiers: BTreeMap::new(),
            has_failed_step: false,
            expectations: Vec::new(),
            stopped: false,
            run,
            broken: None,
        }
    }

    /// How many steps the program has.
    pub(crate) fn length(&self) -> usize {
        self.program.steps.len()
    }

    /// The number of the step just ordered, or of the first of two, from 1, if it is the program's own.
    pub(crate) fn step_number(&self) -> Option<u64> {
        match self.current {
            (_, Role::Written(index)) => Some(index as u64 + 1),
            _ => None,
        }
    }

    pub(crate) fn contract(&self) -> &Contract {
        &self.contract
    }

    pub(crate) fn expectations(&self) -> &[Expectation] {
        &self.expectations
    }

    /// The step at which each finding showed.
    pub(crate) fn steps_of_findings(&self) -> impl Iterator<Item = Option<usize>> {
        self.run.findings.iter().map(|it| it.trace.as_ref()?.step)
    }

    pub(crate) fn is_taking_last_look(&self) -> bool {
        self.current.1 == Role::LastLook
    }

    pub(super) fn sort_of(&self, name: Name) -> Option<&String> {
        match self.contract.object(name)?.kind {
            ObjectKind::MadeBy(operation) => self.profile.operation(operation)?.makes.as_ref(),
            _ => None,
        }
    }

    /// Whether the current order is an `end` or `pop` that the program lacks, and is not judged.
    pub(super) fn is_in_unjudged_end(&self) -> bool {
        matches!(self.current, (Order::Step(_), Role::Closing))
            && !self.profile.capabilities.judges_implicit_ends
    }

    pub(super) fn give_up(&mut self, cause: String) {
        self.broken = Some(Error(cause));
        self.stopped = true;
    }

    /// The current order, as the subject of a sentence.
    pub(super) fn doing(&self) -> String {
        match &self.current {
            (Order::Start, _) => "starting the library".into(),
            (Order::Declare(made), _) => format!("making `{made}`"),
            (Order::Step(step), Role::Written(_)) => format!("`{}`", step.body()),
            (Order::Step(step), _) if step.action == Action::Look => "a getter".into(),
            (Order::Step(step), _) => format!("ending {}", step.thread),
            (Order::Overlap(steps), _) => {
                format!("`{}` overlapping `{}`", steps[0].action, steps[1].action)
            }
            (Order::Finish, _) => "shutting the library down".into(),
        }
    }

    /// What the current order is called in a finding's `operation`.
    pub(crate) fn operation(&self) -> String {
        match &self.current {
            (Order::Start, _) => "start-up".into(),
            (Order::Declare(made), _) => operation_of(&Action::Make(*made)),
            (Order::Step(_), Role::Closing) => Action::Exit.kind().into(),
            (Order::Step(_) | Order::Overlap(_), Role::Written(index)) => self.operation_at(*index),
            (Order::Step(step), _) => operation_of(&step.action),
            (Order::Overlap(steps), _) => operation_of(&steps[0].action),
            (Order::Finish, _) => "shut-down".into(),
        }
    }

    pub(super) fn operation_at(&self, index: usize) -> String {
        let operation = operation_of(&self.program.steps[index].action);
        match self.qualifiers.get(&index) {
            Some(qualifier) => format!("{operation} {qualifier}"),
            None => operation,
        }
    }

    /// Reports a finding at the current order, with no column of values.
    pub(super) fn report(&mut self, kind: Kind, message: String) {
        self.record(Finding::new(kind, message));
    }

    pub(super) fn record(&mut self, finding: Finding) {
        self.record_expecting(finding, Expectation::MockFindsNothing);
    }

    pub(super) fn record_expecting(&mut self, mut finding: Finding, expectation: Expectation) {
        if self.stopped || self.error.is_some() {
            return;
        }
        finding.operation.get_or_insert_with(|| self.operation());
        let step = match self.current {
            (Order::Step(_), Role::Written(index)) => Some(index),
            (Order::Overlap(_), Role::Written(first)) => Some(first + 1),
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

    /// After other kinds, the names in the program no longer stand for sound objects.
    fn can_go_on_after(&self, kind: Kind) -> bool {
        use Kind::*;
        let is_of_state = matches!(
            kind,
            ContextNotRestored
                | ContextChanged
                | WrongContext
                | StreamNotRestored
                | WrongStream
                | WrongDevice
                | WrongRoute
                | UnexpectedError
                | MissingError
                | StrayContext
        );
        is_of_state && self.profile.capabilities.continues_after_error
    }

    pub(crate) fn finish(&mut self) -> Result<Run, Error> {
        let run = std::mem::take(&mut self.run);
        self.broken.take().map_or(Ok(run), Err)
    }
}

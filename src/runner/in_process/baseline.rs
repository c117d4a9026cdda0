//! The usual way to build such a harness, for `benches/search.rs` to measure this one against:
//! proptest-state-machine draws the steps, and a coordinator has a channel to each thread. The
//! subject, the contract and the comparisons are the harness's own.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use proptest_state_machine::ReferenceStateMachine;

use super::perform::World;
use super::{Patience, Recorder, Start, stage};
use crate::contract::{Contract, Taken};
use crate::driver::Model;
use crate::program::{
    Action, Declaration, Exit, Foreign, Gpu, Name, Object, Place, Program, Step, Target, Thread,
};
use crate::runner::{Judge, Observation, Order, Outcome, Settings};
use crate::subject::registry::BUILT_IN;
use crate::subject::{self, Body};

#[derive(Clone, Debug, Default)]
struct Reference {
    contract: Contract,
    steps: usize,
}

impl ReferenceStateMachine for Reference {
    type State = Self;
    type Transition = Step;

    fn init_state() -> BoxedStrategy<Self> {
        Just(Self::default()).boxed()
    }

    fn transitions(state: &Self) -> BoxedStrategy<Step> {
        let gpu = || (0..4u32).prop_map(Gpu);
        let mut names: Vec<_> = state
            .contract
            .live_objects()
            .map(|(name, _)| name)
            .collect();
        let name = Name::nth(state.steps);
        names.push(name);
        let held = || proptest::sample::select(names.clone());
        let target = || {
            prop_oneof![
                gpu().prop_map(Target::Device),
                held().prop_map(Target::Named)
            ]
        };
        let stream = |gpu| Object::Stream {
            place: Place::Device(gpu),
            priority: 0,
            blocking: false,
        };
        let object = prop_oneof![2 => gpu().prop_map(stream), 1 => gpu().prop_map(Object::Context)];
        let make = move |(object, foreign)| {
            Action::Make(Declaration {
                name,
                foreign,
                object,
            })
        };
        let exits =
            proptest::sample::select(&[Exit::Normal, Exit::Normal, Exit::Error, Exit::Panic]);
        let foreign = prop_oneof![
            gpu().prop_map(Place::Device).prop_map(Foreign::Set),
            gpu().prop_map(Place::Device).prop_map(Foreign::Push),
            Just(Foreign::Pop),
        ];
        let action = prop_oneof![
            2 => gpu().prop_map(Action::Init),
            8 => target().prop_map(Action::Use),
            8 => target().prop_map(Action::With),
            12 => exits.prop_map(Action::End),
            4 => target().prop_map(Action::Push),
            4 => Just(Action::Pop),
            6 => (object, proptest::bool::weighted(0.3)).prop_map(make),
            3 => held().prop_map(Action::Drop),
            1 => Just(Action::Exit),
            4 => Just(Action::Work(None)),
            3 => Just(Action::Look),
            8 => foreign.prop_map(Action::Foreign),
        ];
        let step = |(thread, action)| Step::new(Thread(thread), action);
        (0..3u32, action).prop_map(step).boxed()
    }

    fn preconditions(state: &Self, step: &Step) -> bool {
        state.contract.admit(step).is_ok()
    }

    fn apply(mut state: Self, step: &Step) -> Self {
        state.contract.apply(state.steps, step, Taken::Done);
        state.steps += 1;
        state
    }
}

/// Draws a program with proptest-state-machine.
pub fn draw(runner: &mut TestRunner) -> Option<Program> {
    let tree = Reference::sequential_strategy(8..=48)
        .new_tree(runner)
        .ok()?;
    let (_, steps, _) = tree.current();
    Some(Program {
        steps,
        ..Program::default()
    })
}

/// Takes steps until one leaves the innermost scope, and says how.
fn serve(world: &World, steps: &Receiver<Step>, answers: &Sender<Observation>) -> Option<Exit> {
    loop {
        let seen = match steps.recv().ok()?.action {
            Action::End(exit) => return Some(exit),
            Action::Exit => world.witness(Outcome::Done),
            Action::With(target) => {
                let mut body = || {
                    let _ = answers.send(world.witness(Outcome::Done));
                    match serve(world, steps, answers) {
                        Some(Exit::Error) => Err(subject::Error::Body),
                        Some(Exit::Panic) => resume_unwind(Box::new(())),
                        _ => Ok(()),
                    }
                };
                let with =
                    || world.on_target(target, |on, target| on.with(target, Body(&mut body)));
                drop(catch_unwind(AssertUnwindSafe(with)));
                world.witness(Outcome::Done)
            }
            action => world.perform(&action),
        };
        answers.send(seen).ok()?;
    }
}

fn ambient() -> (Recorder, Start) {
    (
        Recorder::on_model(Model::varied(4)),
        Arc::new(BUILT_IN[0].start),
    )
}

/// Runs a program on `ambient` as `check` does, and says whether it passed.
pub fn passes_in_the_harness(program: &Program) -> bool {
    let (recorder, start) = ambient();
    let judge = Judge::new(program, Arc::default());
    let patience = Patience::new(Settings::default().timeout);
    let run = stage::run(judge, recorder, start, &patience, true);
    run.is_ok_and(|run| run.findings.is_empty())
}

/// Runs a program on `ambient` through channels, and says whether it passed.
pub fn passes(program: &Program) -> bool {
    let (recorder, start) = ambient();
    let world = Arc::new(World::new(recorder, start));
    let mut judge = Judge::new(program, Arc::default());
    let (answer, answers) = channel();
    let mut workers = BTreeMap::new();
    loop {
        let seen = match judge.next() {
            Order::Start => world.start(),
            Order::Declare(made) => world.declare(&made),
            Order::Finish => break,
            Order::Step(step) => {
                let (thread, exits) = (step.thread, step.action == Action::Exit);
                let (steps, _) = workers.entry(thread).or_insert_with(|| {
                    let (world, answer, (sender, steps)) =
                        (world.clone(), answer.clone(), channel());
                    (
                        sender,
                        std::thread::spawn(move || serve(&world, &steps, &answer)),
                    )
                });
                let seen = steps.send(step).ok().and_then(|()| answers.recv().ok());
                if let Some((steps, worker)) = exits.then(|| workers.remove(&thread)).flatten() {
                    drop(steps);
                    drop(worker.join());
                }
                let Some(seen) = seen else { return false };
                seen
            }
        };
        judge.observe(seen);
    }
    judge.observe(world.close(world.shut_down()));
    judge.finish().is_ok_and(|run| run.findings.is_empty())
}

//! Steps a second of `check ambient` on one job, beside a test written in the usual way.
//!
//! `cargo bench --bench search`
//!
//! In that baseline, proptest-state-machine draws the steps and a coordinator has a channel to each
//! thread. It has only the core steps and compares only two getters, so it does less in each step.

use std::fmt::Write;
use std::hint::black_box;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use ctxcheck::Check;
use ctxcheck::ambient::{self, Ambient, Stream};
use ctxcheck::driver::{Device, Model, StreamHandle};
use ctxcheck::program::Program;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use proptest_state_machine::ReferenceStateMachine;

const ROUNDS: u64 = 5;
const PROGRAMS: usize = 1_000;
const THREADS: usize = 3;
/// Each has one stream.
const DEVICES: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Target {
    device: usize,
    is_stream: bool,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Use(Target),
    With(Target),
    Push(Target),
    End,
    Pop,
}

/// A thread's number, and what it does.
type Step = (usize, Action);
type Getters = (Option<Device>, Option<StreamHandle>);

#[derive(Clone, Copy, Debug, Default)]
struct Current {
    device: Option<usize>,
    has_stream: [bool; DEVICES],
}

/// For each thread, what is current, and each open scope with what it saved.
#[derive(Clone, Debug, Default)]
struct Reference([(Current, Vec<(Action, Current)>); THREADS]);

impl ReferenceStateMachine for Reference {
    type State = Self;
    type Transition = Step;

    fn init_state() -> BoxedStrategy<Self> {
        Just(Self::default()).boxed()
    }

    fn transitions(_: &Self) -> BoxedStrategy<Step> {
        let target = || {
            (0..DEVICES, any::<bool>()).prop_map(|(device, is_stream)| Target { device, is_stream })
        };
        let action = prop_oneof![
            2 => target().prop_map(Action::Use),
            2 => target().prop_map(Action::With),
            1 => target().prop_map(Action::Push),
            3 => Just(Action::End),
            1 => Just(Action::Pop),
        ];
        (0..THREADS, action).boxed()
    }

    fn preconditions(state: &Self, &(thread, action): &Step) -> bool {
        matches!(
            (action, state.0[thread].1.last()),
            (Action::Use(_) | Action::With(_) | Action::Push(_), _)
                | (Action::End, Some((Action::With(_), _)))
                | (Action::Pop, Some((Action::Push(_), _)))
        )
    }

    fn apply(mut state: Self, &(thread, action): &Step) -> Self {
        let (current, scopes) = &mut state.0[thread];
        match action {
            Action::Use(target) | Action::With(target) | Action::Push(target) => {
                if !matches!(action, Action::Use(_)) {
                    scopes.push((action, *current));
                }
                current.device = Some(target.device);
                current.has_stream[target.device] |= target.is_stream;
            }
            Action::End | Action::Pop => *current = scopes.pop().unwrap().1,
        }
        state
    }
}

fn draw(runner: &mut TestRunner) -> Vec<Step> {
    let tree = Reference::sequential_strategy(8..=48).new_tree(runner);
    tree.unwrap().current().1
}

fn serve(ambient: &Ambient, streams: &[Stream], inbox: Receiver<Action>, answers: Sender<Getters>) {
    let resolve = |Target { device, is_stream }| match is_stream {
        true => ambient::Target::from(&streams[device]),
        false => Device(device as u32).into(),
    };
    let mut scopes = Vec::new();
    for action in inbox {
        match action {
            Action::Use(target) => ambient.use_(resolve(target)).unwrap(),
            Action::With(target) => scopes.push(ambient.enter(resolve(target)).unwrap()),
            Action::Push(target) => ambient.push(resolve(target)).unwrap(),
            Action::End => scopes.pop().unwrap().end().unwrap(),
            Action::Pop => ambient.pop().unwrap(),
        }
        let (device, stream) = (ambient.current_device(), ambient.current_stream_handle());
        answers.send((device.unwrap(), stream.unwrap())).unwrap();
    }
}

fn run_through_channels(steps: &[Step]) {
    let ambient = &Ambient::new(Model::varied(DEVICES as u32)).unwrap();
    let make = |device| ambient.make_stream(Device(device), Default::default());
    let streams = &Vec::from_iter((0..DEVICES as u32).map(|device| make(device).unwrap()));
    std::thread::scope(|threads| {
        let (answer, answers) = channel();
        let inboxes = [(); THREADS].map(|()| {
            let ((sender, inbox), answer) = (channel(), answer.clone());
            threads.spawn(move || serve(ambient, streams, inbox, answer));
            sender
        });
        let mut reference = Reference::default();
        for step @ &(thread, action) in steps {
            inboxes[thread].send(action).unwrap();
            reference = Reference::apply(reference, step);
            let Current { device, has_stream } = reference.0[thread].0;
            let stream = device.map(|device| match has_stream[device] {
                true => streams[device].handle(),
                false => StreamHandle::LEGACY,
            });
            let device = device.map(|device| Device(device as u32));
            assert_eq!(answers.recv().unwrap(), (device, stream));
        }
    });
}

fn as_program(steps: &[Step]) -> Program {
    let mut text = String::from("ctxcheck 1\n");
    for device in 0..DEVICES {
        writeln!(text, "stream s{device} on gpu{device}").unwrap();
    }
    let name = |to: Target| format!("{}{}", if to.is_stream { "s" } else { "gpu" }, to.device);
    for &(thread, action) in steps {
        let action = match action {
            Action::Use(target) => format!("use {}", name(target)),
            Action::With(target) => format!("with {}", name(target)),
            Action::Push(target) => format!("push {}", name(target)),
            Action::End => "end".into(),
            Action::Pop => "pop".into(),
        };
        writeln!(text, "t{thread}: {action}").unwrap();
    }
    text.parse().unwrap()
}

/// Prints the median rate of `round`, which says how many steps it took.
fn measure(name: &str, mut round: impl FnMut(u64) -> u64) {
    let rate = |number| {
        let start = Instant::now();
        round(number) as f64 / start.elapsed().as_secs_f64()
    };
    let mut rates: Vec<_> = (0..ROUNDS).map(rate).collect();
    rates.sort_by(f64::total_cmp);
    println!("{name:40} {:8.0} steps/s", rates[rates.len() / 2]);
}

fn main() -> Result<(), ctxcheck::Error> {
    let drawn = || {
        let mut runner = TestRunner::deterministic();
        (0..PROGRAMS).map(move |_| draw(&mut runner))
    };
    measure("proptest-state-machine and channels", |_| {
        let ran = drawn().inspect(|steps| run_through_channels(steps));
        ran.map(|steps| steps.len() as u64).sum()
    });

    let check = Check::named("ambient")?;
    let strategy = check.programs()?;
    let programs: Vec<_> = drawn().map(|steps| as_program(&steps)).collect();
    // With the cost of drawing as many of the harness's own.
    measure("Check::replay of the same programs", |_| {
        let mut runner = TestRunner::deterministic();
        let replay = |program: &Program| {
            drop(black_box(strategy.new_tree(&mut runner)));
            check.replay(program).unwrap().assert_passed();
            program.steps().len() as u64
        };
        programs.iter().map(replay).sum()
    });

    measure("check ambient --jobs 1", |seed| {
        let report = check.clone().cases(PROGRAMS as u64).seed(seed).run();
        let report = report.unwrap();
        report.assert_passed();
        report.counts["total"]["steps"]
    });

    for count in [1_500, 15_000] {
        let line = |index| format!("t0: make context c{index} on gpu0\nt0: use c{index}\n");
        let text = String::from("ctxcheck 1\n") + &String::from_iter((0..count).map(line));
        let program: Program = text.parse().unwrap();
        measure(&format!("{count} live contexts"), |_| {
            check.replay(&program).unwrap().assert_passed();
            2 * count
        });
    }
    Ok(())
}

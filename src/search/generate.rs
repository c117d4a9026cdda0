//! Drawing a valid program from random numbers.
//!
//! Each case has its own mix: some kinds of step are left out and others are frequent, so that
//! rare combinations come up. Steps are drawn one at a time against the contract, which says
//! what makes sense next.

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use super::generator::{Generator, Shape};
use super::variations::CALL_NUMBERS;
use crate::contract::{Contract, ObjectKind, Taken};
use crate::program::{
    Action, Declaration, Exit, Foreign, Name, Object, Place, Program, Routing, Step, Target, Thread,
};

/// Draws one kind of step, or nothing if the objects for it are lacking.
type Draw = fn(&mut Generator<'_>) -> Option<Action>;

/// Each kind of step, with its weight in an even mix.
const KINDS: &[(u32, Draw)] = &[
    (2, |g| Some(Action::Init(g.gpu()))),
    (8, |g| g.target().map(Action::Use)),
    (8, |g| {
        g.scope_object().or_else(|| g.target()).map(Action::With)
    }),
    (8, |_| Some(Action::End(Exit::Normal))),
    (2, |_| Some(Action::End(Exit::Error))),
    (2, |_| Some(Action::End(Exit::Panic))),
    (4, |g| g.target().map(Action::Push)),
    (4, |_| Some(Action::Pop)),
    (4, |g| Some(Action::Make(g.object()))),
    (3, |g| g.pick(|_| true).map(Action::Drop)),
    (1, |g| Some(Action::Start(g.thread()))),
    (1, |_| Some(Action::Exit)),
    (3, |_| Some(Action::Work(None))),
    (1, |g| g.stream().map(|name| Action::Work(Some(name)))),
    (3, |_| Some(Action::Look)),
    (10, |g| g.call()),
    (8, |g| g.routing()),
    (3, |g| Some(Action::Foreign(Foreign::Set(g.place(true))))),
    (2, |g| Some(Action::Foreign(Foreign::Push(g.place(true))))),
    (5, |_| Some(Action::Foreign(Foreign::Pop))),
    (1, |g| Some(Action::Foreign(Foreign::Release(g.gpu())))),
];

pub(crate) fn generate(shape: &Shape, rng: &mut TestRng) -> Program {
    let mut generator = Generator::new(shape, rng);
    let program = Program {
        declarations: generator.declarations(),
        steps: generator.steps(),
        ..Program::default()
    };
    // Where programs are few, no step is wasted on being skipped.
    generator.vary(match shape.profile.capabilities.has_costly_programs {
        true => Contract::repair(program, shape.profile.options),
        false => program,
    })
}

impl Generator<'_> {
    fn declarations(&mut self) -> Vec<Declaration> {
        // With none, the library's first use is on a thread under test.
        let count = self.one_of(&[0, 1, 2, 2, 3, 3, 4, 6]);
        let declare = |_| {
            let made = self.supported_object();
            self.contract.declare(&made, None);
            self.named += 1;
            made
        };
        (0..count).map(declare).collect()
    }

    fn steps(&mut self) -> Vec<Step> {
        let mut total = 0;
        let mut running_total = |&(weight, _): &(u32, Draw)| {
            // The 1 keeps any mix from being stuck with nothing that makes sense.
            total += 1 + 50 * weight * self.one_of(&[0, 1, 1, 1, 4]);
            total
        };
        let totals: Vec<_> = KINDS.iter().map(&mut running_total).collect();
        let length = self.rng.random_range(8..=48);
        let stay = self.one_of(&[2, 4, 8]);
        let faults = self.one_in(4) && self.shape.faults;

        let mut steps = Vec::with_capacity(length);
        let mut thread = Thread(0);
        while steps.len() < length {
            let roll = self.rng.random_range(0..total);
            let (_, draw) = KINDS[totals.partition_point(|&total| total <= roll)];
            let Some(mut step) = draw(self).map(|action| Step::new(thread, action)) else {
                continue;
            };
            if self.contract.admit(&step).is_err() || !self.is_callable(&step) {
                continue;
            }
            if faults && step.action.calls_subject() && self.one_in(4) {
                step.fault = Some(match step.action {
                    Action::Routing(Routing::Plan(_)) => self.rng.random_range(1..=40),
                    _ => self.one_of(CALL_NUMBERS),
                });
            }
            self.named += usize::from(step.action.makes().is_some());
            if let Action::Use(target) | Action::With(target) | Action::Push(target) = step.action
                && let Target::Named(name) = target
            {
                self.last_chosen = Some(name);
            }
            self.add(&mut steps, step);
            if self.one_in(stay) {
                thread = self.thread();
            }
        }
        // Where only written ends are judged, every scope gets one.
        for thread in (0..self.threads)
            .map(Thread)
            .filter(|_| !self.shape.profile.capabilities.judges_implicit_ends)
        {
            while let Some(action) = self.contract.closing_action(thread) {
                self.add(&mut steps, Step::new(thread, action));
            }
        }
        steps
    }

    /// A lost stream shows only to a getter or to work. Where programs are few, one that follows
    /// the scope's end cannot be left to chance.
    fn add(&mut self, steps: &mut Vec<Step>, step: Step) {
        let closes = matches!(step.action, Action::End(_) | Action::Pop);
        let look = Step::new(step.thread, Action::Look);
        self.contract.apply(steps.len(), &step, Taken::Done);
        steps.push(step);
        if closes
            && self.shape.profile.capabilities.has_costly_programs
            && self.is_callable(&look)
            && self.one_in(2)
        {
            self.add(steps, look);
        }
    }

    pub(super) fn is_callable(&self, step: &Step) -> bool {
        let Action::Call { operation, .. } = step.action else {
            return self.shape.profile.supports(&step.action, &self.contract);
        };
        let known = self.shape.profile.operation(operation);
        let needs_context = known.is_some_and(|known| known.needs_context);
        !needs_context || self.contract.thread(step.thread).top().is_some()
    }

    fn context(&mut self, foreign_only: bool) -> Option<Name> {
        self.pick(|entry| {
            matches!(entry.kind, ObjectKind::Context(_)) && (entry.foreign || !foreign_only)
        })
    }

    fn place(&mut self, for_foreign_code: bool) -> Place {
        let named = (for_foreign_code || !self.plain) && self.one_in(2);
        let context = named.then(|| self.context(for_foreign_code)).flatten();
        context.map_or_else(|| Place::Device(self.gpu()), Place::Context)
    }

    fn target(&mut self) -> Option<Target> {
        match self.rng.random_range(0..if self.plain { 9 } else { 13 }) {
            0..6 => self.stream().map(Target::Named),
            6..9 => Some(Target::Device(self.gpu())),
            9..11 => self.context(false).map(Target::Named),
            11 => Some(Target::Legacy(self.place(false))),
            _ => Some(Target::PerThread(self.place(false))),
        }
    }

    fn scope_object(&mut self) -> Option<Target> {
        let wanted = self.shape.profile.capabilities.has_scope_objects && !self.one_in(3);
        // The same one again, often, so that it is re-entered and shared.
        if wanted && (self.last_scope_object.is_none() || self.one_in(3)) {
            self.last_scope_object = self.pick(|entry| matches!(entry.kind, ObjectKind::Scope(_)));
        }
        self.last_scope_object.filter(|_| wanted).map(Target::Named)
    }

    /// There is one: any subject can meet a foreign context.
    fn supported_object(&mut self) -> Declaration {
        loop {
            let made = self.object();
            if self
                .shape
                .profile
                .supports(&Action::Make(made), &self.contract)
            {
                return made;
            }
        }
    }

    fn object(&mut self) -> Declaration {
        if self.shape.profile.capabilities.has_scope_objects
            && self.one_in(3)
            && let Some(target) = self.target()
        {
            return Declaration {
                name: Name::nth(self.named),
                foreign: false,
                green: false,
                object: Object::Scope(target),
            };
        }
        let is_context = self.one_in(if self.plain { 6 } else { 3 });
        let foreign = if self.plain {
            is_context
        } else {
            self.one_in(3)
        };
        let unusual = !self.plain && self.one_in(4);
        let object = if is_context {
            Object::Context(self.gpu())
        } else {
            Object::Stream {
                place: self.place(foreign),
                priority: if unusual {
                    self.one_of(&[0, -1, -2])
                } else {
                    0
                },
                blocking: unusual && self.one_in(2),
            }
        };
        Declaration {
            name: Name::nth(self.named),
            foreign,
            green: foreign && is_context && self.named.is_multiple_of(3),
            object,
        }
    }

    fn call(&mut self) -> Option<Action> {
        let profile = &self.shape.profile;
        let index = self.rng.random_range(0..profile.operations.len().max(1));
        let (operation, known) = profile.operations.get(index)?;
        let of_sort = |sort: &String| {
            self.pick(|entry| match entry.kind {
                ObjectKind::MadeBy(maker) => {
                    profile
                        .operation(maker)
                        .and_then(|maker| maker.makes.as_ref())
                        == Some(sort)
                }
                _ => false,
            })
        };
        Some(Action::Call {
            operation: *operation,
            arguments: known.takes.iter().map(of_sort).collect::<Option<_>>()?,
            result: known.makes.as_ref().map(|_| Name::nth(self.named)),
        })
    }
}

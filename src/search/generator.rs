//! The state of drawing one program, and the simplest choices.

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use crate::contract::{Contract, Entry, ObjectKind};
use crate::program::{Gpu, Name, Thread};
use crate::runner::Profile;

/// What programs may contain.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) devices: u32,
    pub(crate) threads: u32,
    pub(crate) faults: bool,
    /// The most in one pair of steps.
    pub(crate) preemptions: u32,
    pub(crate) profile: Profile,
}

pub(super) struct Generator<'a> {
    pub(super) rng: &'a mut TestRng,
    pub(super) shape: &'a Shape,
    pub(super) contract: Contract,
    /// The devices in play. Leaving some out shows contexts that come to life by accident.
    gpus: Vec<Gpu>,
    pub(super) threads: u32,
    /// Whether to keep to devices and plain streams, which is all that some libraries have.
    pub(super) plain: bool,
    pub(super) named: usize,
    pub(super) last_scope_object: Option<Name>,
    /// The object that a step last made current, and how often it is picked for that alone. Bugs
    /// of lifetime need several steps on one object.
    pub(super) last_chosen: Option<Name>,
    pub(super) reuse_chance: f64,
}

impl<'a> Generator<'a> {
    pub(super) fn new(shape: &'a Shape, rng: &'a mut TestRng) -> Self {
        let first = rng.random_range(0..shape.devices);
        let gpus = 0..rng.random_range(1..=shape.devices);
        Self {
            gpus: gpus.map(|n| Gpu((first + n) % shape.devices)).collect(),
            threads: rng.random_range(1..=shape.threads + 1).min(shape.threads),
            plain: rng.random_bool(0.3),
            contract: Contract::new(shape.profile.options),
            named: 0,
            last_scope_object: None,
            last_chosen: None,
            reuse_chance: [0.0, 0.3, 0.7][rng.random_range(0..3)],
            rng,
            shape,
        }
    }

    pub(super) fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    pub(super) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.random_range(0..odds) == 0
    }

    pub(super) fn gpu(&mut self) -> Gpu {
        self.gpus[self.rng.random_range(0..self.gpus.len())]
    }

    pub(super) fn thread(&mut self) -> Thread {
        Thread(self.rng.random_range(0..self.threads))
    }

    pub(super) fn pick(&mut self, fits: impl Fn(&Entry) -> bool) -> Option<Name> {
        let fitting = || {
            self.contract
                .live_objects()
                .filter(|(_, entry)| fits(entry))
        };
        if self.rng.random_bool(self.reuse_chance)
            && fitting().any(|(name, _)| Some(name) == self.last_chosen)
        {
            return self.last_chosen;
        }
        let index = self.rng.random_range(0..fitting().count().max(1));
        fitting().nth(index).map(|(name, _)| name)
    }

    pub(super) fn stream(&mut self) -> Option<Name> {
        self.pick(|entry| matches!(entry.kind, ObjectKind::Stream(_)))
    }
}

//! Two threads in steps at once.

use std::sync::{Arc, OnceLock};

use driver_mock::ThreadId;
use driver_mock::abi::overlap::Overlap;

use super::state::Recorder;
use crate::program::{Step, Thread};
use crate::runner::observation::Effect;

/// What the two threads share.
pub(crate) struct Pair {
    overlap: Overlap,
    /// The first step is observed first, so that a run repeats.
    first_observed: OnceLock<()>,
}

impl Pair {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            overlap: Overlap::new(std::time::Duration::from_millis(100)),
            first_observed: OnceLock::new(),
        })
    }

    pub(crate) fn let_second_be_observed(&self) {
        self.first_observed.get_or_init(|| ());
    }
}

/// A thread that is in one of the two steps.
#[derive(Clone)]
pub(super) struct Side {
    pub(super) thread: ThreadId,
    pair: Arc<Pair>,
    index: usize,
    step: (u64, Thread),
}

impl Recorder {
    /// Returns when it is this step's turn to start. `index` is 0 or 1.
    pub(crate) fn begin_overlap(&self, pair: Arc<Pair>, index: usize, number: u64, step: &Step) {
        let side = Side {
            thread: ThreadId::current(),
            pair: pair.clone(),
            index,
            step: (number, step.thread),
        };
        self.state().overlapping.push((side, Vec::new()));
        let points = step.preemptions.iter().map(|point| point.0);
        pair.overlap.begin(index, points);
    }

    fn own_side(&self) -> Option<Side> {
        let state = self.state();
        let mut sides = state.overlapping.iter().map(|(side, _)| side);
        sides.find(|it| it.thread == ThreadId::current()).cloned()
    }

    /// Makes a call, before and after which the other step may run.
    pub(super) fn preemptible<T>(&self, call: impl FnOnce() -> T) -> T {
        let Some(side) = self.own_side() else {
            return call();
        };
        side.pair.overlap.before_call(side.index);
        self.backend.begin_step(Some(side.step));
        let result = call();
        side.pair.overlap.after_call(side.index);
        result
    }

    /// Waits for both steps to end. Gives this one's number of preemptions, and what it queued.
    pub(crate) fn end_overlap(&self) -> (u32, Vec<Effect>) {
        let Some(side) = self.own_side() else {
            return (0, Vec::new());
        };
        let preemptions = side.pair.overlap.end(side.index);
        if side.index == 1 {
            side.pair.first_observed.wait();
        }
        let mut state = self.state();
        let own = state
            .overlapping
            .extract_if(.., |(it, _)| it.thread == side.thread);
        (preemptions, own.flat_map(|(_, queued)| queued).collect())
    }
}

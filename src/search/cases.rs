//! Running many cases, perhaps at once, and handing them back in order.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Mutex, mpsc};

use proptest::test_runner::{RngAlgorithm, TestRng};

use super::generate::generate;
use super::generator::Shape;
use crate::program::Program;
use crate::sync::lock;

/// A program, or the means to draw it on the thread that will run it.
pub(super) struct Case {
    pub(super) index: u64,
    pub(super) program: Option<Program>,
}

/// A case depends only on the run's seed and its index.
pub(super) fn draw(shape: &Shape, seed: u64, index: u64) -> Program {
    generate(shape, &mut rng(seed, index))
}

pub(super) fn rng(seed: u64, index: u64) -> TestRng {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8..16].copy_from_slice(&index.to_le_bytes());
    TestRng::from_seed(RngAlgorithm::ChaCha, &key)
}

/// Gives `consume` the result of each case in the cases' order, so that the number of jobs makes
/// no difference to a report. Each job takes `batch` cases at a time.
pub(super) fn in_order<T: Send>(
    cases: impl Iterator<Item = Case> + Send,
    (jobs, batch): (usize, usize),
    run: impl Fn(Vec<Case>) -> Vec<T> + Sync,
    mut consume: impl FnMut(T) -> ControlFlow<()>,
) {
    let source = Mutex::new((0u64, cases));
    let take = || {
        let (taken, cases) = &mut *lock(&source);
        let cases: Vec<_> = cases.take(batch).collect();
        *taken += 1;
        (!cases.is_empty()).then_some((*taken - 1, cases))
    };
    if jobs <= 1 {
        let batches = std::iter::from_fn(take);
        let _ = batches
            .flat_map(|(_, cases)| run(cases))
            .try_for_each(consume);
        return;
    }
    std::thread::scope(|threads| {
        // Bounded, so that the jobs pause while a failure is being shrunk.
        let (sender, results) = mpsc::sync_channel(jobs);
        for sender in vec![sender; jobs] {
            let (take, run) = (&take, &run);
            threads.spawn(move || {
                while let Some((number, cases)) = take() {
                    if sender.send((number, run(cases))).is_err() {
                        break;
                    }
                }
            });
        }
        let (mut early, mut next) = (BTreeMap::new(), 0);
        for (number, done) in results {
            early.insert(number, done);
            while let Some(done) = early.remove(&next) {
                next += 1;
                if done.into_iter().try_for_each(&mut consume).is_break() {
                    return;
                }
            }
        }
    });
}

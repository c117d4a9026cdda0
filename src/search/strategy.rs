//! Programs as a proptest strategy.

use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::generate::generate;
use super::generator::Shape;
use super::shrink::Shrinker;
use crate::program::Program;

/// A proptest [`Strategy`] for valid programs, from [`Check::programs`](super::Check::programs).
/// It generates and shrinks as `ctxcheck check` does.
///
/// ```
/// use ctxcheck::Check;
/// use proptest::prelude::*;
///
/// let check = Check::named("ambient")?;
/// proptest!(ProptestConfig::with_cases(20), |(program in check.programs()?)| {
///     check.replay(&program).unwrap().assert_passed();
/// });
/// # Ok::<(), ctxcheck::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Programs(pub(super) Shape);

/// The [`ValueTree`] of [`Programs`].
#[derive(Clone, Debug)]
pub struct ProgramTree {
    shrinker: Shrinker,
    /// The proposal that is being tried, if the best is not.
    trying: Option<Program>,
}

impl Strategy for Programs {
    type Tree = ProgramTree;
    type Value = Program;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let program = generate(&self.0, runner.rng());
        Ok(ProgramTree {
            shrinker: Shrinker::new(program, self.0.profile.options),
            trying: None,
        })
    }
}

impl ValueTree for ProgramTree {
    type Value = Program;

    fn current(&self) -> Program {
        self.trying.as_ref().unwrap_or(self.shrinker.best()).clone()
    }

    /// proptest calls this when the current program fails.
    fn simplify(&mut self) -> bool {
        if let Some(failing) = self.trying.take() {
            self.shrinker.accept(failing);
        }
        self.trying = self.shrinker.propose();
        self.trying.is_some()
    }

    /// proptest calls this when the current program passes.
    fn complicate(&mut self) -> bool {
        let was_trying = self.trying.is_some();
        if was_trying {
            self.trying = self.shrinker.propose();
        }
        was_trying
    }
}

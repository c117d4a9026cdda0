//! Test cases, and their text format, which `docs/programs.md` describes.
//!
//! ```
//! use ctxcheck::program::Program;
//!
//! let text = "ctxcheck 1\nstream a on gpu0\nt0: with a\nt0: end by panic\n";
//! let program: Program = text.parse()?;
//! assert_eq!(program.steps()[1].kind(), "end by panic");
//! assert_eq!(program.to_string(), text);
//! # Ok::<(), ctxcheck::program::ParseError>(())
//! ```

mod name;
mod parse;
mod print;
mod routing;
mod step;
#[cfg(test)]
mod tests;
pub(crate) mod text;

pub use name::Name;
pub use parse::ParseError;
pub(crate) use parse::{Line, Source};
pub(crate) use routing::Routing;
pub use routing::{Op, OpKind, Verb};
pub(crate) use step::{
    Action, Declaration, Exit, Foreign, Mention, Object, Place, Preemption, Target, Thread,
};
pub use step::{Gpu, Step};

/// The format version that this release writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 1;

/// Past these, input is refused at once.
pub(crate) mod limits {
    pub(crate) const DEVICES: u32 = 64;
    pub(crate) const THREADS: u32 = 64;
    pub(crate) const LINES: usize = 100_000;
    pub(crate) const NESTING: usize = 1_000;
    pub(crate) const FILE_BYTES: u64 = 16 << 20;
}

/// Objects made beforehand, and steps taken in order on numbered threads.
///
/// `Display` and `FromStr` are the `.ctx` format. `Debug` prints the same, so that a failing
/// proptest case reads as a program.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// The subject that a saved program failed on.
    pub(crate) subject: Option<String>,
    /// The number of devices that it ran with, where that was not the default.
    pub(crate) devices: Option<u32>,
    /// The objects that are made before the first step, away from the threads under test.
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) steps: Vec<Step>,
}

impl Program {
    /// The steps, in the order in which they run.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Visits every thread, device and object name, so that they can be read or changed.
    pub(crate) fn visit(&mut self, visitor: &mut impl FnMut(Mention<'_>)) {
        for declaration in &mut self.declarations {
            declaration.visit(visitor);
        }
        for step in &mut self.steps {
            step.visit(visitor);
        }
    }

    /// The devices that the program names, in order of first mention.
    pub(crate) fn named_devices(&self) -> Vec<Gpu> {
        let mut named = Vec::new();
        self.clone().visit(&mut |mention| match mention {
            Mention::Gpu(gpu) if !named.contains(gpu) => named.push(*gpu),
            _ => {}
        });
        named
    }

    /// The fewest devices on which the program can run.
    pub(crate) fn devices_needed(&self) -> u32 {
        let named = self.named_devices();
        let visible = self.steps.iter().filter_map(|step| match step.action {
            Action::Foreign(Foreign::Visible(count)) => Some(count),
            _ => None,
        });
        let named = named.iter().map(|gpu| gpu.0 + 1);
        named.chain(visible).max().unwrap_or(1)
    }

    /// The index of each step that overlaps the next. That one's preemptions hand the turn back.
    pub(crate) fn overlaps(&self) -> Vec<usize> {
        let mut firsts = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            if !step.preemptions.is_empty() && firsts.last().is_none_or(|last| last + 1 < index) {
                firsts.push(index);
            }
        }
        firsts
    }
}

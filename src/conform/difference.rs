//! Where the model and a GPU first disagree, and making that small.

use super::step::{LOST, Program, SKIPPED, Step};
use crate::finding::{Finding, Kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Difference {
    /// The GPU's answers, up to the step where the model's differ.
    pub program: Program,
    /// The model's answer to the last of them.
    pub model: String,
}

impl Difference {
    pub(super) fn between(gpu: &[Step], model: &[Step]) -> Option<Self> {
        let differs = |(gpu, model): (&Step, &Step)| {
            gpu.answer != LOST && !gpu.answer.eq_ignore_ascii_case(&model.answer)
        };
        let index = gpu.iter().zip(model).position(differs)?;
        Some(Self {
            program: gpu[..=index].to_vec(),
            model: model[index].answer.clone(),
        })
    }

    fn step(&self) -> &Step {
        self.program.last().expect("a difference has a step")
    }

    /// Differences with the same signature are taken for one bug.
    pub(super) fn signature(&self) -> (&'static str, String, String) {
        let without_names = |answer: &str| answer.replace(|c: char| c.is_ascii_digit(), "");
        (
            self.step().call.name,
            without_names(&self.step().answer),
            without_names(&self.model),
        )
    }

    /// Deletes runs of steps, then single ones, while `compare` still finds the same bug. Any
    /// part of a program is a program, since a step that names nothing is skipped.
    pub(super) fn shrink<E>(
        mut self,
        mut compare: impl FnMut(&[Step]) -> Result<Option<Self>, E>,
        max_attempts: usize,
    ) -> Result<Self, E> {
        let mut attempts = 0..max_attempts;
        let mut run = self.program.len().div_ceil(2);
        loop {
            let (before, mut start) = (self.program.len(), 0);
            while start + 1 < self.program.len() {
                if attempts.next().is_none() {
                    return Ok(self);
                }
                let mut smaller = self.program.clone();
                smaller.drain(start..(start + run).min(smaller.len() - 1));
                match compare(&smaller)?.filter(|found| found.signature() == self.signature()) {
                    Some(found) => self = found,
                    None => start += run,
                }
            }
            if run == 1 && self.program.len() == before {
                return Ok(self);
            }
            run = run.div_ceil(2);
        }
    }

    pub(super) fn finding(&self, origin: &str) -> Finding {
        let Step { call, answer, .. } = self.step();
        let message = format!(
            "{} gives `{answer}` on the GPU and `{}` on the model",
            call.name, self.model
        );
        let mut finding = Finding::new(Kind::ModelDiffers, message);
        finding.operation = Some(call.name.into());
        let taken = self.program.iter().filter(|step| step.answer != SKIPPED);
        let lines: Vec<_> = taken.map(Step::to_string).collect();
        finding.add(
            "program",
            format!("{}    <- model: {}", lines.join("\n"), self.model),
        );
        finding.add("from", origin);
        finding
    }
}

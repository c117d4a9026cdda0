//! Varying a generated program: overlaps, captures, abandoned scopes and hidden devices.

use proptest::prelude::RngExt;

use super::generator::Generator;
use crate::contract::{Contract, Taken};
use crate::program::{Action, Foreign, Mention, Name, Preemption, Program, Step, Target, Thread};

/// Which call of a step is failed or preempted. Most steps make few.
pub(super) const CALL_NUMBERS: &[u32] = &[1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 8];

impl Generator<'_> {
    pub(super) fn vary(&mut self, mut program: Program) -> Program {
        let (profile, threads) = (&self.shape.profile, self.threads);
        let supports = |action| profile.supports(&action, &Contract::default());
        let can_overlap =
            profile.capabilities.overlaps && self.shape.preemptions > 0 && threads > 1;
        // Where programs are few, more of them must have what is rare.
        let are_few = profile.capabilities.has_costly_programs;
        let overlaps = can_overlap && self.one_in(if are_few { 2 } else { 4 });
        let captures = profile.options.capture_safe && self.one_in(4);
        let collects = supports(Action::Collect(Thread(0))) && self.one_in(2);
        if supports(Action::Count) && program.declarations.is_empty() {
            self.hide_devices(&mut program);
        }
        if !(overlaps || captures || collects) {
            return program;
        }

        self.contract = Contract::new(profile.options);
        for made in &program.declarations {
            self.contract.declare(made, None);
        }
        let mut drawn = std::mem::take(&mut program.steps).into_iter().peekable();
        while let Some(mut step) = drawn.next() {
            if self.contract.admit(&step).is_err() {
                continue;
            }
            if overlaps && are_few && matches!(step.action, Action::Work(None)) {
                self.overlap_work(&mut program, step.thread);
            }
            let mut then = Vec::new();
            if overlaps && let Some(other) = self.partner(&step, &mut drawn) {
                then.push(other);
                self.preempt([&mut step, &mut then[0]]);
            } else if captures && self.one_in(2) {
                self.capture(&mut step);
            }
            let owner = step.thread;
            for step in [step].into_iter().chain(then) {
                self.append(&mut program, step);
            }
            if collects && self.one_in(4) {
                let collect = Step::new(self.thread(), Action::Collect(owner));
                if self.contract.admit(&collect).is_ok() {
                    let look = Step::new(collect.thread, Action::Look);
                    self.use_a_stream(&mut program, collect.thread);
                    self.append(&mut program, collect);
                    self.append(&mut program, look);
                }
            }
        }
        Contract::repair(program, profile.options)
    }

    fn append(&mut self, program: &mut Program, step: Step) {
        self.contract.apply(program.steps.len(), &step, Taken::Done);
        program.steps.push(step);
    }

    /// State that leaks from one thread to another shows only if theirs differ.
    fn use_a_stream(&mut self, program: &mut Program, thread: Thread) {
        let Some(stream) = self.stream() else { return };
        let step = Step::new(thread, Action::Use(Target::Named(stream)));
        if self.contract.admit(&step).is_ok() && self.is_callable(&step) {
            self.append(program, step);
        }
    }

    /// Tries several preemptions of work on two threads, as a step costs less than a program.
    fn overlap_work(&mut self, program: &mut Program, thread: Thread) {
        self.use_a_stream(program, thread);
        for _ in 0..3 {
            let threads = [thread, self.other_thread(thread)];
            let [mut first, mut second] = threads.map(|it| Step::new(it, Action::Work(None)));
            if self.can_overlap(&first, &second) {
                self.preempt([&mut first, &mut second]);
                self.append(program, first);
                self.append(program, second);
            }
        }
    }

    fn other_thread(&mut self, thread: Thread) -> Thread {
        Thread((thread.0 + self.rng.random_range(1..self.threads)) % self.threads)
    }

    /// The next step if it can overlap, or the same step on another thread: what two threads share
    /// is most often met by one piece of code.
    fn partner(
        &mut self,
        step: &Step,
        drawn: &mut std::iter::Peekable<impl Iterator<Item = Step>>,
    ) -> Option<Step> {
        let is_work = matches!(step.action, Action::Work(_) | Action::Call { .. });
        if is_work || self.one_in(2) {
            let mut twin = Step::new(self.other_thread(step.thread), step.action.clone());
            if self.one_in(2) {
                let other = self.gpu();
                twin.visit(&mut |mention| {
                    if let Mention::Gpu(gpu) = mention {
                        *gpu = other;
                    }
                });
            }
            match &mut twin.action {
                Action::Make(made) => made.name = Name::nth(self.named),
                Action::Call {
                    result: Some(name), ..
                } => *name = Name::nth(self.named),
                _ => {}
            }
            let keeps_scopes = !matches!(
                twin.action,
                Action::With(_) | Action::End(_) | Action::Push(_) | Action::Pop
            );
            if keeps_scopes && self.can_overlap(step, &twin) {
                self.named += 1;
                return Some(twin);
            }
        }
        drawn.next_if(|next| self.can_overlap(step, next))
    }

    fn can_overlap(&self, step: &Step, other: &Step) -> bool {
        other.thread != step.thread
            && self.is_callable(other)
            && self.contract.admit_overlap([step, other]).is_ok()
    }

    /// One preemption finds most bugs, so each further one is rarer.
    fn preempt(&mut self, steps: [&mut Step; 2]) {
        for turn in 0..self.shape.preemptions as usize {
            if turn > 0 && self.one_in(2) {
                break;
            }
            let point = Preemption::new(self.one_of(CALL_NUMBERS), self.one_in(2));
            let points = &mut steps[turn % 2].preemptions;
            points.push(Preemption(points.last().map_or(0, |last| last.0) + point.0));
        }
    }

    /// The stream that matters to a step is the one that it makes, or else a current one.
    fn capture(&mut self, step: &mut Step) {
        let mut streams = vec![step.action.makes()];
        step.visit(&mut |mention| {
            if let Mention::Name(name) = mention {
                streams.push(Some(*name));
            }
        });
        let current = self.contract.thread(step.thread).stream();
        streams.extend([current.and_then(|it| it.stream.name()), self.stream()]);
        for stream in streams
            .into_iter()
            .flatten()
            .filter(|_| step.action.calls_subject())
        {
            let captured = Step {
                capturing: Some(stream),
                ..step.clone()
            };
            if self.contract.admit(&captured).is_ok() {
                return *step = captured;
            }
        }
    }

    fn hide_devices(&mut self, program: &mut Program) {
        let visible = self.rng.random_range(1..=self.shape.devices.max(2) - 1);
        program.visit(&mut |mention| {
            if let Mention::Gpu(gpu) = mention {
                gpu.0 %= visible;
            }
        });
        let count = Step::new(self.thread(), Action::Count);
        let hide = Step::new(Thread(0), Action::Foreign(Foreign::Visible(visible)));
        let before = self.one_of(&[Some(&count), Some(&count), None]).cloned();
        let start = before.into_iter().chain([hide, count.clone()]);
        program.steps.splice(..0, start);
        program.steps.push(count);
        *program = Contract::repair(std::mem::take(program), self.shape.profile.options);
    }
}

//! Every program of the core steps, up to a depth.
//!
//! Threads are alike, and so are devices and the streams of one device. Of the programs that
//! differ only by such a swap, one is kept: that which first mentions each in counting order.

use crate::contract::Contract;
use crate::program::{
    Action, Declaration, Exit, Gpu, Name, Object, Place, Preemption, Program, Step, Target, Thread,
};
use crate::runner::Profile;

pub(super) const STREAMS_PER_DEVICE: usize = 2;

/// A program so far, with what decides its next steps.
#[derive(Clone, Default)]
struct Prefix {
    program: Program,
    /// The open `with` scopes of each thread that has been mentioned.
    open_withs: Vec<u32>,
    /// The streams of each device that has been mentioned.
    streams: Vec<Vec<Name>>,
}

impl Prefix {
    fn then(mut self, thread: usize, action: Action) -> Self {
        if thread == self.open_withs.len() {
            self.open_withs.push(0);
        }
        match action {
            Action::With(_) => self.open_withs[thread] += 1,
            Action::End(_) => self.open_withs[thread] -= 1,
            _ => {}
        }
        self.program
            .steps
            .push(Step::new(Thread(thread as u32), action));
        self
    }
}

fn plain_stream(name: Name, gpu: Gpu) -> Declaration {
    Declaration {
        name,
        foreign: false,
        green: false,
        object: Object::Stream {
            place: Place::Device(gpu),
            priority: 0,
            blocking: false,
        },
    }
}

/// Shorter programs come first, so the first failure is a smallest one.
#[derive(Clone)]
pub(super) struct Enumeration {
    devices: usize,
    threads: usize,
    depth: usize,
    length: usize,
    waiting: Vec<Prefix>,
}

impl Enumeration {
    pub(super) fn new(devices: u32, threads: u32, depth: usize) -> Self {
        Self {
            devices: devices as usize,
            threads: threads as usize,
            depth,
            length: 0,
            waiting: Vec::new(),
        }
    }

    /// How many programs there are. It saturates.
    pub(super) fn total(&self) -> u64 {
        // Prefixes that agree on these have as many continuations, so one stands for all.
        let key = |prefix: &Prefix| {
            let streams: Vec<_> = prefix.streams.iter().map(Vec::len).collect();
            (prefix.open_withs.clone(), streams)
        };
        let mut classes = vec![(Prefix::default(), 1u64)];
        let mut total = 0u64;
        for _ in 0..self.depth {
            let mut next = std::collections::BTreeMap::new();
            for (prefix, count) in &classes {
                for longer in self.continuations(prefix) {
                    let class = next.entry(key(&longer)).or_insert((longer, 0u64));
                    class.1 = class.1.saturating_add(*count);
                    total = total.saturating_add(*count);
                }
            }
            classes = next.into_values().collect();
        }
        total
    }

    fn continuations(&self, prefix: &Prefix) -> Vec<Prefix> {
        let mut all = Vec::new();
        for thread in self.next_threads(prefix) {
            let mut extend = |longer: Prefix, action| all.push(longer.then(thread, action));
            for (longer, target) in self.targets(prefix) {
                for step in [Action::Use, Action::With, Action::Push] {
                    extend(longer.clone(), step(target));
                }
            }
            if prefix.open_withs.get(thread).is_some_and(|&open| open > 0) {
                extend(prefix.clone(), Action::End(Exit::Normal));
            }
            extend(prefix.clone(), Action::Pop);
        }
        all
    }

    /// Every program whose last two steps overlap. Those two may be any that take no object.
    pub(super) fn overlaps(
        mut self,
        profile: Profile,
    ) -> impl Iterator<Item = Program> + Clone + use<> {
        let empty = (self.depth >= 2).then(Prefix::default);
        self.depth = self.depth.saturating_sub(2);
        let rules = self.clone();
        let prefixes = empty
            .into_iter()
            .chain(std::iter::from_fn(move || self.next_prefix()));
        prefixes.flat_map(move |prefix| {
            let firsts = rules.overlapping_steps(&prefix, &profile).into_iter();
            let pairs = firsts.flat_map(|mut first| {
                let step = first.program.steps.last_mut();
                step.into_iter()
                    .for_each(|step| step.preemptions.push(Preemption(1)));
                rules.overlapping_steps(&first, &profile)
            });
            let is_valid = |program: &Program| Contract::validate(program, profile.options).is_ok();
            pairs
                .map(|it| it.program)
                .filter(is_valid)
                .collect::<Vec<_>>()
        })
    }

    fn overlapping_steps(&self, prefix: &Prefix, profile: &Profile) -> Vec<Prefix> {
        let name = Name::nth(26 + prefix.program.steps.len());
        let operations = profile
            .operations
            .iter()
            .filter(|(_, it)| it.takes.is_empty());
        let calls = operations.map(|(operation, known)| Action::Call {
            operation: *operation,
            arguments: Vec::new(),
            result: known.makes.as_ref().map(|_| name),
        });
        let plain = [Action::Work(None), Action::Look].into_iter().chain(calls);
        let mut actions: Vec<_> = plain.map(|action| (prefix.clone(), action)).collect();
        for (longer, target) in self.targets(prefix) {
            match target {
                Target::Device(gpu) => {
                    let make = Action::Make(plain_stream(name, gpu));
                    actions.extend([(longer.clone(), Action::Init(gpu)), (longer, make)]);
                }
                Target::Named(stream) => actions.push((longer, Action::Drop(stream))),
                _ => {}
            }
        }
        let mut all = self.continuations(prefix);
        for thread in self.next_threads(prefix) {
            all.extend(
                actions
                    .iter()
                    .cloned()
                    .map(|(longer, action)| longer.then(thread, action)),
            );
        }
        all
    }

    fn next_threads(&self, prefix: &Prefix) -> std::ops::Range<usize> {
        0..self.threads.min(prefix.open_withs.len() + 1)
    }

    /// Each target, with the prefix as it is once that has been mentioned.
    fn targets(&self, prefix: &Prefix) -> Vec<(Prefix, Target)> {
        let mut targets = Vec::new();
        for device in 0..self.devices.min(prefix.streams.len() + 1) {
            let gpu = Gpu(device as u32);
            let mut prefix = prefix.clone();
            if device == prefix.streams.len() {
                prefix.streams.push(Vec::new());
            }
            targets.push((prefix.clone(), Target::Device(gpu)));
            let known = prefix.streams[device].iter();
            targets.extend(known.map(|&name| (prefix.clone(), Target::Named(name))));
            if prefix.streams[device].len() < STREAMS_PER_DEVICE {
                let name = Name::nth(prefix.program.declarations.len());
                prefix.streams[device].push(name);
                prefix.program.declarations.push(plain_stream(name, gpu));
                targets.push((prefix, Target::Named(name)));
            }
        }
        targets
    }

    fn next_prefix(&mut self) -> Option<Prefix> {
        loop {
            match self.waiting.pop() {
                Some(prefix) if prefix.program.steps.len() == self.length => {
                    return Some(prefix);
                }
                Some(prefix) => {
                    let longer = self.continuations(&prefix);
                    self.waiting.extend(longer.into_iter().rev());
                }
                None if self.length == self.depth => return None,
                None => {
                    self.length += 1;
                    self.waiting.push(Prefix::default());
                }
            }
        }
    }
}

impl Iterator for Enumeration {
    type Item = Program;

    fn next(&mut self) -> Option<Program> {
        self.next_prefix().map(|prefix| prefix.program)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// A step as (thread, verb, device, 0 for the device itself or 1 + a stream).
    type Plain = (u32, &'static str, u32, usize);

    /// The least spelling of a program among all its swaps of threads, devices and streams.
    fn class(steps: &[Plain]) -> Vec<Plain> {
        let swapped = |swaps: u32| {
            let swap = |&(thread, verb, device, stream): &Plain| {
                let thread = thread ^ (swaps & 1);
                match (verb, stream) {
                    ("end" | "pop", _) => (thread, verb, 0, 0),
                    (_, 1..) if swaps >> (2 + device) & 1 == 1 => {
                        (thread, verb, device ^ (swaps >> 1 & 1), 3 - stream)
                    }
                    _ => (thread, verb, device ^ (swaps >> 1 & 1), stream),
                }
            };
            steps.iter().map(swap).collect()
        };
        (0..16).map(swapped).min().unwrap()
    }

    fn plain(program: &Program) -> Vec<Plain> {
        let device = |made: &Declaration| match made.object {
            Object::Stream {
                place: Place::Device(gpu),
                ..
            } => gpu.0,
            _ => unreachable!(),
        };
        let spell = |step: &Step| {
            let (gpu, stream) = match step.action {
                Action::Use(to) | Action::With(to) | Action::Push(to) => match to {
                    Target::Device(gpu) => (gpu.0, 0),
                    Target::Named(name) => {
                        let all = &program.declarations;
                        let at = all.iter().position(|made| made.name == name).unwrap();
                        let gpu = device(&all[at]);
                        (
                            gpu,
                            all[..=at].iter().filter(|made| device(made) == gpu).count(),
                        )
                    }
                    _ => unreachable!(),
                },
                _ => (0, 0),
            };
            (step.thread.0, step.action.kind(), gpu, stream)
        };
        program.steps.iter().map(spell).collect()
    }

    #[test]
    fn each_class_of_symmetric_programs_comes_exactly_once() {
        let mut alphabet = Vec::new();
        for thread in 0..2 {
            alphabet.extend([(thread, "end", 0, 0), (thread, "pop", 0, 0)]);
            for verb in ["use", "with", "push"] {
                alphabet.extend((0..6).map(|n| (thread, verb, n / 3, n as usize % 3)));
            }
        }
        let mut expected = HashSet::new();
        let mut level = vec![Vec::new()];
        for _ in 0..3 {
            let longer = |steps: &Vec<Plain>| {
                let count = |thread, verb| {
                    steps
                        .iter()
                        .filter(|s| (s.0, s.1) == (thread, verb))
                        .count()
                };
                let allowed = |s: &&Plain| s.1 != "end" || count(s.0, "with") > count(s.0, "end");
                let allowed = alphabet.iter().filter(allowed);
                allowed
                    .map(|&step| [steps, &[step][..]].concat())
                    .collect::<Vec<_>>()
            };
            level = level.iter().flat_map(longer).collect();
            expected.extend(level.iter().map(|steps| class(steps)));
        }

        let listed: Vec<_> = Enumeration::new(2, 2, 3)
            .map(|one| class(&plain(&one)))
            .collect();
        assert_eq!(listed.len(), expected.len());
        assert_eq!(Enumeration::new(2, 2, 3).total(), expected.len() as u64);
        assert_eq!(listed.into_iter().collect::<HashSet<_>>(), expected);
    }
}

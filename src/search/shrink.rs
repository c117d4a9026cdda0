//! Making a failing program as small as it can be.
//!
//! Passes propose smaller programs in turn, until a whole round finds none that still fails.
//! Steps that a change leaves senseless go with it, so a `with` takes its `end` along.

use std::collections::HashSet;

use crate::contract::{Contract, Options};
use crate::program::{
    Action, Declaration, Exit, Foreign, Gpu, Mention, Name, Object, Place, Program, Step, Target,
    Thread,
};

/// Lists changes to try. Each makes the program smaller or simpler, so shrinking ends.
type Pass = fn(&Program) -> Vec<Edit>;

const PASSES: &[Pass] = &[
    cut_runs,
    cut_declarations,
    cut_preemptions,
    simplify_steps,
    simplify_declarations,
    merge_threads,
    merge_devices,
    merge_objects,
    cut_pairs,
    |_| vec![Edit::Renumber],
];

/// Pairs are many, so they wait until the cheaper passes have had their effect.
const MOST_STEPS_FOR_PAIRS: usize = 200;

#[derive(Clone, Debug)]
enum Edit {
    CutRun {
        start: usize,
        length: usize,
    },
    CutPair(usize, usize),
    CutDeclaration(usize),
    CutFault(usize),
    CutCapture(usize),
    /// Keeps only these of a step's preemptions.
    KeepPreemptions(usize, std::ops::Range<usize>),
    /// Puts a step after the one that it overlaps, which keeps the only preemptions.
    SwapOverlap(usize),
    Replace(usize, Action),
    Redeclare(usize, Declaration),
    /// Turns a `make` into a declaration.
    Hoist(usize, Declaration),
    /// Declares an object, and replaces a step with one that needs it.
    ReplaceWithNew(usize, Action, Declaration),
    MoveStep(usize, Thread),
    MergeThreads {
        from: Thread,
        into: Thread,
    },
    MergeDevices {
        from: Gpu,
        into: Gpu,
    },
    MergeObjects {
        from: Name,
        into: Name,
    },
    Renumber,
}

#[derive(Clone, Debug)]
pub(crate) struct Shrinker {
    best: Program,
    options: Options,
    pass: usize,
    /// The edits of the current pass, and how many of them have been refused.
    edits: Vec<Edit>,
    tried: usize,
    /// Passes since the last success.
    idle_passes: usize,
    proposed: HashSet<Program>,
}

impl Shrinker {
    pub(crate) fn new(failing: Program, options: Options) -> Self {
        Self {
            edits: PASSES[0](&failing),
            best: failing,
            options,
            pass: 0,
            tried: 0,
            idle_passes: 0,
            proposed: HashSet::new(),
        }
    }

    pub(crate) fn best(&self) -> &Program {
        &self.best
    }

    /// The next program to try, or `None` once the best is minimal.
    pub(crate) fn propose(&mut self) -> Option<Program> {
        while self.idle_passes <= PASSES.len() {
            let Some(edit) = self.edits.get(self.tried) else {
                self.idle_passes += 1;
                self.pass = (self.pass + 1) % PASSES.len();
                (self.edits, self.tried) = (PASSES[self.pass](&self.best), 0);
                continue;
            };
            self.tried += 1;
            let candidate = Contract::repair(edit.applied_to(self.best.clone()), self.options);
            if candidate != self.best && self.proposed.insert(candidate.clone()) {
                return Some(candidate);
            }
        }
        None
    }

    /// The last proposal fails too.
    pub(crate) fn accept(&mut self, failing: Program) {
        self.best = failing;
        self.edits = PASSES[self.pass](&self.best);
        // What stood next in the list has moved to about where this edit stood.
        self.tried = self.tried.saturating_sub(1);
        self.idle_passes = 0;
    }
}

impl Edit {
    fn applied_to(&self, mut program: Program) -> Program {
        match *self {
            Self::CutRun { start, length } => drop(program.steps.drain(start..start + length)),
            Self::CutPair(first, second) => {
                program.steps.remove(second);
                program.steps.remove(first);
            }
            Self::CutDeclaration(index) => drop(program.declarations.remove(index)),
            Self::CutFault(index) => program.steps[index].fault = None,
            Self::CutCapture(index) => program.steps[index].capturing = None,
            Self::KeepPreemptions(index, ref kept) => {
                let points = &mut program.steps[index].preemptions;
                *points = points[kept.clone()].to_vec();
            }
            Self::SwapOverlap(first) => {
                program.steps[first].preemptions.clear();
                program.steps.swap(first, first + 1);
            }
            Self::Replace(index, ref action) => program.steps[index].action = action.clone(),
            Self::Redeclare(index, made) => program.declarations[index] = made,
            Self::Hoist(index, made) => {
                program.steps.remove(index);
                program.declarations.push(made);
            }
            Self::ReplaceWithNew(index, ref action, made) => {
                program.steps[index].action = action.clone();
                program.declarations.push(made);
            }
            Self::MoveStep(index, thread) => program.steps[index].thread = thread,
            Self::MergeThreads { from, into } => program.visit(&mut |mention| match mention {
                Mention::Thread(thread) if *thread == from => *thread = into,
                _ => {}
            }),
            Self::MergeDevices { from, into } => program.visit(&mut |mention| match mention {
                Mention::Gpu(gpu) if *gpu == from => *gpu = into,
                _ => {}
            }),
            Self::MergeObjects { from, into } => {
                program.declarations.retain(|made| made.name != from);
                program.visit(&mut |mention| match mention {
                    Mention::Name(name) if *name == from => *name = into,
                    _ => {}
                });
            }
            Self::Renumber => renumber(&mut program),
        }
        program
    }
}

/// Programs that keep only what is likely to matter to a failure at a step, smallest first. One
/// that still fails saves dozens of attempts.
pub(super) fn aggressive_cuts(program: &Program, failing: usize, options: Options) -> Vec<Program> {
    let is_overlapped = program.overlaps().contains(&failing);
    let failing = failing + usize::from(is_overlapped);
    let so_far = &program.steps[..=failing];
    let thread = so_far[failing].thread;
    let mut cuts = Vec::new();
    for (one_thread, last) in [
        (true, 1),
        (true, 3),
        (true, 8),
        (true, failing + 1),
        (false, failing + 1),
    ] {
        let mut cut = program.clone();
        cut.steps.truncate(failing + 1);
        let is_kept = |step: &Step| !one_thread || step.thread == thread;
        let mut ahead = so_far.iter().filter(|step| is_kept(step)).count();
        cut.steps.retain(|step| {
            ahead -= usize::from(is_kept(step));
            is_kept(step) && ahead < last
        });
        let mut cut = Contract::repair(cut, options);
        if one_thread {
            cut_unused_declarations(&mut cut);
            renumber(&mut cut);
        }
        cuts.push(cut);
    }
    cuts
}

fn cut_unused_declarations(program: &mut Program) {
    for index in (0..program.declarations.len()).rev() {
        let (name, mut mentions) = (program.declarations[index].name, 0);
        program.visit(&mut |mention| {
            mentions += usize::from(matches!(mention, Mention::Name(other) if *other == name));
        });
        if mentions == 1 {
            program.declarations.remove(index);
        }
    }
}

/// Runs of steps, from half the program down to one, last first: what follows a failure goes at once.
fn cut_runs(program: &Program) -> Vec<Edit> {
    let steps = program.steps.len();
    let lengths = std::iter::successors(Some(steps.div_ceil(2)), |length| Some(length / 2));
    let runs = lengths.take_while(|&length| length > 0).flat_map(|length| {
        let starts = (0..=steps - length).rev().step_by(length);
        starts.map(move |start| Edit::CutRun { start, length })
    });
    runs.collect()
}

fn cut_pairs(program: &Program) -> Vec<Edit> {
    let steps = program.steps.len().min(MOST_STEPS_FOR_PAIRS);
    let pairs = (0..steps).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs
        .map(|(first, second)| Edit::CutPair(first, second))
        .collect()
}

fn cut_preemptions(program: &Program) -> Vec<Edit> {
    let mut edits = Vec::new();
    for first in program.overlaps() {
        for index in [first + 1, first] {
            let count = program.steps[index].preemptions.len();
            let fewer = [0..0, 0..count.saturating_sub(1), 1.min(count)..count];
            edits.extend(fewer.map(|kept| Edit::KeepPreemptions(index, kept)));
        }
        if !program.steps[first + 1].preemptions.is_empty() {
            edits.push(Edit::SwapOverlap(first));
        }
    }
    edits
}

fn cut_declarations(program: &Program) -> Vec<Edit> {
    (0..program.declarations.len())
        .rev()
        .map(Edit::CutDeclaration)
        .collect()
}

fn simplify_declarations(program: &Program) -> Vec<Edit> {
    let edits = program
        .declarations
        .iter()
        .enumerate()
        .flat_map(|(index, made)| {
            let simpler = simpler_objects(program, *made).into_iter();
            simpler.map(move |simpler| Edit::Redeclare(index, simpler))
        });
    edits.collect()
}

fn simplify_steps(program: &Program) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (index, step) in program.steps.iter().enumerate() {
        edits.extend(step.fault.map(|_| Edit::CutFault(index)));
        edits.extend(step.capturing.map(|_| Edit::CutCapture(index)));
        if let Action::Make(made) = step.action {
            edits.push(Edit::Hoist(index, made));
        }
        let simpler = simpler_actions(program, &step.action).into_iter();
        edits.extend(simpler.map(|action| Edit::Replace(index, action)));
        edits.extend(with_a_plain_stream(program, index));
    }
    edits
}

/// Some libraries give a default stream only while its device is current, which costs a step.
fn with_a_plain_stream(program: &Program, index: usize) -> Option<Edit> {
    let mut action = program.steps[index].action.clone();
    let (Action::Use(target) | Action::With(target) | Action::Push(target)) = &mut action else {
        return None;
    };
    let (Target::Legacy(place) | Target::PerThread(place)) = *target else {
        return None;
    };
    let mut taken = HashSet::new();
    program.clone().visit(&mut |mention| {
        if let Mention::Name(name) = mention {
            taken.insert(*name);
        }
    });
    let name = (0..).map(Name::nth).find(|name| !taken.contains(name))?;
    *target = Target::Named(name);
    let made = Declaration {
        name,
        foreign: false,
        green: false,
        object: Object::Stream {
            place,
            priority: 0,
            blocking: false,
        },
    };
    Some(Edit::ReplaceWithNew(index, action, made))
}

fn simpler_actions(program: &Program, action: &Action) -> Vec<Action> {
    let retarget =
        |step: fn(Target) -> Action, target| simpler_targets(program, target).into_iter().map(step);
    let on_its_device = |place| Place::Device(device_of(program, place));
    match *action {
        Action::Use(target) => retarget(Action::Use, target).collect(),
        Action::With(target) | Action::Push(target) => {
            let opens = if *action == Action::With(target) {
                Action::With
            } else {
                Action::Push
            };
            retarget(opens, target)
                .chain([Action::Use(target)])
                .collect()
        }
        Action::Foreign(Foreign::Visible(2..)) => vec![Action::Foreign(Foreign::Visible(1))],
        Action::End(Exit::Panic) => vec![Action::End(Exit::Normal), Action::End(Exit::Error)],
        Action::End(_) => vec![Action::End(Exit::Normal)],
        Action::Routing(ref step) => step.simpler().into_iter().map(Action::Routing).collect(),
        Action::Make(made) => simpler_objects(program, made)
            .into_iter()
            .map(Action::Make)
            .collect(),
        Action::Foreign(Foreign::Push(place)) => vec![Action::Foreign(Foreign::Set(place))],
        Action::Foreign(Foreign::Set(place)) => {
            vec![Action::Foreign(Foreign::Set(on_its_device(place)))]
        }
        _ => Vec::new(),
    }
}

fn simpler_targets(program: &Program, target: Target) -> Vec<Target> {
    match target {
        Target::Device(_) => Vec::new(),
        Target::Named(name) => match object_of(program, name) {
            Some(Object::Context(gpu)) => vec![Target::Device(gpu)],
            Some(Object::Scope(target)) => vec![target],
            _ => Vec::new(),
        },
        Target::Legacy(place) | Target::PerThread(place) => {
            vec![Target::Device(device_of(program, place))]
        }
    }
}

fn simpler_objects(program: &Program, made: Declaration) -> Vec<Declaration> {
    let mut simpler = vec![Declaration {
        foreign: false,
        green: false,
        ..made
    }];
    simpler.extend(made.green.then_some(Declaration {
        green: false,
        ..made
    }));
    if let Object::Stream {
        place,
        priority,
        blocking,
    } = made.object
    {
        let on_device = Place::Device(device_of(program, place));
        let streams = [
            (place, 0, blocking),
            (place, priority, false),
            (on_device, priority, blocking),
        ];
        simpler.extend(streams.map(|(place, priority, blocking)| Declaration {
            object: Object::Stream {
                place,
                priority,
                blocking,
            },
            ..made
        }));
    }
    simpler
}

fn object_of(program: &Program, name: Name) -> Option<Object> {
    let made_by_steps = program.steps.iter().filter_map(|step| match &step.action {
        Action::Make(made) => Some(made),
        _ => None,
    });
    let mut all = program.declarations.iter().chain(made_by_steps);
    all.find(|made| made.name == name).map(|made| made.object)
}

fn device_of(program: &Program, place: Place) -> Gpu {
    match place {
        Place::Device(gpu) => gpu,
        Place::Context(name) => match object_of(program, name) {
            Some(Object::Context(gpu)) => gpu,
            _ => Gpu(0),
        },
    }
}

/// Each ordered pair of different items.
fn pairs<T: Copy + PartialEq>(items: &[T]) -> impl Iterator<Item = (T, T)> {
    let all = items
        .iter()
        .rev()
        .flat_map(|&from| items.iter().map(move |&into| (from, into)));
    all.filter(|(from, into)| from != into)
}

fn merge_threads(program: &Program) -> Vec<Edit> {
    let mut threads: Vec<_> = program.steps.iter().map(|step| step.thread).collect();
    threads.sort_unstable();
    threads.dedup();
    let merges = pairs(&threads).map(|(from, into)| Edit::MergeThreads { from, into });
    // To the first step's thread only, which renumbering keeps first, so the two cannot alternate.
    let first = program.steps.first().map(|step| step.thread);
    let moves = (0..program.steps.len()).filter_map(|index| Some(Edit::MoveStep(index, first?)));
    merges.chain(moves).collect()
}

fn merge_devices(program: &Program) -> Vec<Edit> {
    let devices = program.named_devices();
    let mut edits: Vec<_> = pairs(&devices).collect();
    // A bug that needs a device other than gpu0 defeats renumbering, but may do with gpu1.
    if let [only] = devices[..] {
        edits.extend((only > Gpu(1)).then_some((only, Gpu(1))));
    }
    let merge = |(from, into)| Edit::MergeDevices { from, into };
    edits.into_iter().map(merge).collect()
}

/// Each declaration into the first that is just like it.
fn merge_objects(program: &Program) -> Vec<Edit> {
    let declarations = &program.declarations;
    let merge = |(index, made): (usize, &Declaration)| {
        let is_alike = |it: &&Declaration| (it.object, it.foreign) == (made.object, made.foreign);
        let (from, into) = (made.name, declarations[..index].iter().find(is_alike)?.name);
        Some(Edit::MergeObjects { from, into })
    };
    declarations.iter().enumerate().filter_map(merge).collect()
}

/// Numbers threads, devices and names in the order of their first mention.
fn renumber(program: &mut Program) {
    fn rank<T: Copy + PartialEq>(seen: &mut Vec<T>, item: T) -> usize {
        seen.iter().position(|&one| one == item).unwrap_or_else(|| {
            seen.push(item);
            seen.len() - 1
        })
    }
    // Declarations follow the steps' order too, unless one needs another before it.
    let mut used = Vec::new();
    for step in &mut program.steps {
        step.visit(&mut |mention| {
            if let Mention::Name(name) = mention {
                rank(&mut used, *name);
            }
        });
    }
    program.declarations.sort_by_key(|made| match made.object {
        Object::Context(_) => None,
        object => Some((
            matches!(object, Object::Scope(_)),
            used.iter().position(|&name| name == made.name),
        )),
    });
    let (mut threads, mut gpus, mut names) = (Vec::new(), Vec::new(), Vec::new());
    program.visit(&mut |mention| match mention {
        Mention::Thread(thread) => *thread = Thread(rank(&mut threads, *thread) as u32),
        Mention::Gpu(gpu) => *gpu = Gpu(rank(&mut gpus, *gpu) as u32),
        Mention::Name(name) => *name = Name::nth(rank(&mut names, *name)),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As in CuPy: a `use` is lost by any scope, and a default stream needs a current device.
    #[test]
    fn a_default_stream_gives_way_to_one_that_needs_no_step_before_it() {
        let fails = |program: &Program| {
            let text = program.to_string();
            let can_run = !text.contains("per-thread") || text.contains("foreign set");
            let has_all = ["use ", "with ", "end"].iter().all(|it| text.contains(it));
            can_run && has_all && !text.contains("use gpu")
        };
        let text = "ctxcheck 1\nt0: foreign set gpu0\nt0: use per-thread on gpu0\n\
                    t0: with gpu0\nt0: end";
        let mut shrinker = Shrinker::new(text.parse().unwrap(), Options::default());
        while let Some(candidate) = shrinker.propose() {
            if fails(&candidate) {
                shrinker.accept(candidate);
            }
        }
        assert_eq!(shrinker.best().steps.len(), 3, "{}", shrinker.best());
    }
}

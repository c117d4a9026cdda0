//! Which steps make sense. No library can survive just anything, so foreign code has rules too.

use super::{ContextId, Contract, Entry, ObjectKind, Options, ScopeKind, Taken};
use crate::program::{
    Action, Declaration, Foreign, Line, Name, Object, Place, Program, Step, Target, limits,
};

/// Why a line cannot be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Invalid {
    /// The name that is wrong, if one is.
    pub(crate) name: Option<Name>,
    pub(crate) cause: String,
}

pub(super) type Admitted<T = ()> = Result<T, Invalid>;

pub(super) fn about<T>(name: Name, cause: &str) -> Admitted<T> {
    let (name, cause) = (Some(name), format!("`{name}` {cause}"));
    Err(Invalid { name, cause })
}

pub(super) fn refuse(cause: impl Into<String>) -> Admitted {
    let (name, cause) = (None, cause.into());
    Err(Invalid { name, cause })
}

impl Contract {
    /// Checks a whole program, as if each step succeeded.
    pub(crate) fn validate(program: &Program, options: Options) -> Result<(), (Line, Invalid)> {
        let mut first = Ok(());
        Self::dry_run(program, options, |line, invalid| {
            if first.is_ok() {
                first = Err((line, invalid));
            }
        });
        first
    }

    /// The program without the lines that make no sense, such as the `end` of a deleted `with`.
    /// It is valid for a subject with no options too, so that any subject can replay it.
    pub(crate) fn repair(mut program: Program, options: Options) -> Program {
        let plain = Options {
            private_contexts: options.private_contexts,
            ..Options::default()
        };
        loop {
            program = Self::without_invalid_lines(program, options);
            if plain == options || Self::validate(&program, plain).is_ok() {
                return program;
            }
            program = Self::without_invalid_lines(program, plain);
        }
    }

    fn without_invalid_lines(mut program: Program, options: Options) -> Program {
        let mut invalid = Vec::new();
        Self::dry_run(&program, options, |line, _| invalid.push(line));
        for line in invalid.into_iter().rev() {
            match line {
                Line::Declaration(index) => drop(program.declarations.remove(index)),
                Line::Step(index) => drop(program.steps.remove(index)),
            }
        }
        program
    }

    fn dry_run(program: &Program, options: Options, mut refused: impl FnMut(Line, Invalid)) {
        let mut contract = Self::new(options);
        for (index, made) in program.declarations.iter().enumerate() {
            match contract.admit_object(made) {
                Ok(()) => contract.declare(made, None),
                Err(invalid) => refused(Line::Declaration(index), invalid),
            }
        }
        for (index, step) in program.steps.iter().enumerate() {
            match contract.admit(step) {
                Ok(()) => contract.apply(index, step, Taken::Done),
                Err(invalid) => refused(Line::Step(index), invalid),
            }
        }
    }

    pub(crate) fn admit(&self, step: &Step) -> Admitted {
        let thread = step.thread;
        let state = self.thread(thread);
        let opens = matches!(
            step.action,
            Action::With(_) | Action::Push(_) | Action::Foreign(Foreign::Push(_))
        );
        if opens && state.scopes.len() >= limits::NESTING {
            return refuse(format!("scopes nest at most {} deep", limits::NESTING));
        }
        match &step.action {
            Action::With(Target::Named(name)) => match self.live_object(*name)?.kind {
                ObjectKind::Scope(target) => self.admit_target(target),
                _ => self.admit_target(Target::Named(*name)),
            },
            Action::Use(target) | Action::With(target) | Action::Push(target) => {
                self.admit_target(*target)
            }
            Action::End(_) if state.ending().is_empty() => {
                refuse(format!("{thread} has no open `with` to end"))
            }
            Action::End(_) if state.ends_refused() => Ok(()),
            Action::End(_) | Action::Pop => {
                let by_pop = step.action == Action::Pop;
                let closing = if by_pop {
                    state.popping()
                } else {
                    state.ending()
                };
                if closing.iter().any(|scope| scope.kind == ScopeKind::Foreign) {
                    return refuse("a foreign push inside this scope has not been popped");
                }
                Ok(())
            }
            Action::Make(made) => self.admit_object(made),
            Action::Routing(step) => self.admit_routing(step),
            Action::Drop(name) => self.admit_drop(*name),
            Action::Start(started) if *started == thread || self.threads.contains_key(started) => {
                refuse(format!("{started} is already running"))
            }
            Action::Work(None) if state.top().is_none() => {
                refuse(format!("{thread} has no context, and so no current stream"))
            }
            Action::Work(Some(name)) => match self.live_object(*name)?.kind {
                ObjectKind::Stream(_) => Ok(()),
                _ => about(*name, "is not a stream"),
            },
            Action::Call {
                arguments, result, ..
            } => {
                for &name in arguments {
                    if !matches!(self.live_object(name)?.kind, ObjectKind::MadeBy(_)) {
                        return about(name, "was not made by a `call`");
                    }
                }
                result.map_or(Ok(()), |name| self.admit_new(name))
            }
            Action::Foreign(Foreign::Set(place) | Foreign::Push(place)) => {
                self.admit_place(*place, true)
            }
            Action::Foreign(Foreign::Pop) if state.innermost() != Some(ScopeKind::Foreign) => {
                refuse(format!("{thread} has no foreign push open in this scope"))
            }
            Action::Foreign(Foreign::Release(gpu)) if !self.foreign_retains.contains(gpu) => {
                refuse(format!("foreign code has not retained {gpu}"))
            }
            Action::Foreign(Foreign::Release(gpu)) => {
                let blocker = self.foreign_context_blocker(ContextId::Primary(*gpu));
                blocker.map_or(Ok(()), |why| {
                    refuse(format!("foreign code may not release {gpu}: {why}"))
                })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn admit_object(&self, made: &Declaration) -> Admitted {
        self.admit_new(made.name)?;
        match made.object {
            Object::Stream { place, .. } => self.admit_place(place, made.foreign),
            Object::Context(_) => Ok(()),
            Object::Scope(target) => self.admit_target(target),
        }
    }

    fn admit_new(&self, name: Name) -> Admitted {
        match self.object(name) {
            Some(_) => about(name, "is taken: each object needs a name of its own"),
            None => Ok(()),
        }
    }

    pub(super) fn live_object(&self, name: Name) -> Admitted<&Entry> {
        match self.live.get(&name) {
            Some(entry) => Ok(entry),
            None if self.dropped.contains_key(&name) => about(name, "has been dropped"),
            None => about(name, "has not been declared or made"),
        }
    }

    fn admit_target(&self, target: Target) -> Admitted {
        match target {
            Target::Device(_) => Ok(()),
            Target::Legacy(place) | Target::PerThread(place) => self.admit_place(place, false),
            Target::Named(name) => match self.live_object(name)?.kind {
                ObjectKind::MadeBy(_) => about(name, "is neither a stream nor a context"),
                ObjectKind::Scope(_) => about(name, "is a scope object, which only `with` takes"),
                ObjectKind::Stream(_) | ObjectKind::Context(_) => Ok(()),
            },
        }
    }

    fn admit_place(&self, place: Place, by_foreign_code: bool) -> Admitted {
        let Place::Context(name) = place else {
            return Ok(());
        };
        let entry = self.live_object(name)?;
        match entry.kind {
            // The subject could not know for how long foreign code needs it.
            ObjectKind::Context(_) if by_foreign_code && !entry.foreign => about(
                name,
                "is the subject's: foreign code uses only foreign and primary contexts",
            ),
            ObjectKind::Context(_) => Ok(()),
            _ => about(name, "is not a context"),
        }
    }

    fn admit_drop(&self, name: Name) -> Admitted {
        let entry = self.live_object(name)?;
        let blocker = match entry.kind {
            ObjectKind::Context(gpu) if entry.foreign => {
                self.foreign_context_blocker(ContextId::Named(name, gpu))
            }
            ObjectKind::Stream(_) if entry.foreign => self.foreign_stream_blocker(name),
            _ => None,
        };
        blocker.map_or(Ok(()), |why| {
            about(
                name,
                &format!("is foreign, and may not be destroyed: {why}"),
            )
        })
    }
}

//! Which steps make sense. No library can survive just anything, so foreign code has rules too.

use super::{ContextId, Contract, Entry, ObjectKind, Options, ScopeKind, Taken};
use crate::program::{
    Action, Declaration, Foreign, Line, Mention, Name, Object, Place, Program, Routing, Step,
    Target, Thread, limits,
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
        first?;
        let overlap = Self::invalid_overlaps(program, options).into_iter().next();
        overlap.map_or(Ok(()), |(index, invalid)| Err((Line::Step(index), invalid)))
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
        for (index, _) in Self::invalid_overlaps(&program, options) {
            program.steps[index].preemptions.clear();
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
        if self.abandoned.contains(&thread) {
            return refuse(format!(
                "{thread} has abandoned its scopes, and takes no more steps"
            ));
        }
        self.admit_devices(step)?;
        self.admit_capture(step)?;
        match &step.action {
            Action::Collect(owner) => self.admit_collect(thread, *owner),
            Action::Start(started) if self.abandoned.contains(started) => {
                refuse(format!("{started} is already running"))
            }
            Action::Foreign(Foreign::Visible(_)) if self.has_used_cuda => {
                refuse("only `count` may come before `foreign visible`, and no declaration")
            }
            Action::Foreign(Foreign::Release(_)) if !self.abandoned.is_empty() => {
                refuse("an abandoned thread may still have that context")
            }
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

    fn admit_devices(&self, step: &Step) -> Admitted {
        let Some(visible) = self.visible else {
            return Ok(());
        };
        let mut admitted = Ok(());
        step.clone().visit(&mut |mention| match mention {
            Mention::Gpu(gpu) if gpu.0 >= visible => {
                admitted = refuse(format!("{gpu} is not visible"))
            }
            _ => {}
        });
        admitted
    }

    /// Steps that queue work or wait have rules of their own in a capture, which are the user's to keep.
    fn admit_capture(&self, step: &Step) -> Admitted {
        let Some(stream) = step.capturing else {
            return Ok(());
        };
        match step.action {
            Action::Work(_)
            | Action::Call { .. }
            | Action::Collect(_)
            | Action::Routing(Routing::Wait { .. } | Routing::Plan(_)) => {
                refuse(format!("`{}` cannot be taken in a capture", step.kind()))
            }
            _ if step.fault.is_some() => refuse("a step in a capture has no failing call"),
            Action::Drop(name) if name == stream => {
                about(stream, "is dropped while it is capturing")
            }
            // The subject adopts a stream that is capturing already.
            Action::Make(Declaration {
                name,
                foreign: true,
                object: Object::Stream { .. },
                ..
            }) if name == stream => Ok(()),
            _ => match self.live_object(stream)?.kind {
                ObjectKind::Stream(_) => Ok(()),
                _ => about(stream, "is not a stream"),
            },
        }
    }

    fn admit_collect(&self, collector: Thread, owner: Thread) -> Admitted {
        let scopes = &self.thread(owner).scopes;
        if collector == owner {
            refuse("scopes are collected on another thread than their own")
        } else if !scopes.iter().any(|scope| scope.kind == ScopeKind::With) {
            refuse(format!("{owner} has no open `with` to collect"))
        } else if scopes.iter().any(|scope| scope.is_object) {
            refuse(format!(
                "{owner} is in a scope object, which the program still holds"
            ))
        } else {
            Ok(())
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

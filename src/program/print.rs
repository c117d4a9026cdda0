//! Writing the `.ctx` format.

use std::fmt::{Debug, Display, Formatter, Result};

use super::{
    Action, Declaration, Foreign, Gpu, Object, Place, Program, Step, Target, Thread, VERSION, text,
};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "ctxcheck {VERSION}")?;
        // A path that would not read back is left for `--subject` to give.
        let fits_a_line = |subject: &&String| {
            subject.starts_with(|first| first != ':')
                && text::strip_comment(subject).trim() == *subject
                && !subject.contains(char::is_control)
        };
        if let Some(subject) = self.subject.as_ref().filter(fits_a_line) {
            writeln!(f, "subject {subject}")?;
        }
        if let Some(devices) = self.devices {
            writeln!(f, "devices {devices}")?;
        }
        for declaration in &self.declarations {
            writeln!(f, "{declaration}")?;
        }
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl Debug for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "\n{self}")
    }
}

impl Display for Thread {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "t{}", self.0)
    }
}

impl Display for Gpu {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "gpu{}", self.0)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Device(gpu) => write!(f, "on {gpu}"),
            Self::Context(name) => write!(f, "in {name}"),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Device(gpu) => write!(f, "{gpu}"),
            Self::Named(name) => write!(f, "{name}"),
            Self::Legacy(place) => write!(f, "legacy {place}"),
            Self::PerThread(place) => write!(f, "per-thread {place}"),
        }
    }
}

impl Display for Declaration {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if self.foreign {
            f.write_str("foreign ")?;
        }
        match self.object {
            Object::Scope(target) => write!(f, "scope {} for {target}", self.name),
            Object::Context(gpu) => {
                write!(f, "context {} on {gpu}", self.name)?;
                f.write_str(if self.green { " green" } else { "" })
            }
            Object::Stream {
                place,
                priority,
                blocking,
            } => {
                write!(f, "stream {} {place}", self.name)?;
                if priority != 0 {
                    write!(f, " priority {priority}")?;
                }
                f.write_str(if blocking { " blocking" } else { "" })
            }
        }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let kind = self.kind();
        match self {
            Self::Init(gpu) | Self::Foreign(Foreign::Release(gpu)) => write!(f, "{kind} {gpu}"),
            Self::Use(target) | Self::With(target) | Self::Push(target) => {
                write!(f, "{kind} {target}")
            }
            Self::Make(made) => write!(f, "make {made}"),
            Self::Routing(step) => write!(f, "{step}"),
            Self::Drop(name) => write!(f, "{kind} {name}"),
            Self::Start(thread) | Self::Collect(thread) => write!(f, "{kind} {thread}"),
            Self::Count => write!(f, "{kind} devices"),
            Self::Foreign(Foreign::Visible(1)) => write!(f, "{kind} 1 device"),
            Self::Foreign(Foreign::Visible(count)) => write!(f, "{kind} {count} devices"),
            Self::Work(Some(stream)) => write!(f, "{kind} on {stream}"),
            Self::Call {
                operation,
                arguments,
                result,
            } => {
                write!(f, "{kind} {operation}")?;
                arguments.iter().try_for_each(|name| write!(f, " {name}"))?;
                result.iter().try_for_each(|name| write!(f, " as {name}"))
            }
            Self::Foreign(Foreign::Set(place) | Foreign::Push(place)) => match place {
                Place::Device(gpu) => write!(f, "{kind} {gpu}"),
                Place::Context(name) => write!(f, "{kind} {name}"),
            },
            Self::End(_)
            | Self::Pop
            | Self::Exit
            | Self::Work(None)
            | Self::Look
            | Self::Foreign(Foreign::Pop) => f.write_str(kind),
        }
    }
}

impl Step {
    /// The step without its thread.
    pub(crate) fn body(&self) -> String {
        let mut parts = vec![self.action.to_string()];
        parts.extend(self.capturing.map(|stream| format!("capturing {stream}")));
        parts.extend(self.fault.map(|call| format!("call {call} fails")));
        parts.extend(self.preemptions.iter().map(|point| {
            let side = if point.is_after() { "after" } else { "before" };
            format!("preempted {side} call {}", point.call())
        }));
        parts.join(", ")
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}: {}", self.thread, self.body())
    }
}

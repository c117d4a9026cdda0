//! One line of a program, such as `t0: cuStreamGetCtx s1 ? -> ok primary`.

use std::ffi::CStr;
use std::fmt;
use std::str::FromStr;

use super::calls::{CallSpec, Param, TRAP};
use crate::program::text::suggestion;

/// The most threads that a program may use.
pub(super) const THREADS: usize = 3;
/// The answer of a step that was not taken, as it could have been undefined.
pub(super) const SKIPPED: &str = "skipped";
/// The answer of the step at which a worker crashed or hung. Later steps are dropped.
pub(super) const LOST: &str = "crashed or hung";
/// Starts the answer of a call that did not return until the blocked streams were released.
pub(super) const BLOCKED: &str = "blocked ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Argument {
    Null,
    /// Somewhere to put a result: `?`.
    Slot,
    Number(i64),
    /// One of the strings that the call's table lists.
    Text(&'static CStr),
    /// A handle, or a buffer and an offset into it.
    Name(String, u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub thread: usize,
    pub call: &'static CallSpec,
    pub arguments: Vec<Argument>,
    /// What a driver answered: a status, then each value. Empty until it has been run.
    pub answer: String,
}

/// A sequence of raw calls.
pub(super) type Program = Vec<Step>;

/// Whether a program starts before `cuInit`, in a process of its own. Others share a process,
/// and with it the contexts `primary` and `spare`, since a context takes 170 ms to make.
pub(super) fn needs_own_process(program: &[Step]) -> bool {
    let starts = |step: &Step| matches!(step.call.name, "cuInit" | "fresh_process");
    program.iter().any(starts)
}

/// Whether a program launches the kernel that fails. The mock must then execute its kernels.
pub(super) fn may_trap(program: &[Step]) -> bool {
    program.iter().any(Step::names_trap)
}

impl Step {
    pub(super) fn pairs(&self) -> impl Iterator<Item = (Param, &Argument)> {
        self.call.written().zip(&self.arguments)
    }

    /// The answer without its values.
    pub(super) fn status(&self) -> &str {
        let answer = self.answer.trim_start_matches(BLOCKED);
        answer.split(' ').next().unwrap_or_default()
    }

    /// Whether the answer took a blocked stream, which only time can show.
    pub(super) fn met_blocked_stream(&self) -> bool {
        self.answer.starts_with(BLOCKED) || matches!(&*self.answer, "NOT_READY" | "NotReady")
    }

    pub(super) fn names_trap(&self) -> bool {
        let is_it = |it: &Argument| matches!(it, Argument::Name(name, _) if name.as_bytes() == TRAP.to_bytes());
        self.arguments.iter().any(is_it)
    }

    /// Whether CUDA was asked.
    pub(super) fn reached_cuda(&self) -> bool {
        self.call.api().is_some() && !self.answer.eq_ignore_ascii_case(SKIPPED)
    }
}

/// A string as one word.
fn quoted(text: &CStr) -> String {
    format!("\"{}\"", text.to_string_lossy().replace(' ', "\\x20"))
}

impl Argument {
    /// A number is never taken for a handle or an address, so no text can make a wild one.
    fn parse(word: &str, param: Param) -> Result<Self, String> {
        use Param::*;
        let wrong = |wanted| format!("expected {wanted}, found `{word}`");
        let word = word.to_ascii_lowercase();
        match param {
            Number(..) | Swapped(..) | Size | Count(_) | Pitch | Rows | Direction => word
                .parse()
                .map(Self::Number)
                .map_err(|_| wrong("a number")),
            Text(usual, unusual) => (usual.iter().chain(unusual))
                .find(|text| quoted(text).eq_ignore_ascii_case(&word))
                .map(|text| Self::Text(text))
                .ok_or_else(|| wrong("a string that programs can pass")),
            _ if word == "null" => Ok(Self::Null),
            Out | Unseen | Fields(_) if word == "?" => Ok(Self::Slot),
            Out | Unseen | Fields(_) => Err(wrong("`?` or `null`")),
            _ => {
                let (name, offset) = word.split_once('+').unwrap_or((&word, "0"));
                let offset = offset.parse::<u16>().ok();
                let offset = offset.filter(|_| name.starts_with(|c: char| c.is_ascii_alphabetic()));
                Ok(Self::Name(
                    name.into(),
                    offset.ok_or_else(|| wrong("a name"))?.into(),
                ))
            }
        }
    }
}

impl FromStr for Step {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let (asked, answer) = line.split_once("->").unwrap_or((line, ""));
        let (thread, rest) = asked
            .split_once(':')
            .ok_or("expected a step, such as `t0: cuInit 0`")?;
        let number = thread
            .trim()
            .strip_prefix(['t', 'T'])
            .and_then(|n| n.parse().ok());
        let thread = number.filter(|n| *n < THREADS).ok_or_else(|| {
            format!(
                "expected a thread from t0 to t{}, found `{}`",
                THREADS - 1,
                thread.trim()
            )
        })?;
        let mut words = rest.split_whitespace();
        let name = words.next().unwrap_or_default();
        let call = CallSpec::named(name).ok_or_else(|| {
            let hint = suggestion(name, CallSpec::all().map(|call| call.name));
            format!("`{name}` is not a call that programs can make{hint}")
        })?;
        let (given, wanted) = (words.clone().count(), call.written().count());
        if given != wanted {
            return Err(format!(
                "`{}` takes {wanted} arguments, not {given}",
                call.name
            ));
        }
        let arguments = words
            .zip(call.written())
            .map(|(word, param)| Argument::parse(word, param));
        Ok(Self {
            thread,
            call,
            arguments: arguments.collect::<Result<_, _>>()?,
            answer: answer.split_whitespace().collect::<Vec<_>>().join(" "),
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}: {}", self.thread, self.call.name)?;
        for argument in &self.arguments {
            match argument {
                Argument::Null => f.write_str(" null"),
                Argument::Slot => f.write_str(" ?"),
                Argument::Number(number) => write!(f, " {number}"),
                Argument::Text(text) => write!(f, " {}", quoted(text)),
                Argument::Name(name, 0) => write!(f, " {name}"),
                Argument::Name(name, offset) => write!(f, " {name}+{offset}"),
            }?;
        }
        match self.answer.as_str() {
            "" => Ok(()),
            answer => write!(f, " -> {answer}"),
        }
    }
}

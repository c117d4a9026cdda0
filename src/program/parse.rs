//! Reading the `.ctx` format.

use std::str::FromStr;

use super::name::numbered;
use super::{
    Action, Declaration, Exit, Foreign, Gpu, Name, Object, Place, Preemption, Program, Step,
    Target, Thread, VERSION, limits, text,
};

/// What is wrong with a program's text, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {cause}")]
#[non_exhaustive]
pub struct ParseError {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// What is wrong there.
    pub cause: String,
}

pub(super) type Parsed<T> = Result<T, ParseError>;

/// A declaration or a step, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Declaration(usize),
    Step(usize),
}

/// A program with the lines that it came from, so that later checks can point into them.
pub(crate) struct Source<'a> {
    pub(crate) program: Program,
    declarations: Vec<(usize, &'a str)>,
    steps: Vec<(usize, &'a str)>,
}

impl FromStr for Program {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Self> {
        Source::parse(text).map(|source| source.program)
    }
}

impl<'a> Source<'a> {
    pub(crate) fn parse(text: &'a str) -> Parsed<Self> {
        let mut lines = text::lines(text);
        let (number, first) = lines.next().unwrap_or((1, ""));
        Words::new(number, first).header()?;
        let mut source = Self {
            program: Program::default(),
            declarations: Vec::new(),
            steps: Vec::new(),
        };
        for (count, (number, line)) in lines.enumerate() {
            let mut words = Words::new(number, line);
            if count == limits::LINES {
                return Err(words.error(format!("a program has at most {count} lines")));
            }
            source.add(&mut words)?;
            words.finish()?;
        }
        Ok(source)
    }

    fn add(&mut self, words: &mut Words<'a>) -> Parsed<()> {
        let origin = (words.line, words.text);
        if numbered("t", words.peek()).is_some() {
            self.program.steps.push(words.step()?);
            self.steps.push(origin);
        } else if STEPS
            .iter()
            .any(|step| *step != "foreign" && words.is(step))
        {
            return Err(words.error("a step starts with its thread, as in `t0: pop`".into()));
        } else if words.is("subject") && self.program.subject.is_some()
            || words.is("devices") && self.program.devices.is_some()
        {
            return Err(words.error(format!("`{}` is given twice", words.peek())));
        } else if words.take("subject") {
            self.program.subject = Some(words.rest("a subject")?.to_owned());
        } else if words.take("devices") {
            let range = 1..=limits::DEVICES;
            self.program.devices = Some(words.number("a number of devices", range)?);
        } else if DECLARATIONS.iter().any(|word| words.is(word)) {
            self.program.declarations.push(words.declaration()?);
            self.declarations.push(origin);
        } else {
            let known = [DECLARATIONS, &["subject", "devices"]].concat();
            return Err(words.expected("a declaration, or a step such as `t0: pop`", &known));
        }
        Ok(())
    }

    /// An error at `name` on that line, or else at the start of what the line does.
    pub(crate) fn error_at(&self, line: Line, name: Option<Name>, cause: String) -> ParseError {
        let ((number, text), lead) = match line {
            Line::Declaration(index) => (self.declarations[index], 0),
            Line::Step(index) => (self.steps[index], 2),
        };
        let mut words = Words::new(number, text);
        (0..lead).for_each(|_| words.advance());
        let start = words.clone();
        words.advance();
        while !words.peek().is_empty() && !name.is_some_and(|name| words.is(name.as_str())) {
            words.advance();
        }
        if words.peek().is_empty() {
            start
        } else {
            words
        }
        .error(cause)
    }
}

const DECLARATIONS: &[&str] = &["stream", "context", "scope", "foreign"];
const STEPS: &[&str] = &[
    "init", "use", "with", "end", "push", "pop", "make", "drop", "start", "exit", "work", "look",
    "call", "foreign", "npp", "route", "supply", "wait", "plan", "count", "collect",
];

/// A cursor over the words of one line.
#[derive(Clone)]
pub(super) struct Words<'a> {
    line: usize,
    text: &'a str,
    /// What is left, from the start of the next word.
    left: &'a str,
}

impl<'a> Words<'a> {
    fn new(line: usize, text: &'a str) -> Self {
        let left = text.trim_start();
        Self { line, text, left }
    }

    /// The next word, or nothing at the end of the line or at a comment.
    pub(super) fn peek(&self) -> &'a str {
        let ends_word = |c: char| c.is_whitespace() || ":,#".contains(c);
        match self.left.find(ends_word) {
            Some(0) if !self.left.starts_with('#') => &self.left[..1],
            Some(end) => &self.left[..end],
            None => self.left,
        }
    }

    fn advance(&mut self) {
        self.left = self.left[self.peek().len()..].trim_start();
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.peek().eq_ignore_ascii_case(word)
    }

    pub(super) fn take(&mut self, word: &str) -> bool {
        let found = self.is(word);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn error(&self, cause: String) -> ParseError {
        let read = if self.left.is_empty() {
            self.text.trim_end()
        } else {
            &self.text[..self.text.len() - self.left.len()]
        };
        ParseError {
            line: self.line,
            column: read.chars().count() + 1,
            cause,
        }
    }

    fn expected(&self, what: &str, known: &[&str]) -> ParseError {
        let word = self.peek();
        self.error(if word.is_empty() {
            format!("expected {what}, found the end of the line")
        } else {
            let hint = text::suggestion(word, known.iter().copied());
            format!("expected {what}, found {}{hint}", text::quoted(word))
        })
    }

    pub(super) fn one_of<'k>(&mut self, known: &[&'k str]) -> Parsed<&'k str> {
        let found = known.iter().find(|word| self.take(word));
        let what = || format!("`{}`", known.join("` or `"));
        found.copied().ok_or_else(|| self.expected(&what(), known))
    }

    fn rest(&mut self, what: &str) -> Parsed<&'a str> {
        self.take(":");
        if self.left.is_empty() {
            return Err(self.expected(what, &[]));
        }
        Ok(std::mem::take(&mut self.left).trim_end())
    }

    fn finish(&self) -> Parsed<()> {
        match self.peek() {
            "" => Ok(()),
            _ => Err(self.expected("the end of the line", &["priority", "blocking", "by"])),
        }
    }

    pub(super) fn number<T>(&mut self, what: &str, range: std::ops::RangeInclusive<T>) -> Parsed<T>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        // Word processors turn a minus into a dash.
        let number = self.peek().replace(['\u{2212}', '\u{2013}'], "-").parse();
        let number = number.ok().filter(|number| range.contains(number));
        let what = || format!("{what} from {} to {}", range.start(), range.end());
        let number = number.ok_or_else(|| self.expected(&what(), &[]))?;
        self.advance();
        Ok(number)
    }

    fn ordinal(&mut self, prefix: &str, what: &str, limit: u32) -> Parsed<u32> {
        let digits = numbered(prefix, self.peek());
        let digits =
            digits.ok_or_else(|| self.expected(&format!("a {what} such as `{prefix}0`"), &[]))?;
        let last = limit - 1;
        let number = digits.parse().ok().filter(|number| *number < limit);
        let number = number
            .ok_or_else(|| self.error(format!("the last {what} allowed is {prefix}{last}")))?;
        self.advance();
        Ok(number)
    }

    pub(super) fn gpu(&mut self) -> Parsed<Gpu> {
        self.ordinal("gpu", "device", limits::DEVICES).map(Gpu)
    }

    fn thread(&mut self) -> Parsed<Thread> {
        self.ordinal("t", "thread", limits::THREADS).map(Thread)
    }

    pub(super) fn name(&mut self) -> Parsed<Name> {
        if self.at_end() {
            return Err(self.expected("a name", &[]));
        }
        let name = Name::new(self.peek()).map_err(|cause| self.error(cause))?;
        self.advance();
        Ok(name)
    }

    /// Whether the action is over, though more may follow a comma.
    pub(super) fn at_end(&self) -> bool {
        matches!(self.peek(), "" | ",")
    }

    fn header(mut self) -> Parsed<()> {
        if !self.take("ctxcheck") {
            let what = format!("`ctxcheck {VERSION}` as the first line");
            return Err(self.expected(&what, &["ctxcheck"]));
        }
        let at_version = self.clone();
        match self.number("a format version", 1..=u32::MAX)? {
            ..=VERSION => self.finish(),
            newer => Err(at_version.error(text::too_new(newer, VERSION))),
        }
    }

    fn place(&mut self) -> Parsed<Place> {
        match self.one_of(&["on", "in"])? {
            "on" => self.gpu().map(Place::Device),
            _ => self.name().map(Place::Context),
        }
    }

    fn bare_place(&mut self) -> Parsed<Place> {
        match numbered("gpu", self.peek()) {
            Some(_) => self.gpu().map(Place::Device),
            None => self.name().map(Place::Context),
        }
    }

    fn target(&mut self) -> Parsed<Target> {
        if self.take("legacy") {
            return self.place().map(Target::Legacy);
        }
        if self.take("per-thread") {
            return self.place().map(Target::PerThread);
        }
        Ok(match self.bare_place()? {
            Place::Device(gpu) => Target::Device(gpu),
            Place::Context(name) => Target::Named(name),
        })
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let foreign = self.take("foreign");
        let kinds = ["stream", "context", "scope"];
        let kind = self.one_of(&kinds[..if foreign { 2 } else { 3 }])?;
        let name = self.name()?;
        let object = if kind == "context" {
            self.one_of(&["on"])?;
            Object::Context(self.gpu()?)
        } else if kind == "scope" {
            self.one_of(&["for"])?;
            Object::Scope(self.target()?)
        } else {
            let place = self.place()?;
            let mut blocking = self.take("blocking");
            let mut priority = 0;
            if self.take("priority") {
                priority = self.number("a priority", -100..=100)?;
                blocking = blocking || self.take("blocking");
            }
            Object::Stream {
                place,
                priority,
                blocking,
            }
        };
        Ok(Declaration {
            name,
            foreign,
            green: foreign && kind == "context" && self.take("green"),
            object,
        })
    }

    fn step(&mut self) -> Parsed<Step> {
        let thread = self.thread()?;
        self.one_of(&[":"])?;
        let mut step = Step::new(thread, self.action()?);
        if self.is(",") && !step.action.calls_subject() {
            let kind = step.action.kind();
            return Err(self.error(format!(
                "`{kind}` makes no call of the subject's to fail or to stop at"
            )));
        }
        while self.take(",") {
            let start = self.clone();
            let is_repeated = match self.one_of(&["call", "preempted", "capturing"])? {
                "call" => {
                    let call = self.call_number()?;
                    self.one_of(&["fails"])?;
                    step.fault.replace(call).is_some()
                }
                "capturing" => step.capturing.replace(self.name()?).is_some(),
                _ => {
                    let is_after = self.one_of(&["before", "after"])? == "after";
                    self.one_of(&["call"])?;
                    let point = Preemption::new(self.call_number()?, is_after);
                    if step.preemptions.last() >= Some(&point) {
                        return Err(
                            start.error("list preemptions in the order of their calls".into())
                        );
                    }
                    step.preemptions.push(point);
                    false
                }
            };
            if is_repeated {
                return Err(start.error(format!("`{}` is given twice", start.peek())));
            }
        }
        Ok(step)
    }

    fn call_number(&mut self) -> Parsed<u32> {
        self.number("a call's number", 1..=1_000_000)
    }

    fn action(&mut self) -> Parsed<Action> {
        let verb = self.one_of(STEPS);
        Ok(match verb.map_err(|_| self.expected("a step", STEPS))? {
            "init" => Action::Init(self.gpu()?),
            "use" => Action::Use(self.target()?),
            "with" => Action::With(self.target()?),
            "end" if self.take("by") => match self.one_of(&["error", "panic"])? {
                "error" => Action::End(Exit::Error),
                _ => Action::End(Exit::Panic),
            },
            "end" => Action::End(Exit::Normal),
            "push" => Action::Push(self.target()?),
            "pop" => Action::Pop,
            "make" => Action::Make(self.declaration()?),
            "drop" => Action::Drop(self.name()?),
            "start" => Action::Start(self.thread()?),
            "exit" => Action::Exit,
            "work" => Action::Work(self.take("on").then(|| self.name()).transpose()?),
            "look" => Action::Look,
            "count" => {
                self.take("devices");
                Action::Count
            }
            "collect" => Action::Collect(self.thread()?),
            "call" => self.call()?,
            verb @ ("npp" | "route" | "supply" | "wait" | "plan") => {
                Action::Routing(self.routing(verb)?)
            }
            _ => Action::Foreign(
                match self.one_of(&["set", "push", "pop", "release", "visible"])? {
                    "set" => Foreign::Set(self.bare_place()?),
                    "push" => Foreign::Push(self.bare_place()?),
                    "pop" => Foreign::Pop,
                    "visible" => {
                        let count = self.number("a number of devices", 1..=limits::DEVICES)?;
                        let _ = self.take("devices") || self.take("device");
                        Foreign::Visible(count)
                    }
                    _ => Foreign::Release(self.gpu()?),
                },
            ),
        })
    }

    fn call(&mut self) -> Parsed<Action> {
        let operation = self.name()?;
        let mut arguments = Vec::new();
        while !self.at_end() && !self.is("as") {
            arguments.push(self.name()?);
        }
        let result = self.take("as").then(|| self.name()).transpose()?;
        Ok(Action::Call {
            operation,
            arguments,
            result,
        })
    }
}

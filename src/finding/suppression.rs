//! Suppression files, which silence other people's code and findings that are known.
//!
//! ```text
//! ctxcheck suppressions 1
//! leak  library=libtorch*
//! race  test=test_overlap  call=cuMemcpy*
//! ```

use std::str::FromStr;

use driver_mock::abi::{SYMBOLS, Symbol};

use super::evidence::without_parameters;
use super::{Finding, Kind};
use crate::program::{ParseError, text};

const VERSION: u32 = 1;

/// The rules of one suppression file. `docs/settings.md` gives the format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppressions {
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    line: usize,
    /// None for any kind.
    kind: Option<Kind>,
    /// All must hold. The patterns are in lower case.
    conditions: Vec<(Field, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Subject,
    Operation,
    Call,
    Function,
    Library,
    Test,
}

const FIELDS: [(&str, Field); 6] = [
    ("subject", Field::Subject),
    ("operation", Field::Operation),
    ("call", Field::Call),
    ("function", Field::Function),
    ("library", Field::Library),
    ("test", Field::Test),
];

impl Suppressions {
    /// The line of the first rule that covers a finding about `subject`.
    pub fn line_covering(&self, finding: &Finding, subject: &str) -> Option<usize> {
        let covers = |rule: &&Rule| {
            let holds = |(field, pattern): &(Field, String)| {
                field
                    .values(finding, subject)
                    .into_iter()
                    .any(|value| names(pattern, value))
            };
            rule.kind
                .is_none_or(|kind| [finding.kind, finding.kind.general()].contains(&kind))
                && rule.conditions.iter().all(holds)
        };
        self.rules.iter().find(covers).map(|rule| rule.line)
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.rules.iter().filter_map(|rule| rule.kind)
    }

    /// Each rule's line, and why it can never match, if that can be told.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, Option<String>)> {
        let calls = |rule: &Rule| {
            let mut calls = rule
                .conditions
                .iter()
                .filter(|(field, _)| *field == Field::Call);
            calls.find_map(|(_, pattern)| no_such_call(pattern))
        };
        self.rules.iter().map(move |rule| (rule.line, calls(rule)))
    }
}

/// Operators and operations count as calls too, so only a name like CUDA's can be told to be wrong.
fn no_such_call(pattern: &str) -> Option<String> {
    let calls = || SYMBOLS.iter().map(Symbol::call);
    let is_wrong = pattern.starts_with("cu") && !calls().any(|call| names(pattern, call));
    let lowered: Vec<_> = calls()
        .filter(|_| is_wrong)
        .map(str::to_lowercase)
        .collect();
    let hint = text::suggestion(pattern, lowered.iter().map(String::as_str));
    is_wrong.then(|| format!("no call is named {}{hint}", text::quoted(pattern)))
}

/// Findings name a call as source code does, but people copy its symbol from a backtrace.
fn call_of_symbol(pattern: &str) -> Option<String> {
    let symbol = SYMBOLS
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(pattern));
    symbol.map(|it| it.call().to_lowercase())
}

impl Field {
    fn values<'a>(self, finding: &'a Finding, subject: &'a str) -> Vec<&'a str> {
        let frames = finding.sites.iter().flat_map(|site| &site.stack);
        let accesses = finding.race.iter().flat_map(|race| &race.accesses);
        let values: Vec<&String> = match self {
            Self::Subject => return vec![subject],
            Self::Operation => finding.operation.iter().collect(),
            Self::Call => finding
                .sites
                .iter()
                .map(|site| &site.call)
                .chain(&finding.operation)
                .collect(),
            Self::Function => frames
                .flat_map(|frame| &frame.function)
                .chain(accesses.flat_map(|access| &access.kernel))
                .collect(),
            Self::Library => frames
                .flat_map(|frame| frame.library.as_ref().or(frame.file.as_ref()))
                .collect(),
            Self::Test => finding.tests.iter().collect(),
        };
        values.into_iter().map(String::as_str).collect()
    }
}

/// A pattern may leave out a name's folders and modules, and a function's or a test's parameters.
fn names(pattern: &str, value: &str) -> bool {
    let value = value.to_lowercase();
    let bare = without_parameters(&value)
        .split('[')
        .next()
        .unwrap_or_default();
    [value.as_str(), bare].into_iter().any(|value| {
        let tails = value
            .match_indices(['/', ':'])
            .map(|(at, _)| &value[at + 1..]);
        tails.chain([value]).any(|tail| fits(pattern, tail))
    })
}

/// Only `*` is special, as brackets and question marks occur in the names of tests.
fn fits(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (rest, last) = (
        text.strip_prefix(pieces.next().unwrap_or_default()),
        pieces.next_back(),
    );
    let rest =
        rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)));
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

impl FromStr for Suppressions {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut rules = Vec::new();
        for (line, text) in text::lines(text) {
            let mut cursor = Cursor {
                line,
                text,
                rest: text,
            };
            if cursor.clone().word().eq_ignore_ascii_case("ctxcheck") {
                cursor.header()?;
            } else {
                rules.push(cursor.rule()?);
            }
        }
        Ok(Self { rules })
    }
}

#[derive(Clone)]
struct Cursor<'a> {
    line: usize,
    text: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    fn error(&self, cause: String) -> ParseError {
        let before = &self.text[..self.text.len() - self.rest.trim_start().len()];
        ParseError {
            line: self.line,
            column: before.chars().count() + 1,
            cause,
        }
    }

    fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let taken;
        (taken, self.rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        taken
    }

    fn word(&mut self) -> &'a str {
        self.until(|c| c.is_whitespace() || "=,;".contains(c))
    }

    /// People put commas between the parts of a rule.
    fn skip_separators(&mut self) {
        self.rest = self
            .rest
            .trim_start_matches(|c: char| c.is_whitespace() || ",;".contains(c));
    }

    /// A comma stays in the pattern, as in a test's parameters, unless it ends the condition.
    fn unquoted_pattern(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let word = &rest[..rest.find(char::is_whitespace).unwrap_or(rest.len())];
        let ends_condition = |&at: &usize| {
            let next = word[at + 1..].split('=').next().unwrap_or_default();
            let is_field = word[at..].contains('=')
                && FIELDS.iter().any(|(it, _)| it.eq_ignore_ascii_case(next));
            at + 1 == word.len() || is_field
        };
        let end = word
            .match_indices([',', ';'])
            .map(|(at, _)| at)
            .find(ends_condition);
        let pattern;
        (pattern, self.rest) = rest.split_at(end.unwrap_or(word.len()));
        pattern
    }

    fn header(&mut self) -> Result<(), ParseError> {
        let start = self.clone();
        let words = [(); 4].map(|()| self.word().to_lowercase());
        match (
            words[1].as_str(),
            words[2].parse::<u32>(),
            words[3].as_str(),
        ) {
            ("suppressions", Ok(VERSION), "") => Ok(()),
            ("suppressions", Ok(newer), _) if newer > VERSION => {
                Err(start.error(text::too_new(newer, VERSION)))
            }
            _ => Err(start.error(format!("expected `ctxcheck suppressions {VERSION}`"))),
        }
    }

    fn rule(&mut self) -> Result<Rule, ParseError> {
        let start = self.clone();
        let kind = match self.word() {
            _ if self.rest.trim_start().starts_with('=') => {
                return Err(
                    start.error("a rule starts with a kind of finding, or `*` for any".into())
                );
            }
            "*" => None,
            name => Some(Kind::from_str(name).map_err(|cause| start.error(cause.to_string()))?),
        };
        let mut conditions = Vec::new();
        self.skip_separators();
        while !self.rest.is_empty() {
            conditions.push(self.condition()?);
            self.skip_separators();
        }
        if kind.is_none() && conditions.is_empty() {
            return Err(start.error(
                "`*` alone would hide every finding; add a condition such as `library=NAME`".into(),
            ));
        }
        Ok(Rule {
            line: self.line,
            kind,
            conditions,
        })
    }

    fn condition(&mut self) -> Result<(Field, String), ParseError> {
        let start = self.clone();
        let name = self.word();
        let Some(&(_, field)) = FIELDS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let known = FIELDS.map(|(known, _)| known);
            let hint = text::suggestion(name, known);
            let (name, known) = (text::quoted(name), known.join(", "));
            return Err(start.error(format!("{name} is none of {known}{hint}")));
        };
        let after = self.rest.trim_start().strip_prefix('=');
        self.rest = after.ok_or_else(|| self.error(format!("expected `=` after `{name}`")))?;
        let start = self.clone();
        let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
        let quoted = quotes.into_iter().find_map(|(open, close)| {
            Some(self.rest.trim_start().strip_prefix(open)?.split_once(close))
        });
        let pattern = match quoted {
            None => self.unquoted_pattern(),
            Some(None) => return Err(start.error("this quote is never closed".into())),
            Some(Some((pattern, rest))) => {
                self.rest = rest;
                pattern
            }
        };
        if pattern.is_empty() {
            return Err(start.error(format!("expected a name after `{name}=`")));
        }
        let call =
            call_of_symbol(pattern).filter(|_| matches!(field, Field::Call | Field::Operation));
        Ok((field, call.unwrap_or_else(|| pattern.to_lowercase())))
    }
}

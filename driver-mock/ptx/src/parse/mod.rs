//! The parser. A statement that it cannot read spoils only the code that reaches it.

mod declaration;
mod expression;
mod initializer;
mod lexer;
mod statement;

use std::collections::HashMap;

pub(crate) use initializer::{Value, initializer};
pub(crate) use lexer::words;
use lexer::{Lexer, Token};
pub(crate) use statement::body;

use crate::syntax::{Declaration, Function};

/// Brackets and blocks nest no deeper than this.
pub(crate) const MAX_DEPTH: usize = 64;

/// What was compiled together: the text from one `.version` to the next.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    /// 90 for `sm_90a`.
    pub target: u32,
    pub files: HashMap<u32, String>,
    pub functions: Vec<(Linkage, Function)>,
    pub variables: Vec<(Linkage, Declaration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linkage {
    Internal,
    Extern,
    Weak,
    Visible,
}

pub(crate) fn units(text: &str) -> Vec<Unit> {
    let (mut lexer, mut units, mut unit) = (Lexer::new(text), Vec::new(), Unit::default());
    let mut linkage = Linkage::Internal;
    loop {
        let token = lexer.peek();
        if declaration::starts(token) {
            let declared = declaration::statement(&mut lexer).unwrap_or_default();
            lexer.skip_statement();
            (unit.variables).extend(declared.into_iter().map(|it| (linkage, it)));
            continue;
        }
        if token == Token::Word(".file") {
            let mut line = lexer.line();
            line.take();
            if let (Some(number), Token::String(name)) = (small(&mut line), line.take()) {
                unit.files.insert(number, name.to_owned());
            }
            continue;
        }
        match lexer.take() {
            Token::End => break,
            Token::Word(".version") => units.push(std::mem::take(&mut unit)),
            Token::Word(".target") => {
                let digits = lexer.word().unwrap_or_default();
                let digits = digits.trim_matches(|it: char| !it.is_ascii_digit());
                unit.target = digits.parse().unwrap_or_default();
            }
            Token::Word(kind @ (".entry" | ".func")) => {
                let function = function(&mut lexer, kind == ".entry");
                unit.functions.extend(function.map(|it| (linkage, it)));
            }
            Token::Symbol(b'{') => _ = lexer.block(),
            _ => {}
        }
        linkage = match token {
            Token::Word(".extern") => Linkage::Extern,
            Token::Word(".weak" | ".common") => Linkage::Weak,
            Token::Word(".visible") => Linkage::Visible,
            _ => Linkage::Internal,
        };
    }
    units.push(unit);
    units
}

/// Gives nothing for a function that is only declared.
fn function(lexer: &mut Lexer<'_>, is_kernel: bool) -> Option<Function> {
    if lexer.peek() == Token::Word(".attribute") {
        lexer.take();
        declaration::attributes(lexer)?;
    }
    let results = declaration::parameters(lexer);
    let name = lexer.word()?.to_owned();
    let parameters = declaration::parameters(lexer);
    let mut function = Function {
        name,
        is_kernel,
        is_readable: results.is_some() && parameters.is_some(),
        results: results.unwrap_or_default(),
        parameters: parameters.unwrap_or_default(),
        ..Function::default()
    };
    loop {
        match lexer.take() {
            Token::Word(".maxntid") => function.max_threads = dimensions(lexer),
            Token::Word(".reqntid") => function.required_threads = dimensions(lexer),
            Token::Word(".reqnctapercluster") => function.cluster = dimensions(lexer),
            Token::Word(".pragma") => {
                lexer.skip_statement();
                lexer.take();
            }
            Token::Symbol(b';') | Token::End => return None,
            Token::Symbol(b'{') => break,
            _ => {}
        }
    }
    let start = lexer.position();
    function.body = start..start + lexer.block().len();
    Some(function)
}

fn dimensions(lexer: &mut Lexer<'_>) -> Option<[u32; 3]> {
    let mut dimensions = [1; 3];
    for dimension in &mut dimensions {
        *dimension = small(lexer)?;
        if !lexer.eat(b',') {
            break;
        }
    }
    Some(dimensions)
}

fn small(lexer: &mut Lexer<'_>) -> Option<u32> {
    expression::number(lexer)?.try_into().ok()
}

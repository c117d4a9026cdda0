//! Groups tokens into variables, functions and instructions. Whatever it does not understand it skips.

use super::lexer::{Token, number, width};

/// The driver takes no more parameter bytes than this.
const MAX_PARAMETER_BYTES: usize = 32_764;

#[derive(Default)]
pub(super) struct Items<'a> {
    pub functions: Vec<Function<'a>>,
    /// The name of every `.entry`, even one that could not be read.
    pub entries: Vec<&'a str>,
    /// The `.global` and `.const` variables, and whether each has an initializer.
    pub variables: Vec<(Variable<'a>, bool)>,
}

pub(super) struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// `None` for a function that is only declared.
    pub body: Option<Vec<Instruction<'a>>>,
}

pub(super) struct Variable<'a> {
    pub name: &'a str,
    /// 0 for an array whose length is left out.
    pub size: usize,
    pub align: usize,
}

pub(super) struct Instruction<'a> {
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub(super) struct Operand<'a>(&'a [Token<'a>]);

impl<'a> Operand<'a> {
    pub fn is_address(&self) -> bool {
        self.0.contains(&Token::Symbol(b'['))
    }

    pub fn is_list(&self) -> bool {
        self.0.first() == Some(&Token::Symbol(b'('))
    }

    /// The operands inside a list.
    pub fn items(&self) -> impl Iterator<Item = Operand<'a>> + use<'a> {
        let inside = group(&mut { self.0 }, b'(', b')');
        commas(inside.unwrap_or_default()).map(Operand)
    }

    /// The registers and variables that it mentions, without a vector's `.x`.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        words(self.0)
            .filter(|word| !word.starts_with(|first: char| first.is_ascii_digit()))
            .filter_map(|word| word.split('.').next())
    }

    /// The constant of `[name+8]`, or `None` if the address is anything more involved.
    pub fn offset(&self) -> Option<usize> {
        match self.0 {
            [_, Token::Word(_), _] => Some(0),
            [
                _,
                Token::Word(_),
                Token::Symbol(b'+'),
                Token::Word(offset),
                _,
            ] => number(offset),
            _ => None,
        }
    }
}

pub(super) fn items<'a>(mut tokens: &'a [Token<'a>]) -> Items<'a> {
    let mut items = Items::default();
    while let [first, rest @ ..] = tokens {
        tokens = rest;
        match *first {
            Token::Word(".entry") => {
                items.entries.extend(words(&rest[..rest.len().min(1)]));
                items.functions.extend(function(&mut tokens, true));
            }
            Token::Word(".func") => items.functions.extend(function(&mut tokens, false)),
            Token::Word(".global" | ".const") => {
                let end = rest.iter().position(|it| *it == Token::Symbol(b';'));
                let statement;
                (statement, tokens) = rest.split_at(end.unwrap_or(rest.len()));
                let mut element = None;
                for declarator in commas(statement) {
                    let mut sides = declarator.split(|it| *it == Token::Symbol(b'='));
                    let declared = sides.next().and_then(|it| variable(it, &mut element));
                    items
                        .variables
                        .extend(declared.map(|it| (it, sides.next().is_some())));
                }
            }
            _ => {}
        }
    }
    items
}

fn function<'a>(tokens: &mut &'a [Token<'a>], is_kernel: bool) -> Option<Function<'a>> {
    if let [Token::Word(".attribute"), rest @ ..] = *tokens {
        *tokens = rest;
        group(tokens, b'(', b')');
    }
    let results = parameters(group(tokens, b'(', b')'))?;
    let [Token::Word(name), rest @ ..] = *tokens else {
        return None;
    };
    *tokens = rest;
    let parameters = parameters(group(tokens, b'(', b')'))?;
    // Tuning directives stand between the parameters and the body; `.pragma` has its own semicolon.
    loop {
        match *tokens {
            [Token::Word(".pragma"), Token::Symbol(b';'), rest @ ..] => *tokens = rest,
            [] | [Token::Symbol(b';' | b'{'), ..] => break,
            [_, rest @ ..] => *tokens = rest,
        }
    }
    let body = group(tokens, b'{', b'}').map(instructions);
    Some(Function {
        name,
        is_kernel,
        results,
        parameters,
        body,
    })
}

/// Takes a bracketed group off the front, if there is one, and gives its inside.
fn group<'a>(tokens: &mut &'a [Token<'a>], open: u8, close: u8) -> Option<&'a [Token<'a>]> {
    let rest = tokens.strip_prefix(&[Token::Symbol(open)])?;
    let mut depth = 1;
    let end = rest.iter().position(|token| {
        depth += i64::from(*token == Token::Symbol(open));
        depth -= i64::from(*token == Token::Symbol(close));
        depth == 0
    });
    let (inside, rest) = rest.split_at(end.unwrap_or(rest.len()));
    *tokens = rest.get(1..).unwrap_or_default();
    Some(inside)
}

fn parameters<'a>(list: Option<&'a [Token<'a>]>) -> Option<Vec<Variable<'a>>> {
    let fits = |it: &Variable<'_>| it.size.max(it.align) <= MAX_PARAMETER_BYTES;
    let parameters: Vec<_> = commas(list.unwrap_or_default())
        .map(|tokens| variable(tokens, &mut None).filter(fits))
        .collect::<Option<_>>()?;
    let bytes: usize = parameters.iter().map(|parameter| parameter.size).sum();
    (bytes <= MAX_PARAMETER_BYTES).then_some(parameters)
}

/// `element` is the size of its type, which the later variables of one statement share.
fn variable<'a>(tokens: &'a [Token<'a>], element: &mut Option<usize>) -> Option<Variable<'a>> {
    let no_length = [Token::Symbol(b'['), Token::Symbol(b']')];
    let mut count = usize::from(!tokens.windows(2).any(|pair| pair == no_length));
    let (mut name, mut align, mut components) = (None, None, 1);
    for word in words(tokens) {
        if word.starts_with('.') {
            for part in word.split('.') {
                match part {
                    "v2" => components = 2,
                    "v4" => components = 4,
                    _ => *element = element.or(width(part).map(|width| width * components)),
                }
            }
        } else if let Some(value) = number(word) {
            match (name, *element) {
                (Some(_), _) => count = count.checked_mul(value)?,
                (None, None) => align = Some(value),
                // After the type, `.align` is about what the parameter points to.
                (None, Some(_)) => {}
            }
        } else {
            name = Some(word);
        }
    }
    let element = element.unwrap_or(1);
    Some(Variable {
        name: name?,
        size: count.checked_mul(element)?,
        align: align.unwrap_or(element).max(1),
    })
}

fn instructions<'a>(body: &'a [Token<'a>]) -> Vec<Instruction<'a>> {
    body.split(|token| *token == Token::Symbol(b';'))
        .filter_map(instruction)
        .collect()
}

fn instruction<'a>(mut tokens: &'a [Token<'a>]) -> Option<Instruction<'a>> {
    loop {
        tokens = match tokens {
            // Blocks, labels and guards make no difference to where a value can go.
            [Token::Symbol(b'{' | b'}'), rest @ ..]
            | [Token::Word(_), Token::Symbol(b':'), rest @ ..]
            | [Token::Symbol(b'@'), Token::Symbol(b'!'), _, rest @ ..]
            | [Token::Symbol(b'@'), _, rest @ ..] => rest,
            [Token::Word(opcode), rest @ ..] if !opcode.starts_with('.') => {
                let operands = commas(rest).map(Operand).collect();
                return Some(Instruction { opcode, operands });
            }
            _ => return None,
        }
    }
}

/// Splits at the commas that are outside all brackets.
fn commas<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = &'a [Token<'a>]> {
    let mut depth = 0_i64;
    let parts = tokens.split(move |token| {
        match token {
            Token::Symbol(b'(' | b'[' | b'{') => depth += 1,
            Token::Symbol(b')' | b']' | b'}') => depth -= 1,
            _ => {}
        }
        depth == 0 && *token == Token::Symbol(b',')
    });
    parts.filter(|part| !part.is_empty())
}

fn words<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(*word),
        Token::Symbol(_) => None,
    })
}

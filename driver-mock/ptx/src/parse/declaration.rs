//! Variables, registers and parameters.

use super::MAX_DEPTH;
use super::expression::{integer, number};
use super::lexer::{Lexer, Token};
use crate::syntax::{Declaration, Space, Type};

/// The driver takes no more parameter bytes than this.
pub(crate) const MAX_PARAMETER_BYTES: u64 = 32_764;
/// No variable is larger, or more aligned, so that sums of them cannot overflow.
const MAX_SIZE: u64 = 1 << 40;

pub(super) fn starts(token: Token<'_>) -> bool {
    let Token::Word(word) = token else {
        return false;
    };
    let first = word.strip_prefix('.').and_then(|it| it.split('.').next());
    first.and_then(Space::named).is_some()
}

/// `.global .u32 a = 1, b[2]`, up to its semicolon.
pub(super) fn statement(lexer: &mut Lexer<'_>) -> Option<Vec<Declaration>> {
    let (shared, mut declared) = (qualifiers(lexer)?, Vec::new());
    loop {
        let mut declaration = declarator(lexer, shared.clone())?;
        if lexer.eat(b'=') {
            let (start, mut depth, mut items) = (lexer.position(), 0_i64, 1_u64);
            loop {
                match lexer.peek() {
                    Token::Symbol(b'{' | b'(') => depth += 1,
                    Token::Symbol(b'}' | b')') => depth -= 1,
                    Token::Symbol(b',') if depth > 0 => items += u64::from(depth == 1),
                    Token::Symbol(b',' | b';') | Token::End => break,
                    _ => {}
                }
                lexer.take();
            }
            declaration.initializer = Some(start..lexer.position());
            if let Some(length @ 0) = declaration.dimensions.first_mut() {
                *length = items;
                declaration.size = size(&declaration)?;
            }
        }
        declared.push(declaration);
        if !lexer.eat(b',') {
            return Some(declared);
        }
    }
}

/// A list in parentheses, which may be absent.
pub(super) fn parameters(lexer: &mut Lexer<'_>) -> Option<Vec<Declaration>> {
    let (mut parameters, mut bytes) = (Vec::new(), 0_u64);
    if !lexer.eat(b'(') {
        return Some(parameters);
    }
    while !lexer.eat(b')') {
        let qualifiers = qualifiers(lexer)?;
        let parameter = declarator(lexer, qualifiers)?;
        bytes = bytes.next_multiple_of(parameter.align) + parameter.size;
        if bytes.max(parameter.align) > MAX_PARAMETER_BYTES {
            return None;
        }
        parameters.push(parameter);
        lexer.eat(b',');
    }
    Some(parameters)
}

/// Takes the list of an `.attribute`, and says whether `.managed` is in it.
pub(super) fn attributes(lexer: &mut Lexer<'_>) -> Option<bool> {
    lexer.expect(b'(')?;
    let (mut depth, mut is_managed) = (1_usize, false);
    while depth > 0 {
        match lexer.take() {
            Token::Symbol(b'(') => depth += 1,
            Token::Symbol(b')') => depth -= 1,
            Token::Word(".managed") => is_managed = true,
            Token::End => return None,
            _ => {}
        }
    }
    Some(is_managed)
}

/// A declaration with no name yet.
fn qualifiers(lexer: &mut Lexer<'_>) -> Option<Declaration> {
    let (mut space, mut ty, mut align) = (None, None, None);
    let (mut components, mut is_managed, mut is_pointee) = (1, false, false);
    while let Token::Word(word) = lexer.peek()
        && let Some(parts) = word.strip_prefix('.')
    {
        lexer.take();
        for part in parts.split('.') {
            match part {
                // What follows is about the memory that the parameter points to.
                "ptr" => is_pointee = true,
                "align" if is_pointee => _ = number(lexer)?,
                _ if is_pointee => {}
                "align" => align = Some(number(lexer)?),
                "attribute" => is_managed = attributes(lexer)?,
                "v2" => components = 2,
                "v4" => components = 4,
                "v8" => components = 8,
                _ => match Space::named(part) {
                    Some(named) => space = Some(named),
                    None => ty = Some(Type::named(part)?),
                },
            }
        }
    }
    let ty = ty?;
    let align = align.unwrap_or((ty.bytes() * components).into());
    Some(Declaration {
        name: String::new(),
        space: space?,
        ty,
        components,
        align: Some(align).filter(|it| it.is_power_of_two() && *it <= MAX_SIZE)?,
        dimensions: Vec::new(),
        size: 0,
        count: None,
        is_managed,
        initializer: None,
    })
}

fn declarator(lexer: &mut Lexer<'_>, mut declaration: Declaration) -> Option<Declaration> {
    declaration.name = lexer.word()?.to_owned();
    if lexer.eat(b'<') {
        declaration.count = Some(number(lexer)?);
        lexer.expect(b'>')?;
    }
    while declaration.dimensions.len() < MAX_DEPTH && lexer.eat(b'[') {
        let length = match lexer.peek() {
            Token::Symbol(b']') => 0,
            _ => integer(lexer)? as u64,
        };
        declaration.dimensions.push(length);
        lexer.expect(b']')?;
    }
    declaration.size = size(&declaration)?;
    Some(declaration)
}

fn size(declaration: &Declaration) -> Option<u64> {
    let element = u64::from(declaration.ty.bytes() * declaration.components);
    let mut lengths = declaration.dimensions.iter();
    let size = lengths.try_fold(element, |size, length| size.checked_mul(*length));
    size.filter(|it| *it <= MAX_SIZE)
}

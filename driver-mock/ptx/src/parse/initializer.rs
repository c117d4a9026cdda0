//! The initial values of variables.

use super::expression::{expression, integer, literal};
use super::lexer::{Lexer, Token};
use crate::syntax::{Declaration, Literal};

/// One element.
pub(crate) enum Value<'a> {
    Literal(Literal),
    /// The address of a variable or a function, plus an offset, shifted right by some bits.
    Address(&'a str, i64, u32),
}

/// Calls `visit` with the byte offset and the value of each element that `text` gives.
pub(crate) fn initializer<'a>(
    text: &'a str,
    variable: &Declaration,
    visit: &mut dyn FnMut(u64, Value<'a>) -> Option<()>,
) -> Option<()> {
    let mut lengths = variable.dimensions.clone();
    lengths.extend(Some(u64::from(variable.components)).filter(|it| *it > 1));
    let mut lexer = Lexer::new(text);
    elements(&mut lexer, &lengths, 0, variable.size, visit)?;
    (lexer.peek() == Token::End).then_some(())
}

fn elements<'a>(
    lexer: &mut Lexer<'a>,
    lengths: &[u64],
    offset: u64,
    size: u64,
    visit: &mut dyn FnMut(u64, Value<'a>) -> Option<()>,
) -> Option<()> {
    let Some((&length, inner)) = lengths.split_first() else {
        return visit(offset, value(lexer)?);
    };
    lexer.expect(b'{')?;
    for index in 0..length {
        if lexer.peek() == Token::Symbol(b'}') {
            break;
        }
        let stride = size / length;
        elements(lexer, inner, offset + index * stride, stride, visit)?;
        lexer.eat(b',');
    }
    lexer.expect(b'}')
}

fn value<'a>(lexer: &mut Lexer<'a>) -> Option<Value<'a>> {
    let mut ahead = lexer.clone();
    let first = ahead.word().map(literal);
    match first {
        Some(None) => address(lexer, 0),
        // `0xFF00(name)` is one byte of an address.
        Some(Some(Literal::Integer(mask))) if ahead.eat(b'(') => {
            *lexer = ahead;
            let shift = Some(mask.trailing_zeros()).filter(|it| *it < 64)?;
            address(lexer, shift).filter(|_| lexer.eat(b')'))
        }
        _ => expression(lexer).map(Value::Literal),
    }
}

fn address<'a>(lexer: &mut Lexer<'a>, shift: u32) -> Option<Value<'a>> {
    let mut name = lexer.word()?;
    if name == "generic" && lexer.eat(b'(') {
        name = lexer.word()?;
        lexer.expect(b')')?;
    }
    let offset = match lexer.peek() {
        Token::Symbol(b'+' | b'-') => integer(lexer)?,
        _ => 0,
    };
    Some(Value::Address(name, offset, shift))
}

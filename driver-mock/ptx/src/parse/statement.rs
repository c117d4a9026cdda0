//! The statements of a function's body.

use super::expression::{expression, integer, literal};
use super::lexer::{Lexer, Token};
use super::{declaration, small};
use crate::syntax::{Instruction, Operand, Position, Statement};

pub(crate) fn body(text: &str) -> Vec<Statement<'_>> {
    let (mut lexer, mut statements) = (Lexer::new(text), Vec::new());
    while lexer.peek() != Token::End {
        let (start, before) = (lexer.position(), lexer.clone());
        if statement(&mut lexer, &mut statements).is_none() {
            lexer = before;
            lexer.skip_statement();
            statements.push(Statement::Instruction(Instruction {
                text: lexer.since(start),
                guard: None,
                opcode: "",
                operands: Vec::new(),
            }));
        }
    }
    statements
}

fn statement<'a>(lexer: &mut Lexer<'a>, into: &mut Vec<Statement<'a>>) -> Option<()> {
    let start = lexer.position();
    match lexer.peek() {
        Token::Word(".loc") => into.extend(location(lexer.line())),
        Token::Word(".file") => _ = lexer.line(),
        Token::Word(".pragma") => lexer.skip_statement(),
        token if declaration::starts(token) => {
            let declared = declaration::statement(lexer)?;
            lexer.expect(b';')?;
            into.extend(declared.into_iter().map(Statement::Declare));
        }
        _ => match lexer.take() {
            Token::Symbol(b';') => {}
            Token::Symbol(b'{') => into.push(Statement::Open),
            Token::Symbol(b'}') => into.push(Statement::Close),
            Token::Symbol(b'@') => {
                let guard = match lexer.eat(b'!') {
                    true => Operand::Not(lexer.word()?),
                    false => Operand::Name(lexer.word()?),
                };
                let opcode = lexer.word()?;
                into.push(instruction(lexer, start, Some(guard), opcode)?);
            }
            Token::Word(name) if lexer.eat(b':') => match lexer.peek() {
                Token::Word(".callprototype" | ".calltargets") => lexer.skip_statement(),
                Token::Word(".branchtargets") => {
                    lexer.take();
                    let targets =
                        std::iter::from_fn(|| lexer.word().inspect(|_| _ = lexer.eat(b',')));
                    into.push(Statement::BranchTargets(name, targets.collect()));
                }
                _ => into.push(Statement::Label(name)),
            },
            Token::Word(opcode) => into.push(instruction(lexer, start, None, opcode)?),
            _ => return None,
        },
    }
    Some(())
}

fn location<'a>(mut line: Lexer<'_>) -> Option<Statement<'a>> {
    fn position(line: &mut Lexer<'_>) -> Option<Position> {
        line.take();
        Some([small(line)?, small(line)?, small(line)?])
    }
    let own = position(&mut line)?;
    while !matches!(line.peek(), Token::Word("inlined_at") | Token::End) {
        line.take();
    }
    Some(Statement::Location(own, position(&mut line)))
}

fn instruction<'a>(
    lexer: &mut Lexer<'a>,
    start: usize,
    guard: Option<Operand<'a>>,
    opcode: &'a str,
) -> Option<Statement<'a>> {
    let is_call = opcode.split('.').next() == Some("call");
    let mut operands = Vec::new();
    while lexer.peek() != Token::Symbol(b';') {
        if !operands.is_empty() {
            lexer.expect(b',')?;
        }
        operands.push(match lexer.peek() {
            Token::Symbol(b'(') if is_call => Operand::List(list(lexer, b')')?),
            Token::Symbol(b'[') => address(lexer)?,
            _ => {
                let first = value(lexer)?;
                match lexer.eat(b'|') {
                    true => Operand::Pair(Box::new([first, scalar(lexer)?])),
                    false => first,
                }
            }
        });
    }
    Some(Statement::Instruction(Instruction {
        text: lexer.since(start),
        guard,
        opcode,
        operands,
    }))
}

fn value<'a>(lexer: &mut Lexer<'a>) -> Option<Operand<'a>> {
    match lexer.peek() {
        Token::Symbol(b'{') => list(lexer, b'}').map(Operand::Vector),
        _ => scalar(lexer),
    }
}

fn list<'a>(lexer: &mut Lexer<'a>, close: u8) -> Option<Vec<Operand<'a>>> {
    lexer.take();
    let mut items = Vec::new();
    while !lexer.eat(close) {
        if !items.is_empty() {
            lexer.expect(b',')?;
        }
        items.push(scalar(lexer)?);
    }
    Some(items)
}

fn address<'a>(lexer: &mut Lexer<'a>) -> Option<Operand<'a>> {
    lexer.take();
    let mut items = vec![scalar(lexer)?];
    while lexer.eat(b',') {
        items.push(value(lexer)?);
    }
    lexer.expect(b']')?;
    Some(match items[..] {
        [Operand::Name(base)] => Operand::Address(Some(base), 0),
        [Operand::Offset(base, offset)] => Operand::Address(Some(base), offset),
        [Operand::Literal(crate::syntax::Literal::Integer(at))] => Operand::Address(None, at),
        _ => Operand::Coordinates(items),
    })
}

fn scalar<'a>(lexer: &mut Lexer<'a>) -> Option<Operand<'a>> {
    let mut ahead = lexer.clone();
    let (is_not, is_negative) = (ahead.eat(b'!'), ahead.eat(b'-'));
    let Some(name) = ahead.word().filter(|it| literal(it).is_none()) else {
        return expression(lexer).map(Operand::Literal);
    };
    *lexer = ahead;
    Some(match (is_not, is_negative, lexer.peek()) {
        (true, true, _) => return None,
        (true, ..) => Operand::Not(name),
        (_, true, _) => Operand::Negative(name),
        (.., Token::Symbol(b'+' | b'-')) => Operand::Offset(name, integer(lexer)?),
        _ if name == "_" => Operand::Sink,
        _ => Operand::Name(name),
    })
}

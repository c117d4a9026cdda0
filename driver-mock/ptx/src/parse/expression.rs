//! Literals, and constant expressions.

use super::MAX_DEPTH;
use super::lexer::{Lexer, Token};
use crate::syntax::Literal::{self, Double, Integer, Single};

pub(super) fn literal(word: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| {
        let value = u64::from_str_radix(digits.trim_end_matches('U'), radix).ok()?;
        Some(Integer(value as i64))
    };
    match word.as_bytes() {
        b"WARP_SZ" => Some(Integer(32)),
        [b'0', b'x' | b'X', ..] => integer(&word[2..], 16),
        [b'0', b'b' | b'B', ..] => integer(&word[2..], 2),
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&word[2..], 16).ok().map(Single),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&word[2..], 16).ok().map(Double),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] if word.contains(['.', 'e', 'E']) => {
            word.parse().ok().map(f64::to_bits).map(Double)
        }
        [b'0', ..] => integer(word, 8),
        [b'1'..=b'9', ..] => integer(word, 10),
        _ => None,
    }
}

/// One literal that is a whole number.
pub(super) fn number(lexer: &mut Lexer<'_>) -> Option<u64> {
    match literal(lexer.word()?)? {
        Integer(value) => Some(value as u64),
        _ => None,
    }
}

pub(super) fn integer(lexer: &mut Lexer<'_>) -> Option<i64> {
    match expression(lexer)? {
        Integer(value) => Some(value),
        _ => None,
    }
}

pub(super) fn expression(lexer: &mut Lexer<'_>) -> Option<Literal> {
    binary(lexer, 0, 0)
}

fn binary(lexer: &mut Lexer<'_>, above: u8, depth: usize) -> Option<Literal> {
    let mut left = unary(lexer, depth)?;
    while let Token::Symbol(operator) = lexer.peek() {
        let precedence = match operator {
            b'|' => 1,
            b'^' => 2,
            b'&' => 3,
            b'<' | b'>' => 4,
            b'+' | b'-' => 5,
            b'*' | b'/' | b'%' => 6,
            _ => 0,
        };
        if precedence <= above {
            break;
        }
        lexer.take();
        if precedence == 4 {
            lexer.expect(operator)?;
        }
        let (Integer(a), Integer(b)) = (left, binary(lexer, precedence, depth)?) else {
            return None;
        };
        // Whether a negative value is signed depends on its type, which is not kept.
        let is_unsigned = a >= 0 && b >= 0;
        left = Integer(match operator {
            b'|' => a | b,
            b'^' => a ^ b,
            b'&' => a & b,
            b'+' => a.wrapping_add(b),
            b'-' => a.wrapping_sub(b),
            b'*' => a.wrapping_mul(b),
            b'<' => a.checked_shl(b.try_into().ok()?)?,
            b'>' if is_unsigned => a.checked_shr(b.try_into().ok()?)?,
            b'/' if is_unsigned => a.checked_div(b)?,
            b'%' if is_unsigned => a.checked_rem(b)?,
            _ => return None,
        });
    }
    Some(left)
}

fn unary(lexer: &mut Lexer<'_>, depth: usize) -> Option<Literal> {
    if let Some(word) = lexer.word() {
        return literal(word);
    }
    let Token::Symbol(operator @ (b'(' | b'+' | b'-' | b'~' | b'!')) = lexer.peek() else {
        return None;
    };
    lexer.take();
    let depth = Some(depth + 1).filter(|it| *it <= MAX_DEPTH)?;
    if operator == b'(' {
        return binary(lexer, 0, depth).filter(|_| lexer.eat(b')'));
    }
    Some(match (operator, unary(lexer, depth)?) {
        (b'+', value) => value,
        (b'-', Integer(value)) => Integer(value.wrapping_neg()),
        (b'-', Single(bits)) => Single(bits ^ 1 << 31),
        (b'-', Double(bits)) => Double(bits ^ 1 << 63),
        (b'~', Integer(value)) => Integer(!value),
        (b'!', Integer(value)) => Integer((value == 0).into()),
        _ => return None,
    })
}

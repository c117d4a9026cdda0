//! Moves between registers, and conversions of addresses.

use crate::compile::{Constant, Decoded, Decoder, Source, Target, Unsupported};
use crate::execute::window;
use crate::syntax::{Operand, Space, Type};

/// Takes `.v2` or the like, and gives the number of elements.
pub(super) fn vector_length(d: &mut Decoder<'_, '_>) -> usize {
    let length = |it| ["v2", "v4", "v8"].iter().position(|name| *name == it);
    d.take(length).map_or(1, |position| 2 << position)
}

pub(super) fn mov(d: &mut Decoder<'_, '_>) -> Decoded {
    let (count, ty) = (vector_length(d), d.ty()?);
    match (d.operand(0)?, d.operand(1)?) {
        _ if count > 1 => {
            let from = d.vector_rows(1, (count, ty), false)?;
            let to = d.vector_rows(0, (count, ty), true)?;
            copy_elements(d, &to, &from, ty)
        }
        (Operand::Vector(to), from) if to.len() == 1 => d.copy(&to[0], from, ty),
        (to, Operand::Vector(from)) if from.len() == 1 => d.copy(to, &from[0], ty),
        (Operand::Vector(parts), _) => unpack(d, parts.len(), ty),
        (_, Operand::Vector(parts)) => pack(d, parts.len(), ty),
        (to, from) => d.copy(to, from, ty),
    }
}

fn copy_elements(d: &mut Decoder<'_, '_>, to: &[u32], from: &[u32], ty: Type) -> Decoded {
    let (to, from) = (words(to, ty), words(from, ty));
    d.copy_rows(to.zip(from))
}

/// Each row of some elements.
pub(super) fn words(elements: &[u32], ty: Type) -> impl Iterator<Item = u32> + '_ {
    (elements.iter()).flat_map(move |row| *row..row + ty.bits().div_ceil(32))
}

fn part_of(ty: Type, count: usize) -> Decoded<Type> {
    let parts = [Type::B8, Type::B16, Type::B32, Type::B64].into_iter();
    let mut fitting = parts.filter(|it| it.bits() as usize * count == ty.bits() as usize);
    fitting.next().ok_or(Unsupported::TYPE)
}

fn pack(d: &mut Decoder<'_, '_>, count: usize, ty: Type) -> Decoded {
    let part = part_of(ty, count)?;
    let (parts, whole) = (
        d.vector_rows(1, (count, part), false)?,
        d.target_row(0, ty)?,
    );
    if part.bits() >= 32 {
        return d.copy_rows(words(&[whole], ty).zip(words(&parts, part)));
    }
    for (row, parts) in (whole..).zip(parts.chunks(32 / part.bits() as usize)) {
        let (word, byte) = (Target::<u32>::at(row), Source::<u8>::at);
        match *parts {
            [a, b, c, e] => {
                let bytes = (byte(a), byte(b), byte(c), byte(e));
                d.per_lane(word, bytes, |it| u32::from_le_bytes(it.into()))?
            }
            [low, high] => {
                let (halves, bits) = ((Source::at(low), Source::at(high)), part.bits());
                let join = move |(low, high): (u32, u32)| low & !(!0 << bits) | high << bits;
                d.vectorized(word, halves, join)?
            }
            _ => return Err(Unsupported::TYPE),
        }
    }
    Ok(())
}

fn unpack(d: &mut Decoder<'_, '_>, count: usize, ty: Type) -> Decoded {
    let part = part_of(ty, count)?;
    let (whole, parts) = (d.source_row(1, ty)?, d.vector_rows(0, (count, part), true)?);
    if part.bits() >= 32 {
        return d.copy_rows(words(&parts, part).zip(words(&[whole], ty)));
    }
    for (row, parts) in (whole..).zip(parts.chunks(32 / part.bits() as usize)) {
        let (word, byte) = (Source::<u32>::at(row), Target::<u8>::at);
        match *parts {
            [a, b, c, e] => {
                let bytes = (byte(a), byte(b), byte(c), byte(e));
                d.per_lane(bytes, word, |it| it.to_le_bytes().into())?
            }
            [low, high] => {
                let (halves, bits) = ((Target::at(low), Target::at(high)), part.bits());
                let part = move |word: u32| word & !(!0 << bits);
                d.vectorized(halves, word, move |it| (part(it), part(it >> bits)))?
            }
            _ => return Err(Unsupported::TYPE),
        }
    }
    Ok(())
}

pub(super) fn cvta(d: &mut Decoder<'_, '_>) -> Decoded {
    let (is_to_space, space) = (d.has("to"), d.space().ok_or(Unsupported::MODIFIER)?);
    let ty = d.ty()?;
    let (to, from) = (d.operand(0)?, d.operand(1)?);
    match (space, ty) {
        (Space::Global | Space::Const, Type::U64) => d.copy(to, from, ty),
        (Space::Shared | Space::Local | Space::Param, Type::U64) => {
            let high = if is_to_space {
                0
            } else {
                window::of(space) >> 32
            };
            let (low, high) = (
                d.source_row(from, Type::U32)?,
                d.constant(Constant::Literal(high)),
            );
            let row = d.target_row(to, ty)?;
            d.copy_rows([(row, low), (row + 1, high)].into_iter())
        }
        _ => Err(Unsupported::TYPE),
    }
}

pub(super) fn isspacep(d: &mut Decoder<'_, '_>) -> Decoded {
    let high = |space| (window::of(space) >> 32) as u32;
    let (shared, local) = (high(Space::Shared), high(Space::Local));
    match d.space().ok_or(Unsupported::MODIFIER)? {
        // The parameters' window lies within the global one.
        Space::Global => d.unary(move |it: [u32; 2]| it[1] != shared && it[1] != local),
        space @ (Space::Shared | Space::Local | Space::Param) => {
            let own = high(space);
            d.unary(move |it: [u32; 2]| it[1] == own)
        }
        _ => Err(Unsupported("constant memory has no window of its own")),
    }
}

/// Each block is a cluster of its own.
pub(super) fn mapa(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, ty, _) = (d.space(), d.ty()?, d.source::<u32>(2)?);
    let (to, from) = (d.operand(0)?, d.operand(1)?);
    d.copy(to, from, ty)
}

pub(super) fn getctarank(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (d.space(), d.ty()?);
    d.unary(|_: u32| 0_u32)
}

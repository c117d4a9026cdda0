//! Moves of 8 by 8 matrices of 16-bit elements. Four neighbouring lanes hold a row.

use super::take_sync;
use crate::compile::{Decoded, Decoder, Unsupported};
use crate::execute::{AccessKind, Row};
use crate::syntax::Type;

fn transposed(matrix: &Row) -> Row {
    let element =
        |row: usize, column: usize| matrix.0[4 * row + column / 2] >> (column % 2 * 16) & 0xffff;
    Row::from_fn(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

fn take_shape(d: &mut Decoder<'_, '_>) -> Decoded {
    take_sync(d);
    (d.has("m8n8") && d.ty()? == Type::B16)
        .then_some(())
        .ok_or(Unsupported::TYPE)
}

/// `ldmatrix` and `stmatrix`. Each lane names one row in memory.
pub(in crate::instructions) fn ldmatrix(d: &mut Decoder<'_, '_>) -> Decoded {
    take_shape(d)?;
    let count = d.take(|it| ["x1", "x2", "x4"].iter().position(|name| *name == it));
    let (count, is_load) = (
        1 << count.ok_or(Unsupported::MODIFIER)?,
        d.name() == "ldmatrix",
    );
    let (transposes, space) = (d.has("trans"), d.space());
    let address = d.address(usize::from(is_load), space)?;
    let rows = d.vector_rows(usize::from(!is_load), (count, Type::B32), is_load)?;
    let turn = move |matrix: Row| {
        if transposes {
            transposed(&matrix)
        } else {
            matrix
        }
    };
    d.op(move |context| {
        context.aligned()?;
        let mut matrices = [Row::ZERO; 4];
        for (index, (matrix, row)) in matrices.iter_mut().zip(&rows).enumerate() {
            if !is_load {
                *matrix = turn(context.rows[*row as usize]);
            }
            for (line, words) in matrix.0.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let (place, mut bytes) = (
                    context.place(&address, 8 * index + line),
                    words.map(u32::to_le_bytes),
                );
                match is_load {
                    true => context.read(place, bytes.as_flattened_mut(), AccessKind::Read)?,
                    false => context.write(place, bytes.as_flattened(), AccessKind::Write)?,
                }
                *words = bytes.map(u32::from_le_bytes);
            }
        }
        for (matrix, row) in matrices.into_iter().zip(&rows).filter(|_| is_load) {
            context.rows[*row as usize] = turn(matrix);
        }
        Ok(())
    })
}

pub(in crate::instructions) fn movmatrix(d: &mut Decoder<'_, '_>) -> Decoded {
    take_shape(d)?;
    let (_, source, target) = (d.has("trans"), d.source::<u32>(1)?, d.target::<u32>(0)?);
    d.op(move |context| {
        context.aligned()?;
        context.rows[target.0 as usize] = transposed(&context.rows[source.0 as usize]);
        Ok(())
    })
}

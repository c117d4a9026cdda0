//! `wgmma`. Each warp of the four computes its sixteen rows at once, so there is nothing to wait for.

use std::ops::Range;

use super::fragment::{Fragment, Role, Shape};
use super::product::Product;
use super::take_sync;
use crate::compile::{Decoded, Decoder, Lane, Source, Unsupported};
use crate::execute::{AccessKind, Context, Outcome, Place};
use crate::syntax::{Operand, Space, Type};

const ROWS: usize = 16;

/// A factor in shared memory.
struct Described {
    descriptor: Source<u64>,
    ty: Type,
    /// Whether neighbours in memory are neighbours along m or n, rather than along k.
    is_transposed: bool,
}

impl Described {
    /// Reads lines along k into a matrix, whose steps to the next line and the next k are `strides`.
    fn read(
        &self,
        context: &mut Context<'_>,
        (lines, k): (Range<usize>, usize),
        strides: (usize, usize),
    ) -> Outcome<Vec<u64>> {
        let lane = context.first_lane();
        let word = |index| context.rows[(self.descriptor.0 + index) as usize].0[lane];
        let descriptor = u64::from_words(word(0), word(1)) as usize;
        let [start, leading, stride] = [0, 16, 32].map(|it| (descriptor >> it & 0x3fff) << 4);
        let (phase, width) = (descriptor >> 49 & 7, [16, 128, 64, 32][descriptor >> 62]);
        let (bits, mut matrix) = (self.ty.bits() as usize, vec![0; lines.len() * k]);
        // Sixteen bytes stay together in every layout.
        let (together, mask) = (128 / bits, u64::MAX >> (64 - bits));
        let (line_step, k_step) = if self.is_transposed {
            (together, 1)
        } else {
            (1, together)
        };
        for line in lines.clone().step_by(line_step) {
            for at in (0..k).step_by(k_step) {
                let offset = match (self.is_transposed, width) {
                    (false, 16) => line % 8 * 16 + line / 8 * stride + at / together * leading,
                    (false, _) => line % 8 * width + line / 8 * stride + at / together * 16,
                    (true, 16) => line / together * stride + at % 8 * 16 + at / 8 * leading,
                    (true, _) => {
                        let byte = line / together * 16;
                        byte % width + byte / width * leading + at % 8 * width + at / 8 * stride
                    }
                };
                let (address, mut bytes) = (start + offset, [0; 16]);
                let swizzle = ((address >> 7).wrapping_sub(phase) & (width / 16 - 1)) << 4;
                let place = Place::at(Some(Space::Shared), (address ^ swizzle) as u64, lane);
                context.read(place, &mut bytes, AccessKind::Read)?;
                let first = (line - lines.start) * strides.0 + at * strides.1;
                let step = if self.is_transposed {
                    strides.0
                } else {
                    strides.1
                };
                for index in 0..together {
                    let element = u128::from_le_bytes(bytes) >> (index * bits);
                    matrix[first + index * step] = element as u64 & mask;
                }
            }
        }
        Ok(matrix)
    }
}

enum Factor {
    Registers(Fragment),
    Shared(Described),
}

pub(in crate::instructions) fn wgmma(d: &mut Decoder<'_, '_>) -> Decoded {
    take_sync(d);
    match d.one_of(&["fence", "commit_group", "wait_group", "mma_async"]) {
        Some("mma_async") => multiply(d),
        Some("wait_group") => d.integer(0).map(drop),
        Some(_) => Ok(()),
        None => Err(Unsupported::MODIFIER),
    }
}

fn multiply(d: &mut Decoder<'_, '_>) -> Decoded {
    let (shape, [ty, a_type, b_type]) = (Shape::take(d)?, [d.ty()?, d.ty()?, d.ty()?]);
    if shape.m != 4 * ROWS
        || [a_type, b_type]
            .iter()
            .any(|it| shape.k * it.bits() as usize != 256)
    {
        return Err(Unsupported("a shape that is not implemented"));
    }
    let shape = Shape { m: ROWS, ..shape };
    let product = Product::take(d, shape, [ty, a_type, b_type, ty], true)?;
    let (has_registers, mut next) = (matches!(d.operand(1)?, Operand::Vector(_)), 4..);
    let mut flag = |d: &mut Decoder<'_, '_>, is_there: bool, value: i64| match is_there {
        true => Ok(d.integer(next.next().unwrap_or_default())? == value),
        false => Ok(false),
    };
    let (is_float, may_transpose) = (ty != Type::S32, a_type.bits() == 16);
    let negates = flag(d, is_float, -1)? != flag(d, is_float, -1)?;
    let transposed = [
        flag(d, may_transpose && !has_registers, 1)?,
        flag(d, may_transpose, 1)?,
    ];
    let mut described = |index: usize, ty| {
        Ok(Described {
            descriptor: d.source(index)?,
            ty,
            is_transposed: transposed[index - 1],
        })
    };
    let b = described(2, b_type)?;
    let a = match has_registers {
        false => Factor::Shared(described(1, a_type)?),
        true => Factor::Registers(Fragment::take(d, 1, (Role::A, shape, a_type), false)?),
    };
    let (accumulates, sign) = (
        d.source::<bool>(3)?,
        u64::from(negates) << (a_type.bits() - 1),
    );
    let result = Fragment::take(d, 0, (Role::C, shape, ty), true)?;
    d.vector_op(
        #[inline(always)]
        move |context| {
            context.aligned()?;
            let first = context.warp.index % 4 * ROWS;
            let mut a = match &a {
                Factor::Registers(a) => a.read(context),
                Factor::Shared(a) => {
                    a.read(context, (first..first + ROWS, shape.k), (shape.k, 1))?
                }
            };
            a.iter_mut().for_each(|it| *it ^= sign);
            let b = b.read(context, (0..shape.n, shape.k), (1, shape.n))?;
            let mut sums = match context.rows[accumulates.0 as usize].0[context.first_lane()] {
                0 => vec![0; ROWS * shape.n],
                _ => result.read(context),
            };
            product.add(&a, &b, &mut sums);
            result.write(context, &sums);
            Ok(())
        },
    )
}

//! Tensor cores: `mma`, `wmma` and `wgmma`, and the moves that feed them.

mod fragment;
mod moves;
mod product;
mod wgmma;

pub(super) use moves::{ldmatrix, movmatrix};
pub(super) use wgmma::wgmma;

use self::fragment::{Fragment, Role, Shape};
use self::product::Product;
use crate::compile::{Decoded, Decoder, Unsupported};
use crate::execute::AccessKind;
use crate::syntax::Type;

fn take_sync(d: &mut Decoder<'_, '_>) {
    let _ = (d.has("sync"), d.has("aligned"));
}

pub(super) fn mma(d: &mut Decoder<'_, '_>) -> Decoded {
    take_sync(d);
    let shape = Shape::take(d)?;
    let layouts = [d.one_of(&["row", "col"]), d.one_of(&["row", "col"])];
    let types = [d.ty()?, d.ty()?, d.ty()?, d.ty()?];
    if layouts != [Some("row"), Some("col")] {
        return Err(Unsupported::MODIFIER);
    }
    multiply(d, shape, types)
}

/// `types` are those of the result, the two factors and the addend.
fn multiply(d: &mut Decoder<'_, '_>, shape: Shape, types: [Type; 4]) -> Decoded {
    let product = Product::take(d, shape, types, false)?;
    let a = Fragment::take(d, 1, (Role::A, shape, types[1]), false)?;
    let b = Fragment::take(d, 2, (Role::B, shape, types[2]), false)?;
    let c = Fragment::take(d, 3, (Role::C, shape, types[3]), false)?;
    let result = Fragment::take(d, 0, (Role::C, shape, types[0]), true)?;
    d.vector_op(
        #[inline(always)]
        move |context| {
            context.aligned()?;
            let mut sums = c.read(context);
            product.add(&a.read(context), &b.read(context), &mut sums);
            result.write(context, &sums);
            Ok(())
        },
    )
}

pub(super) fn wmma(d: &mut Decoder<'_, '_>) -> Decoded {
    take_sync(d);
    let (shape, is_row_major) = (Shape::take(d)?, d.one_of(&["row", "col"]) == Some("row"));
    if d.has("mma") {
        // A fragment is the same here, whichever way its matrix lay in memory.
        d.one_of(&["row", "col"]);
        let types = match [d.ty()?, d.ty()?] {
            [result, a] if a == result && a != Type::F64 => [result, Type::F16, Type::F16, a],
            [result, a] => match d.ty() {
                Ok(b) => [result, a, b, d.ty()?],
                Err(_) => [result, Type::F16, Type::F16, a],
            },
        };
        return multiply(d, shape, types);
    }
    let is_load = d.one_of(&["load", "store"]).ok_or(Unsupported::MODIFIER)? == "load";
    let role = match d
        .one_of(&["a", "b", "c", "d"])
        .ok_or(Unsupported::MODIFIER)?
    {
        "a" => Role::A,
        "b" => Role::B,
        _ => Role::C,
    };
    let (space, ty, (rows, columns)) = (d.space(), d.ty()?, shape.of(role));
    let fragment = Fragment::take(d, usize::from(!is_load), (role, shape, ty), is_load)?;
    let address = d.address(usize::from(is_load), space)?;
    let stride = (d.operand_count() > 2)
        .then(|| d.source::<u32>(2))
        .transpose()?;
    d.op(move |context| {
        context.aligned()?;
        let lane = context.first_lane();
        let packed = if is_row_major { columns } else { rows };
        let stride = stride.map_or(packed as u32, |it| context.rows[it.0 as usize].0[lane]);
        let (start, size) = (context.place(&address, lane), ty.bytes() as usize);
        let mut elements = fragment.read(context);
        for (index, element) in elements.iter_mut().enumerate() {
            let (row, column) = ((index / columns) as u64, (index % columns) as u64);
            let (major, minor) = if is_row_major {
                (row, column)
            } else {
                (column, row)
            };
            let bit = (major * u64::from(stride) + minor) * u64::from(ty.bits());
            let (place, mut bytes) = (start.plus(bit / 8), element.to_le_bytes());
            match is_load {
                true => context.read(place, &mut bytes[..size], AccessKind::Read)?,
                false => context.write(place, &bytes[..size], AccessKind::Write)?,
            }
            *element = u64::from_le_bytes(bytes) >> (bit % 8);
        }
        if is_load {
            fragment.write(context, &elements);
        }
        Ok(())
    })
}

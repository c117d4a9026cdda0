//! Integer arithmetic.

use crate::compile::{Decoded, Decoder, Unsupported};
use crate::syntax::Type;

pub(super) fn add(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.ty()? {
        Type::S32 if d.has("sat") => d.binary(i32::saturating_add),
        Type::U16 | Type::S16 => d.binary(u16::wrapping_add),
        Type::U32 | Type::S32 => d.binary(u32::wrapping_add),
        // In halves, as the rows hold it, since addresses make this one of the commonest.
        Type::U64 | Type::S64 => d.binary(|a: [u32; 2], b: [u32; 2]| {
            let low = a[0].wrapping_add(b[0]);
            [
                low,
                a[1].wrapping_add(b[1]).wrapping_add(u32::from(low < a[0])),
            ]
        }),
        _ => Err(Unsupported::TYPE),
    }
}

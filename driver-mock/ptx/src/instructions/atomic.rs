//! `atom` and `red`. The lanes of a warp go in order.

use super::data::vector_length;
use super::memory::{SCOPES, order, skip_cache_hints};
use crate::compile::{Decoded, Decoder, Lane, Unsupported};
use crate::execute::{AccessKind, Address, Context, Purpose, lanes};
use crate::float::{BF16, F16, Format, Rounding, double, single, sum_to_odd};
use crate::syntax::{Operand, Space, Type};

/// The new value, from the old one, the operands, and whether the memory is global.
type Update = Box<dyn Fn(u64, [u64; 2], bool) -> u64 + Send + Sync>;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let order_named = d.one_of(&["relaxed", "acquire", "release", "acq_rel"]);
    if d.one_of(SCOPES) == Some("sys") || order_named.is_some() || d.names("exch") {
        d.may_signal_host();
    }
    let operations = [
        "and", "or", "xor", "cas", "exch", "add", "inc", "dec", "min", "max",
    ];
    let operation = d.one_of(&operations).ok_or(Unsupported::MODIFIER)?;
    let (at, operands) = (
        usize::from(d.name() == "atom"),
        1 + usize::from(operation == "cas"),
    );
    skip_cache_hints(d, at + operands + 1)?;
    let (space, count, ty) = (d.space(), vector_length(d), d.ty()?);
    let address = d.address(at, space)?;
    let first = d.vector_rows(at + 1, (count, ty), false)?;
    let second = d.vector_rows(at + operands, (count, ty), false)?;
    let results = match d.operand(0)? {
        Operand::Address(..) | Operand::Sink => Vec::new(),
        _ => d.vector_rows(0, (count, ty), true)?,
    };
    let purpose = match operation {
        _ if at == 0 || !d.operand(0).is_ok_and(|it| d.is_read(it)) => Purpose::Reduce,
        "cas" | "exch" | "and" | "or" => Purpose::Swap,
        _ => Purpose::Fetch,
    };
    if ty == Type::B128 && count == 1 && matches!(operation, "cas" | "exch") {
        let rows = (first[0], second[0], results.first().copied());
        return swap_128(d, address, rows, operation == "cas");
    }
    let (update, size) = (update(d, operation, ty)?, ty.bytes() as usize);
    d.op(move |context| {
        lanes(context.mask).try_for_each(|it| order(context, context.place(&address, it)))?;
        for lane in lanes(context.mask) {
            let (place, mut olds) = (context.place(&address, lane), [0; 8]);
            context.check_alignment(place, count * size, AccessKind::Atomic)?;
            for (index, old) in olds[..count].iter_mut().enumerate() {
                let values = [first[index], second[index]].map(|it| value(context, it, lane, size));
                let new = |old| update(old, values, place.space == Space::Global);
                *old = context.update(place.plus((index * size) as u64), size, purpose, &new)?;
            }
            for (row, old) in results.iter().zip(olds) {
                let rows = &mut context.rows[*row as usize..][..size.div_ceil(4)];
                (rows.iter_mut().zip(old.to_words())).for_each(|(row, it)| row.0[lane] = it);
            }
        }
        Ok(())
    })
}

fn value(context: &Context<'_>, row: u32, lane: usize, size: usize) -> u64 {
    let word = |index: usize| context.rows[row as usize + index].0[lane];
    u64::from_words(word(0), word(size / 8)) & u64::MAX >> (64 - 8 * size)
}

fn update(d: &mut Decoder<'_, '_>, operation: &str, ty: Type) -> Decoded<Update> {
    use Type::*;
    fn simple(f: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Update {
        Box::new(move |old, [operand, _], _| f(old, operand))
    }
    // Flipping the sign bit makes signed values compare as unsigned ones.
    let flip = u64::from(ty.is_signed()) << (ty.bits().min(64) - 1);
    Ok(match (operation, ty) {
        ("and", B32 | B64) => simple(|old, it| old & it),
        ("or", B32 | B64) => simple(|old, it| old | it),
        ("xor", B32 | B64) => simple(|old, it| old ^ it),
        ("exch", B32 | B64) => simple(|_, it| it),
        ("cas", B16 | B32 | B64) => {
            Box::new(|old, [was, new], _| if old == was { new } else { old })
        }
        ("add", U32 | S32 | U64 | S64) => simple(u64::wrapping_add),
        ("inc", U32) => simple(|old, limit| if old >= limit { 0 } else { old + 1 }),
        ("dec", U32) => simple(|old, limit| {
            if old == 0 || old > limit {
                limit
            } else {
                old - 1
            }
        }),
        ("min", U32 | S32 | U64 | S64) => simple(move |old, it| (old ^ flip).min(it ^ flip) ^ flip),
        ("max", U32 | S32 | U64 | S64) => simple(move |old, it| (old ^ flip).max(it ^ flip) ^ flip),
        ("add", F32) => Box::new(|old, [operand, _], is_global| {
            // Only the adder in front of global memory flushes denormals.
            let flush = |it| if is_global { single::flush(it) } else { it };
            let [a, b] = [old, operand].map(|it| flush(f32::from_bits(it as u32)));
            flush(single::canonical(a + b)).to_bits().into()
        }),
        ("add", F64) => Box::new(|old, [operand, _], is_global| {
            let [old, operand] = [old, operand].map(f64::from_bits);
            // Measured: that adder prefers the operand's NaN, and does not make one quiet.
            let nan = [operand, old]
                .into_iter()
                .find(|it| is_global && it.is_nan());
            nan.unwrap_or_else(|| double::add(operand, old, Rounding::Nearest))
                .to_bits()
        }),
        ("add" | "min" | "max", F16 | F16x2 | BF16 | BF16x2) if d.has("noftz") => {
            let format = if matches!(ty, F16 | F16x2) {
                self::F16
            } else {
                self::BF16
            };
            let f: fn(f64, f64) -> f64 = match operation {
                "add" => |a, b| sum_to_odd(a, b, Rounding::Nearest),
                "min" => |a, b| {
                    if a == b && a.is_sign_negative() {
                        a
                    } else {
                        b.min(a)
                    }
                },
                _ => |a, b| {
                    if a == b && a.is_sign_positive() {
                        a
                    } else {
                        b.max(a)
                    }
                },
            };
            simple(move |old, it| {
                half(format, f, old, it) | half(format, f, old >> 16, it >> 16) << 16
            })
        }
        _ => return Err(Unsupported::TYPE),
    })
}

fn half(format: Format, f: fn(f64, f64) -> f64, a: u64, b: u64) -> u64 {
    format.round(
        f(format.widen(a & 0xffff), format.widen(b & 0xffff)),
        Rounding::Nearest,
    )
}

/// Atomic among kernels' threads, since blocks take turns.
fn swap_128(
    d: &mut Decoder<'_, '_>,
    address: Address,
    (expected, new, result): (u32, u32, Option<u32>),
    compares: bool,
) -> Decoded {
    d.op(move |context| {
        context.in_order()?;
        for lane in lanes(context.mask) {
            let bytes = |row: u32| -> [u8; 16] {
                let word = |index: usize| context.rows[row as usize + index].0[lane];
                std::array::from_fn(|it| word(it / 4).to_le_bytes()[it % 4])
            };
            let (expected, new, mut old) = (bytes(expected), bytes(new), [0; 16]);
            let place = context.place(&address, lane);
            context.read(place, &mut old, AccessKind::Poll)?;
            match !compares || old == expected {
                true => context.write(place, &new, AccessKind::Atomic)?,
                false => context.polled(u128::from_le_bytes(old) as u64),
            }
            for (word, bytes) in old.as_chunks().0.iter().enumerate() {
                if let Some(row) = result {
                    context.rows[row as usize + word].0[lane] = u32::from_le_bytes(*bytes);
                }
            }
        }
        Ok(())
    })
}

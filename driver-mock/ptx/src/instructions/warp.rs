//! Instructions in which the threads of a warp see each other's values.

use crate::compile::{Constant, Decoded, Decoder, Source, Unsupported};
use crate::execute::{Context, Exchange, LANES, Outcome, Row, Stop, lanes, mask_of};
use crate::syntax::Type;

/// What lanes contribute: the rows of their `membermask` and of their value.
#[derive(Clone, Copy)]
struct Offer {
    /// Before sm_70 there was none, and the active lanes took part.
    members: Option<Source<u32>>,
    values: [u32; 2],
}

impl Offer {
    /// The `membermask` is the last operand.
    fn take(d: &mut Decoder<'_, '_>, value: Option<(usize, Type)>) -> Decoded<Self> {
        let zero = d.constant(Constant::Literal(0));
        let values = match value {
            Some((index, ty)) if ty.bits() == 64 => {
                d.source_row(index, ty).map(|it| [it, it + 1])?
            }
            Some((index, ty)) => [d.source_row(index, ty)?, zero],
            None => [zero; 2],
        };
        let last = d.operand_count().saturating_sub(1);
        let members = d.has("sync").then(|| d.source(last)).transpose()?;
        Ok(Self { members, values })
    }

    /// Gives every member's value, once each has come to an instruction like this one.
    #[inline(always)]
    fn exchange(self, context: &mut Context<'_>) -> Outcome<Exchange> {
        if let Some(gathered) = context.warp.gathered.take() {
            return Ok((*gathered).clone());
        }
        let mask = context.mask;
        let members = self
            .members
            .map_or(Row([mask; LANES]), |it| context.rows[it.0 as usize]);
        let own = Exchange {
            members,
            values: self.values.map(|row| context.rows[row as usize]),
            present: mask,
        };
        let absent = context.warp.live & !mask;
        if absent == 0 || mask & mask_of(|lane| members.0[lane] & absent != 0) == 0 {
            return Ok(own);
        }
        let offered = context
            .warp
            .offered
            .get_or_insert_with(|| own.clone().into());
        offered.members.assign(&members, mask);
        (offered.values.iter_mut().zip(&own.values)).for_each(|(to, it)| to.assign(it, mask));
        Err(Stop::Converge)
    }
}

/// Adds an operation that gives each lane a word and a predicate, from the values of its members.
fn collective(
    d: &mut Decoder<'_, '_>,
    offer: Offer,
    f: impl Fn(&[Row; 2], u32, usize) -> (u32, bool) + Send + Sync + 'static,
) -> Decoded {
    let [word, predicate] = d.pair(0)?;
    let (word, predicate) = (d.target::<u32>(&word)?, d.target::<bool>(&predicate)?);
    d.op(move |context| {
        let exchange = offer.exchange(context)?;
        for lane in lanes(context.mask) {
            let result = f(
                &exchange.values,
                exchange.members.0[lane] & exchange.present,
                lane,
            );
            context.rows[word.0 as usize].0[lane] = result.0;
            context.rows[predicate.0 as usize].0[lane] = result.1.into();
        }
        Ok(())
    })
}

pub(super) fn sync(d: &mut Decoder<'_, '_>) -> Decoded {
    let offer = Offer::take(d, None)?;
    d.op(move |context| offer.exchange(context).map(drop))
}

pub(super) fn activemask(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, target) = (d.ty()?, d.target::<u32>(0)?);
    d.op(move |context| {
        context.rows[target.0 as usize].assign(&Row([context.mask; LANES]), context.mask);
        Ok(())
    })
}

pub(super) fn shfl(d: &mut Decoder<'_, '_>) -> Decoded {
    let modes = ["up", "down", "bfly", "idx"];
    let mode = d.take(|it| modes.iter().position(|mode| *mode == it));
    let (mode, ty) = (mode.ok_or(Unsupported::MODIFIER)?, d.ty()?);
    let offer = Offer::take(d, Some((1, ty)))?;
    let (b, c, [word, predicate]) = (d.source::<u32>(2)?, d.source::<u32>(3)?, d.pair(0)?);
    let (word, predicate) = (d.target::<u32>(&word)?, d.target::<bool>(&predicate)?);
    d.vector_op(
        #[inline(always)]
        move |context| {
            let exchange = offer.exchange(context)?;
            let (b, c) = (&context.rows[b.0 as usize], &context.rows[c.0 as usize]);
            let (mut sources, mut in_range) = (Row::ZERO, Row::ZERO);
            for lane in 0..LANES as i32 {
                let (b, c) = (b.0[lane as usize] as i32 & 31, c.0[lane as usize] as i32);
                let segment = c >> 8 & 31;
                let bound = lane & segment | c & 31 & !segment;
                let source = match mode {
                    0 => lane - b,
                    1 => lane + b,
                    2 => lane ^ b,
                    _ => lane & segment | b & !segment,
                };
                let is_in = if mode == 0 {
                    source >= bound
                } else {
                    source <= bound
                };
                sources.0[lane as usize] = if is_in { source } else { lane } as u32;
                in_range.0[lane as usize] = is_in.into();
            }
            // What a lane that takes no part gives is undefined, but must be the same on every run.
            let mut values = Row::ZERO;
            values.assign(&exchange.values[0], exchange.present);
            let shuffled = Row::from_fn(|lane| values.0[sources.0[lane] as usize % LANES]);
            context.rows[word.0 as usize].assign(&shuffled, context.mask);
            context.rows[predicate.0 as usize].assign(&in_range, context.mask);
            Ok(())
        },
    )
}

pub(super) fn vote(d: &mut Decoder<'_, '_>) -> Decoded {
    let f: fn(u32, u32) -> u32 = match (d.one_of(&["all", "any", "uni", "ballot"]), d.ty()?) {
        (Some("all"), Type::Pred) => |yes, members| (yes == members).into(),
        (Some("any"), Type::Pred) => |yes, _| (yes != 0).into(),
        (Some("uni"), Type::Pred) => |yes, members| (yes == members || yes == 0).into(),
        (Some("ballot"), Type::B32) => |yes, _| yes,
        _ => return Err(Unsupported::TYPE),
    };
    let (offer, target) = (Offer::take(d, Some((1, Type::Pred)))?, d.target::<u32>(0)?);
    d.vector_op(
        #[inline(always)]
        move |context| {
            let exchange = offer.exchange(context)?;
            let yes = exchange.values[0].nonzero();
            let members = Row::from_fn(|lane| exchange.members.0[lane] & exchange.present);
            let first = members.0[context.first_lane()];
            let mut result = Row([f(yes & first, first); LANES]);
            for lane in lanes(context.mask & mask_of(|lane| members.0[lane] != first)) {
                result.0[lane] = f(yes & members.0[lane], members.0[lane]);
            }
            context.rows[target.0 as usize].assign(&result, context.mask);
            Ok(())
        },
    )
}

pub(super) fn matching(d: &mut Decoder<'_, '_>) -> Decoded {
    let wants_all = d.one_of(&["any", "all"]).ok_or(Unsupported::MODIFIER)? == "all";
    let ty = d.ty()?;
    let offer = Offer::take(d, Some((1, ty)))?;
    collective(d, offer, move |[low, high], members, lane| {
        let alike = members & mask_of(|it| low.0[it] == low.0[lane] && high.0[it] == high.0[lane]);
        (
            if wants_all && alike != members {
                0
            } else {
                alike
            },
            alike == members,
        )
    })
}

pub(super) fn redux(d: &mut Decoder<'_, '_>) -> Decoded {
    let operation = d.one_of(&["add", "min", "max", "and", "or", "xor"]);
    let f: fn(u32, u32) -> u32 = match (operation.unwrap_or_default(), d.ty()?) {
        ("add", Type::U32 | Type::S32) => u32::wrapping_add,
        ("min", Type::U32) => u32::min,
        ("max", Type::U32) => u32::max,
        ("min", Type::S32) => |a, b| (a as i32).min(b as i32) as u32,
        ("max", Type::S32) => |a, b| (a as i32).max(b as i32) as u32,
        ("and", Type::B32) => |a, b| a & b,
        ("or", Type::B32) => |a, b| a | b,
        ("xor", Type::B32) => |a, b| a ^ b,
        _ => return Err(Unsupported::TYPE),
    };
    let offer = Offer::take(d, Some((1, Type::B32)))?;
    collective(d, offer, move |[values, _], members, _| {
        let all = lanes(members).map(|lane| values.0[lane]).reduce(f);
        (all.unwrap_or_default(), false)
    })
}

pub(super) fn elect(d: &mut Decoder<'_, '_>) -> Decoded {
    let offer = Offer::take(d, None)?;
    collective(d, offer, |_, members, lane| {
        let leader = members.trailing_zeros();
        (leader, leader as usize == lane)
    })
}

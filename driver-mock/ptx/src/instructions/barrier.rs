//! The barriers of a block.

use super::warp;
use crate::compile::{Decoded, Decoder, Source, Unsupported};
use crate::execute::{BARRIERS, Context, LANES, Row, Stop};
use crate::syntax::Type;

/// Past the sixteen that a program can name.
const CLUSTER_BARRIER: u32 = BARRIERS as u32 - 1;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (d.has("cta"), d.has("aligned"));
    if d.has("warp") {
        return warp::sync(d);
    }
    if d.has("cluster") {
        d.one_of(&["acquire", "release", "relaxed"]);
        // Each block is a cluster of its own, and every thread that arrives also waits.
        return match d.one_of(&["arrive", "wait"]).ok_or(Unsupported::MODIFIER)? {
            "arrive" => Ok(()),
            _ => d.op(|_| Err(Stop::Barrier(CLUSTER_BARRIER))),
        };
    }
    match d
        .one_of(&["sync", "arrive", "red"])
        .ok_or(Unsupported::MODIFIER)?
    {
        "sync" => {
            let barrier = Barrier::take(d, 0, d.operand_count() > 1)?;
            d.op(move |context| Err(Stop::Barrier(barrier.enter(context))))
        }
        "arrive" => {
            let barrier = Barrier::take(d, 0, true)?;
            d.op(move |context| {
                context.aligned()?;
                Err(Stop::Arrive(barrier.enter(context)))
            })
        }
        _ => reduce(d),
    }
}

#[derive(Clone, Copy)]
struct Barrier {
    index: Source<u32>,
    threads: Option<Source<u32>>,
}

impl Barrier {
    fn take(d: &mut Decoder<'_, '_>, at: usize, has_count: bool) -> Decoded<Self> {
        Ok(Self {
            index: d.source(at)?,
            threads: has_count.then(|| d.source(at + 1)).transpose()?,
        })
    }

    fn enter(self, context: &mut Context<'_>) -> u32 {
        let value = |it: Source<u32>| context.rows[it.0 as usize].0[context.first_lane()];
        let index = value(self.index) % CLUSTER_BARRIER;
        let warps = self.threads.map(|it| value(it).div_ceil(LANES as u32));
        context.block.barriers[index as usize].expected = warps.filter(|it| *it > 0);
        index
    }
}

fn reduce(d: &mut Decoder<'_, '_>) -> Decoded {
    let result: fn((u32, u32)) -> u32 = match (d.one_of(&["popc", "and", "or"]), d.ty()?) {
        (Some("popc"), Type::U32) => |(yes, _)| yes,
        (Some("and"), Type::Pred) => |(yes, all)| (yes == all).into(),
        (Some("or"), Type::Pred) => |(yes, _)| (yes > 0).into(),
        _ => return Err(Unsupported::TYPE),
    };
    let has_count = d.operand_count() > 3;
    let barrier = Barrier::take(d, 1, has_count)?;
    let (vote, target) = (
        d.source::<bool>(2 + usize::from(has_count))?,
        d.target::<u32>(0)?,
    );
    d.op(move |context| {
        let index = barrier.enter(context);
        let votes = &mut context.block.barriers[index as usize].votes;
        votes.0 += (context.rows[vote.0 as usize].nonzero() & context.mask).count_ones();
        votes.1 += context.mask.count_ones();
        Err(Stop::Barrier(index))
    })?;
    d.op(move |context| {
        let value = Row([result(context.warp.votes); LANES]);
        context.rows[target.0 as usize].assign(&value, context.mask);
        Ok(())
    })
}

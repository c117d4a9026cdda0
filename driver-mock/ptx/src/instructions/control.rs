//! Branches, calls, and the end of a thread.

use super::system;
use crate::compile::{Callee, Constant, Decoded, Decoder, Lane, Unsupported};
use crate::execute::{Context, Stop, lanes, mask_of};
use crate::fault::FaultKind;

pub(super) fn bra(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    let [label] = d.labels(0)?[..] else {
        return Err(Unsupported::OPERAND);
    };
    d.op(move |_| Err(Stop::Jump(label)))
}

pub(super) fn brx(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (d.has("uni"), d.has("idx"));
    let (index, labels) = (d.source::<u32>(0)?, d.labels(1)?);
    d.op(move |context| {
        let index = first_value(context, [index.0; 2]) as u32;
        let label = labels.get(index as usize);
        Err(label.map_or_else(|| context.fault(FaultKind::BadCall), |it| Stop::Jump(*it)))
    })
}

/// The first active lane's value. Lanes with another are set aside, to do the operation again.
fn first_value(context: &mut Context<'_>, [low, high]: [u32; 2]) -> u64 {
    let word = |row: u32, lane: usize| context.rows[row as usize].0[lane];
    let value = |lane| u64::from_words(word(low, lane), word(high, lane));
    let first = value(context.first_lane());
    let alike = mask_of(|lane| value(lane) == first);
    context.warp.again = context.mask & !alike;
    context.mask &= alike;
    first
}

pub(super) fn call(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    match d.call()? {
        (Callee::External(name), signature) => system::call(d, name, signature),
        (Callee::Direct(callee), signature) => {
            let call = d.add_call(signature);
            d.op(move |context| {
                context.warp.callee = callee;
                Err(Stop::Call(call))
            })
        }
        (Callee::Pointer(pointer, functions), signature) => {
            let call = d.add_call(signature);
            d.op(move |context| {
                let address = first_value(context, [pointer.0, pointer.0 + 1]);
                let callee = functions.get(&address);
                context.warp.callee = *callee.ok_or_else(|| context.fault(FaultKind::BadCall))?;
                Err(Stop::Call(call))
            })
        }
    }
}

pub(super) fn leave(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    let stop = if d.name() == "ret" {
        Stop::Return
    } else {
        Stop::Exit
    };
    d.op(move |_| Err(stop))
}

/// `alloca`, and `stacksave`, which allocates nothing.
pub(super) fn alloca(d: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, frame_bytes) = (d.ty()?, d.frame_bytes());
    let size = match d.name() {
        "alloca" => d.source::<u32>(1)?.0,
        _ => d.constant(Constant::Literal(0)),
    };
    let align = if d.operand_count() > 2 {
        d.integer(2)?.clamp(8, 1 << 23)
    } else {
        8
    };
    let target = d.target_row(0, ty)? as usize;
    d.op(move |context| {
        for lane in lanes(context.mask) {
            let start = context
                .stack_top(lane, frame_bytes)
                .next_multiple_of(align as u64);
            context.set_stack_top(lane, start + u64::from(context.rows[size as usize].0[lane]))?;
            context.rows[target + usize::from(ty.bits() == 64)].0[lane] = 0;
            context.rows[target].0[lane] = start as u32;
        }
        Ok(())
    })
}

pub(super) fn stackrestore(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, top) = (d.ty()?, d.source::<u32>(0)?.0 as usize);
    d.op(move |context| {
        let mut active = lanes(context.mask);
        active.try_for_each(|lane| context.set_stack_top(lane, context.rows[top].0[lane].into()))
    })
}

pub(super) fn trap(d: &mut Decoder<'_, '_>) -> Decoded {
    d.op(|context| Err(context.fault(FaultKind::Trap)))
}

pub(super) fn nanosleep(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, time) = (d.ty()?, d.source::<u32>(0)?);
    d.op(move |context| {
        let times = lanes(context.mask).map(|lane| context.rows[time.0 as usize].0[lane]);
        // A GPU sleeps for a millisecond at most. A timeout around a poll must not strike early.
        let time = times.max().unwrap_or_default().min(1_000_000);
        context.block.clock += if context.block.has_polled {
            0
        } else {
            time.into()
        };
        Ok(())
    })
}

/// These steer only when and where a GPU runs things.
pub(super) fn hint(d: &mut Decoder<'_, '_>) -> Decoded {
    let known = [
        "launch_dependents",
        "wait",
        "inc",
        "dec",
        "sync",
        "aligned",
        "u32",
        "mask",
    ];
    while d.one_of(&known).is_some() {}
    (0..d.operand_count()).try_for_each(|it| d.integer(it).map(drop))
}

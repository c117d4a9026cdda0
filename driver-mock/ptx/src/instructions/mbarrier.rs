//! Barriers in shared memory. Their bits are opaque to a program, so the layout here is our own.

use crate::compile::{Constant, Decoded, Decoder, Lane, Source, Unsupported};
use crate::execute::{AccessKind, Address, Context, Outcome, Place, Purpose, lanes};

const COUNT: u32 = (1 << 20) - 1;

#[derive(Clone, Copy)]
struct State {
    pending: u32,
    expected: u32,
    /// Bytes that are expected, less those that have come.
    bytes: u32,
    phase: bool,
}

impl State {
    fn from_bits(bits: u64) -> Self {
        Self {
            pending: bits as u32 & COUNT,
            expected: (bits >> 20) as u32 & COUNT,
            bytes: (bits >> 40) as u32 & (4 * COUNT + 3),
            phase: bits >> 63 != 0,
        }
    }

    fn bits(self) -> u64 {
        let counts = u64::from(self.pending & COUNT) | u64::from(self.expected & COUNT) << 20;
        counts | u64::from(self.bytes & (4 * COUNT + 3)) << 40 | u64::from(self.phase) << 63
    }
}

/// Gives the state from before, which is the token that an arrival returns.
fn change(context: &mut Context<'_>, place: Place, f: impl Fn(&mut State)) -> Outcome<u64> {
    context.block.has_signalled = true;
    context.update(place, 8, Purpose::Reduce, &|bits| {
        let mut state = State::from_bits(bits);
        f(&mut state);
        state = State::from_bits(state.bits());
        if state.pending == 0 && state.bytes == 0 {
            (state.pending, state.phase) = (state.expected, !state.phase);
        }
        state.bits()
    })
}

pub(super) fn complete(context: &mut Context<'_>, place: Place, bytes: u32) -> Outcome {
    change(context, place, |it| it.bytes = it.bytes.wrapping_sub(bytes)).map(drop)
}

/// Adds an operation that calls `f` with each lane's barrier and operand.
fn each(
    d: &mut Decoder<'_, '_>,
    (address, operand): (Address, Source<u32>),
    token: Option<u32>,
    f: impl Fn(&mut State, u32) + Send + Sync + 'static,
) -> Decoded {
    d.op(move |context| {
        for lane in lanes(context.mask) {
            let operand = context.rows[operand.0 as usize].0[lane];
            let before = change(context, context.place(&address, lane), |it| f(it, operand))?;
            for (row, word) in token.iter().flat_map(|it| *it..).zip(before.to_words()) {
                context.rows[row as usize].0[lane] = word;
            }
        }
        Ok(())
    })
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (
        d.one_of(&["acquire", "release", "relaxed"]),
        d.one_of(&["cta", "cluster"]),
        d.ty()?,
    );
    let space = d.space();
    if let Some(name) = d.one_of(&["arrive", "arrive_drop"]) {
        let (expects_bytes, drops) = (d.has("expect_tx"), name == "arrive_drop");
        d.has("noComplete");
        let operand = match d.operand_count() {
            2 => Source::at(d.constant(Constant::Literal(1))),
            _ => d.source(2)?,
        };
        let (address, token) = (d.address(1, space)?, d.target::<u64>(0)?);
        return each(
            d,
            (address, operand),
            Some(token.0),
            move |state, operand| {
                let (count, bytes) = if expects_bytes {
                    (1, operand)
                } else {
                    (operand, 0)
                };
                state.bytes = state.bytes.wrapping_add(bytes);
                state.pending = state.pending.wrapping_sub(count);
                state.expected = state.expected.wrapping_sub(count * u32::from(drops));
            },
        );
    }
    let names = [
        "init",
        "inval",
        "expect_tx",
        "complete_tx",
        "test_wait",
        "try_wait",
        "pending_count",
    ];
    let f: fn(&mut State, u32) = match d.one_of(&names).ok_or(Unsupported::MODIFIER)? {
        "init" => |it, count| *it = State::from_bits(u64::from(count & COUNT) * (1 << 20 | 1)),
        "expect_tx" => |it, bytes| it.bytes = it.bytes.wrapping_add(bytes),
        "complete_tx" => |it, bytes| it.bytes = it.bytes.wrapping_sub(bytes),
        "inval" => return d.address(0, space).map(drop),
        "pending_count" => return d.unary(|token: u32| token & COUNT),
        _ => return wait(d, space),
    };
    let operands = (d.address(0, space)?, d.source(1)?);
    each(d, operands, None, f)
}

fn wait(d: &mut Decoder<'_, '_>, space: Option<crate::Space>) -> Decoded {
    let (row, bit) = match d.has("parity") {
        true => (d.source::<u32>(2)?.0, 0),
        false => (d.source::<u64>(2)?.0 + 1, 31),
    };
    if d.operand_count() > 3 {
        d.source::<u32>(3)?;
    }
    let (address, is_done) = (d.address(1, space)?, d.target::<bool>(0)?);
    d.op(move |context| {
        for lane in lanes(context.mask) {
            let (place, mut bytes) = (context.place(&address, lane), [0; 8]);
            context.read(place, &mut bytes, AccessKind::Poll)?;
            let awaited = context.rows[row as usize].0[lane] >> bit & 1 != 0;
            let is_over = State::from_bits(u64::from_le_bytes(bytes)).phase != awaited;
            context.rows[is_done.0 as usize].0[lane] = is_over.into();
            if !is_over {
                context.polled(place.address);
            }
        }
        Ok(())
    })
}

/// `cp.async.mbarrier.arrive`. Without `.noinc` it also adds the arrival that it makes.
pub(super) fn arrive_after_copies(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, _, space) = (d.has("arrive"), d.ty()?, d.space());
    let count = Constant::Literal(d.has("noinc").into());
    let operands = (d.address(0, space)?, Source::at(d.constant(count)));
    each(d, operands, None, |it, count| {
        it.pending = it.pending.wrapping_sub(count)
    })
}

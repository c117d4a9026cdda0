//! Loads, stores, asynchronous copies and fences.

use std::sync::atomic::{self, Ordering};

use super::data::{vector_length, words};
use super::mbarrier;
use crate::compile::{Constant, Decoded, Decoder, Lane, Source, Unsupported};
use crate::execute::{AccessKind, Context, Outcome, Place, Transfer, lanes};
use crate::syntax::{Space, Type};

pub(super) const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

/// Takes what only steers caches. `policy` is the operand that a cache policy would be.
pub(super) fn skip_cache_hints(d: &mut Decoder<'_, '_>, policy: usize) -> Decoded {
    if d.has("L2::cache_hint") && policy < d.operand_count() {
        d.source::<u64>(policy)?;
    }
    let is_hint = |it: &str| {
        let is_operator = ["ca", "cg", "cs", "lu", "wb", "wt", "nc", "weak"].contains(&it);
        (is_operator || it.starts_with("L1::") || it.starts_with("L2::")).then_some(())
    };
    while d.take(is_hint).is_some() {}
    Ok(())
}

/// Takes a memory order and its scope, and says whether there was one.
fn is_strong(d: &mut Decoder<'_, '_>) -> bool {
    d.has("mmio");
    d.one_of(SCOPES);
    (d.one_of(&["volatile", "relaxed", "acquire", "release", "cv"])).is_some()
}

fn transfer(d: &mut Decoder<'_, '_>, shape: Shape, kind: AccessKind) -> Decoded<Transfer> {
    let is_load = matches!(kind, AccessKind::Read | AccessKind::Poll);
    let address = d.address(usize::from(is_load), shape.space)?;
    let elements = d.vector_rows(usize::from(!is_load), (shape.count, shape.ty), is_load)?;
    let rows = words(&elements, shape.ty).collect();
    Ok(Transfer {
        address,
        kind,
        rows,
    })
}

#[derive(Clone, Copy)]
struct Shape {
    space: Option<Space>,
    count: usize,
    ty: Type,
}

impl Shape {
    fn take(d: &mut Decoder<'_, '_>) -> Decoded<Self> {
        skip_cache_hints(d, 2)?;
        let (space, count, ty) = (d.space(), vector_length(d), d.ty()?);
        let fits = ty.bits() >= 8 && count * ty.bytes() as usize <= 16;
        fits.then_some(Self { space, count, ty })
            .ok_or(Unsupported::TYPE)
    }
}

pub(super) fn ld(d: &mut Decoder<'_, '_>) -> Decoded {
    let (is_poll, shape) = (is_strong(d), Shape::take(d)?);
    let Shape { count, ty, .. } = shape;
    let (size, from, targets) = (ty.bytes() as usize, d.operand(1)?, d.elements(0)?);
    let parameter = d.kernel_parameter(from, count * size);
    if let Some(offset) = parameter.filter(|_| targets.len() == count && size <= 8) {
        for (index, target) in targets.iter().enumerate() {
            let row = d.constant(Constant::Parameter(offset + index * size, ty));
            d.copy_row(target, row, ty, true)?;
        }
        return Ok(());
    }
    let kind = if is_poll {
        AccessKind::Poll
    } else {
        AccessKind::Read
    };
    let load = match ty {
        Type::S8 => load::<i8>,
        Type::S16 => load::<i16>,
        _ if size == 1 => load::<u8>,
        _ if size == 2 => load::<u16>,
        _ => load::<u32>,
    };
    let whole = transfer(d, shape, kind)?;
    let used = Vec::from_iter((0..targets.len()).filter(|it| d.is_read(&targets[*it])));
    if is_poll || used.is_empty() || used.len() == targets.len() {
        return load(d, whole);
    }
    // A compiler widens loads to a vector, past what the source reads and even past the array.
    let element = |index: usize| {
        let mut address = whole.address;
        address.offset = address.offset.wrapping_add((index * size) as i64);
        let rows = whole.rows.chunks(size.div_ceil(4)).nth(index);
        Transfer {
            address,
            kind,
            rows: rows.unwrap_or_default().into(),
        }
    };
    let mut elements = Vec::from_iter(used.into_iter().map(element));
    elements.sort_by_key(|it| it.rows.contains(&it.address.low));
    elements.into_iter().try_for_each(|it| load(d, it))
}

fn load<P: Lane>(d: &mut Decoder<'_, '_>, transfer: Transfer) -> Decoded {
    if transfer.kind == AccessKind::Read {
        return d.vector_op(
            #[inline(always)]
            move |context| context.load::<P>(&transfer),
        );
    }
    d.op(move |context| {
        let first = context.place(&transfer.address, context.first_lane());
        order(context, first)?;
        context.load::<P>(&transfer)?;
        atomic::fence(Ordering::Acquire);
        let mut seen = first.address;
        for row in &transfer.rows {
            let values = lanes(context.mask).map(|lane| context.rows[*row as usize].0[lane]);
            seen = values.fold(seen, |all, it| all.rotate_left(7) ^ u64::from(it));
        }
        context.polled(seen);
        Ok(())
    })
}

/// Waits for the block's turn, if other blocks can see this place.
pub(super) fn order(context: &Context<'_>, place: Place) -> Outcome {
    match place.space {
        Space::Global => context.in_order(),
        _ => Ok(()),
    }
}

pub(super) fn st(d: &mut Decoder<'_, '_>) -> Decoded {
    let (is_signal, shape) = (is_strong(d), Shape::take(d)?);
    let kind = if is_signal {
        d.may_signal_host();
        AccessKind::Atomic
    } else {
        AccessKind::Write
    };
    let transfer = transfer(d, shape, kind)?;
    match shape.ty.bytes() {
        1 => store::<u8>(d, transfer),
        2 => store::<u16>(d, transfer),
        _ => store::<u32>(d, transfer),
    }
}

fn store<P: Lane>(d: &mut Decoder<'_, '_>, transfer: Transfer) -> Decoded {
    if transfer.kind == AccessKind::Write {
        return d.vector_op(
            #[inline(always)]
            move |context| context.store::<P>(&transfer),
        );
    }
    d.op(move |context| {
        order(
            context,
            context.place(&transfer.address, context.first_lane()),
        )?;
        atomic::fence(Ordering::Release);
        context.store::<P>(&transfer)
    })
}

/// A copy is done as soon as it is issued, so there is never one to wait for.
pub(super) fn cp(d: &mut Decoder<'_, '_>) -> Decoded {
    if !d.has("async") || d.has("reduce") || d.has("tensor") {
        return Err(Unsupported::OPCODE);
    }
    let is_bulk = d.has("bulk");
    match d.one_of(&[
        "commit_group",
        "wait_all",
        "wait_group",
        "mbarrier",
        "prefetch",
    ]) {
        Some("wait_group") => {
            d.has("read");
            d.integer(0).map(drop)
        }
        Some("mbarrier") => mbarrier::arrive_after_copies(d),
        Some("prefetch") => hint(d),
        Some(_) => Ok(()),
        None if is_bulk => copy_in_bulk(d),
        None => copy(d),
    }
}

fn copy(d: &mut Decoder<'_, '_>) -> Decoded {
    let has_source_size = d.operand_count() > 3 + usize::from(d.names("L2::cache_hint"));
    skip_cache_hints(d, 3 + usize::from(has_source_size))?;
    let (to, from) = (d.space(), d.space());
    let (to, from, size) = (d.address(0, to)?, d.address(1, from)?, d.integer(2)?);
    if ![4, 8, 16].contains(&size) {
        return Err(Unsupported::OPERAND);
    }
    let wanted = match has_source_size {
        false => Source::at(d.constant(Constant::Literal(size as u64))),
        true if d.is_predicate(3) => {
            let (ignores, (target, wanted)) = (d.source(3)?, d.scratch());
            d.per_lane(
                target,
                ignores,
                move |it: bool| if it { 0 } else { size as u32 },
            )?;
            wanted
        }
        true => d.source::<u32>(3)?,
    };
    d.op(move |context| {
        for lane in lanes(context.mask) {
            let (size, mut bytes) = (size as usize, [0; 16]);
            let wanted = size.min(context.rows[wanted.0 as usize].0[lane] as usize);
            if wanted > 0 {
                let place = context.place(&from, lane);
                context.check_alignment(place, size, AccessKind::Read)?;
                context.read(place, &mut bytes[..wanted], AccessKind::Read)?;
            }
            context.write(context.place(&to, lane), &bytes[..size], AccessKind::Write)?;
        }
        Ok(())
    })
}

fn copy_in_bulk(d: &mut Decoder<'_, '_>) -> Decoded {
    let has_barrier = d.has("mbarrier::complete_tx::bytes");
    if !has_barrier && !d.has("bulk_group") {
        return Err(Unsupported::MODIFIER);
    }
    skip_cache_hints(d, 3 + usize::from(has_barrier))?;
    let (to, from) = (d.space(), d.space());
    let (to, from, size) = (d.address(0, to)?, d.address(1, from)?, d.source::<u32>(2)?);
    let barrier = has_barrier.then(|| d.address(3, Some(Space::Shared)));
    let barrier = barrier.transpose()?;
    d.op(move |context| {
        for lane in lanes(context.mask) {
            let size = context.rows[size.0 as usize].0[lane];
            let (to, from) = (context.place(&to, lane), context.place(&from, lane));
            for offset in (0..size.into()).step_by(16) {
                let mut bytes = [0; 16];
                context.read(from.plus(offset), &mut bytes, AccessKind::Read)?;
                context.write(to.plus(offset), &bytes, AccessKind::Write)?;
            }
            if let Some(barrier) = &barrier {
                mbarrier::complete(context, context.place(barrier, lane), size)?;
            }
        }
        Ok(())
    })
}

/// A prefetch or the like, which may name any address.
pub(super) fn hint(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (d.space(), d.one_of(&["L1", "L2"]));
    skip_cache_hints(d, usize::MAX)?;
    (0..d.operand_count()).try_for_each(|it| d.operand(it).map(drop))
}

/// A policy's bits mean nothing to a program.
pub(super) fn createpolicy(d: &mut Decoder<'_, '_>) -> Decoded {
    let _ = (d.one_of(&["fractional", "range", "cvt"]), d.ty()?, hint(d)?);
    let (to, zero) = (d.operand(0)?, d.constant(Constant::Literal(0)));
    d.copy_row(to, zero, Type::B64, true)
}

pub(super) fn fence(d: &mut Decoder<'_, '_>) -> Decoded {
    let is_order = |it: &str| {
        let orders = [
            "sc", "acq_rel", "acquire", "release", "proxy", "alias", "async",
        ];
        let is_restriction = it == "mbarrier_init" || it.starts_with("sync_restrict::");
        (orders.contains(&it) || is_restriction).then_some(())
    };
    while d.take(is_order).is_some() {}
    d.space();
    if d.names("sys") || d.names("gl") || d.names("gpu") {
        d.may_signal_host();
    }
    match d.one_of(&["cta", "cluster", "gl", "gpu", "sys"]) {
        Some("gl" | "gpu" | "sys") => d.op(|context| {
            context.in_order()?;
            atomic::fence(Ordering::SeqCst);
            // Old code spins on a plain load, with a fence in the loop.
            context.polled(0);
            Ok(())
        }),
        _ => Ok(()),
    }
}

//! What is known of an address.

use crate::native::call::Call;
use crate::native::pointers::{AnyOut, In, Out};
use crate::native::{Result, valid};
use model::{Allocation, Context, MemoryKind, Pool, Status};

/// The ordinal reported for memory that CUDA does not know.
pub const NO_DEVICE: i32 = -2;

const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;

/// An attribute's value, in the width that its caller expects.
enum Value {
    Narrow(i32),
    Wide(u64),
    Untouched,
}

impl Value {
    fn store(self, out: AnyOut) -> Result {
        match self {
            Self::Narrow(value) => out.of().set(value),
            Self::Wide(value) => out.of().set(value),
            Self::Untouched => Ok(()),
        }
    }
}

/// One `CUpointer_attribute` of an address in `found`, or its blank value if there is none.
fn value(call: &Call, attribute: u32, address: u64, found: Option<Allocation>) -> Result<Value> {
    let wide = |get: &dyn Fn(Allocation) -> u64| Value::Wide(found.map_or(0, get));
    let narrow = |get: fn(Allocation) -> i32| Value::Narrow(found.map_or(0, get));
    Ok(match attribute {
        1 => wide(&|it| it.context.unwrap_or(Context::NULL).0),
        2 => narrow(|it| if it.kind.is_pinned() { 1 } else { 2 }),
        // Measured: an address on the device is one in the current context.
        DEVICE_POINTER if call.model(|m, t| m.context_in_use(t)).is_err() => Value::Wide(0),
        DEVICE_POINTER => wide(&|_| address),
        HOST_POINTER => Value::Wide(match found {
            Some(it) if !it.kind.is_on_host() => 0,
            _ => address,
        }),
        7 => wide(&|it| it.id),
        6 | 8 => narrow(|it| (it.kind == MemoryKind::Managed).into()),
        9 => Value::Narrow(found.map_or(NO_DEVICE, |it| it.device.0)),
        // Measured: unknown memory has no range, not even an empty one.
        11 | 12 if found.is_none() => Value::Untouched,
        11 => wide(&|it| it.base),
        12 => wide(&|it| it.size),
        10 | 15 | 21 => narrow(|it| (it.kind == MemoryKind::Device).into()),
        13 => narrow(|_| 1),
        14 => Value::Wide(0),
        16 => narrow(|_| 3),
        17 => wide(&|it| match it.kind {
            MemoryKind::Pooled(pool) => pool.0,
            _ => Pool::NULL.0,
        }),
        5 | 18..=20 => return Err(call.not_supported()),
        _ => return Err(Status::INVALID_VALUE),
    })
}

pub fn attribute(call: &Call, out: AnyOut, attribute: u32, address: u64) -> Result {
    let found = call.model(|m, _| m.pointer_attributes(address))?;
    if attribute == DEVICE_POINTER {
        valid(!out.of::<u64>().is_null())?;
        call.model(|m, t| m.context_in_use(t))
            .or(Err(Status::INVALID_CONTEXT))?;
    }
    valid(attribute != HOST_POINTER || found.kind.is_on_host())?;
    value(call, attribute, address, Some(found))?.store(out)
}

/// Unlike the call for one attribute, this takes any address.
pub fn attributes(
    call: &Call,
    count: u32,
    attributes: In<u32>,
    outs: In<AnyOut>,
    address: u64,
) -> Result {
    let found = call.model(|m, _| m.ready().map(|()| m.allocation_at(address)))?;
    (0..count as usize).try_for_each(|index| {
        value(call, attributes.at(index)?, address, found)?.store(outs.at(index)?)
    })
}

pub fn range(call: &Call, base: Out<u64>, size: Out<u64>, address: u64) -> Result {
    if base.is_null() && size.is_null() {
        return call.model(|m, _| m.ready());
    }
    let found = call.model(|m, t| m.context_in_use(t).map(|_| m.allocation_at(address)))?;

    let found = found.ok_or(Status::NOT_FOUND)?;
    base.offer(found.base);
    size.offer(found.size);
    Ok(())
}

/// The allocation at `address`, and whether it is the current context's.
fn in_context(call: &Call, address: u64) -> Result<(Allocation, bool)> {
    call.model(|m, t| {
        let (context, found) = (m.context_in_use(t)?, m.pointer_attributes(address)?);
        Ok((found, found.context == Some(context)))
    })
}

pub fn on_device(call: &Call, out: Out<u64>, address: u64, flags: u32) -> Result {
    let (found, _) = in_context(call, address)?;
    valid(flags == 0 && found.kind.is_pinned())?;
    out.set(address)
}

/// Measured: all host memory is mapped, managed memory too, and only its own context sees it as portable.
pub fn pinned_flags(call: &Call, out: Out<u32>, address: u64) -> Result {
    const PORTABLE: u32 = 1;
    const MAPPED: u32 = 2;
    out.fill(|| match in_context(call, address)? {
        (found, _) if found.kind == MemoryKind::Managed => Ok(MAPPED),
        (found, true) if found.kind.is_pinned() => Ok(found.flags | MAPPED),
        (found, false) if found.kind.is_pinned() => Ok(found.flags & !PORTABLE | MAPPED),
        _ => Err(Status::INVALID_VALUE),
    })
}

//! What is known of an address.

use model::{AttributeValue, NullOutput};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::{AnyOut, In, Out};

fn store(value: AttributeValue, out: AnyOut) -> Result {
    match value {
        AttributeValue::Narrow(value) => out.of().set(value),
        AttributeValue::Wide(value) => out.of().set(value),
        AttributeValue::Untouched => Ok(()),
    }
}

pub fn attribute(call: &Call, out: AnyOut, attribute: u32, address: u64) -> Result {
    let value = call.model(|m, t| match out.of::<u8>().is_null() {
        true => Err(m.refuse_null(t, NullOutput::PointerAttribute)),
        false => m.pointer_attribute(t, attribute, address),
    });
    store(value?, out)
}

pub fn attributes(
    call: &Call,
    count: u32,
    attributes: In<u32>,
    outs: In<AnyOut>,
    address: u64,
) -> Result {
    call.model(|m, t| {
        m.ready()?;
        (0..count as usize).try_for_each(|index| {
            let value = m.pointer_attribute_or_blank(t, attributes.at(index)?, address)?;
            store(value, outs.at(index)?)
        })
    })
}

pub fn range(call: &Call, base: Out<u64>, size: Out<u64>, address: u64) -> Result {
    let is_wanted = !base.is_null() || !size.is_null();
    let found = call.model(|m, t| m.address_range(t, address, is_wanted))?;
    base.offer(found.0);
    size.offer(found.1);
    Ok(())
}

pub fn on_device(call: &Call, out: Out<u64>, address: u64, flags: u32) -> Result {
    out.set(call.model(|m, t| m.device_pointer(t, address, flags))?)
}

pub fn pinned_flags(call: &Call, out: Out<u32>, address: u64) -> Result {
    out.fill(|| call.model(|m, t| m.pinned_flags(t, address)))
}

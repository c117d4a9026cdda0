//! The runtime's current device, and its hold on primary contexts.

use std::cell::Cell;
use std::collections::BTreeSet;

use crate::native::call::Call;
use crate::native::driver::entry;
use crate::native::pointers::Out;
use crate::native::process::BesideModel;
use crate::native::{Result, valid};
use model::{Context, Device, Model, Status, ThreadId};

/// Mapping host memory is always on, so this flag is always reported and never stored.
const MAP_HOST: u32 = 8;

/// The devices whose primary context the runtime has retained, once each.
static RETAINED: BesideModel<BTreeSet<Device>> = BesideModel::new(BTreeSet::new());

thread_local! {
    /// What the runtime falls back on while the thread has no context.
    static CHOSEN: Cell<Device> = const { Cell::new(Device(0)) };
}

fn current_device(model: &Model, thread: ThreadId) -> Device {
    model.context_device(thread).unwrap_or(CHOSEN.get())
}

/// Gives up the runtime's retain of a context that is dead, unless someone else has already.
fn let_go(model: &mut Model, device: Device) -> Result {
    if RETAINED.get(model).remove(&device) && model.retain_count(device) > 0 {
        drop(model.primary_release(device)?);
    }
    Ok(())
}

/// A device's primary context, retained by the runtime and alive.
pub fn primary(model: &mut Model, device: Device) -> Result<Context> {
    if let Some(context) = model.primary_of(device)
        && model.context_is_alive(context)
        && RETAINED.get(model).contains(&device)
    {
        return Ok(context);
    }
    // Only a retain revives a context that was reset.
    let_go(model, device)?;
    let context = model.primary_retain(device)?;
    RETAINED.get(model).insert(device);
    Ok(context)
}

/// Measured: the runtime works in whatever context is current, and binds one only if there is none.
pub fn bind(model: &mut Model, thread: ThreadId) -> Result {
    let device = current_device(model, thread);
    match model.context_current(thread)? {
        None => {
            let context = primary(model, device)?;
            model.context_set(thread, context)
        }
        top if top == model.primary_of(device) => primary(model, device).map(drop),
        Some(_) => Ok(()),
    }
}

pub fn count(call: &Call, out: Out<i32>) -> Result {
    out.set(0)?;
    out.fill(|| call.model(|m, _| entry::start(m, 0).and_then(|()| m.device_count())))
}

pub fn get(call: &Call, out: Out<Device>) -> Result {
    out.set(call.model(|m, t| current_device(m, t)))
}

/// Measured: it starts the primary context at once, and replaces the top of the stack.
pub fn set(call: &Call, device: Device) -> Result {
    call.model(|m, t| primary(m, device).and_then(|context| m.context_set(t, context)))?;
    CHOSEN.set(device);
    Ok(())
}

pub fn init(call: &Call, device: Device, device_flags: u32, flags: u32) -> Result {
    valid(flags <= 1)?;
    call.model(|m, _| {
        if flags == 1 {
            m.primary_set_flags(device, device_flags & !MAP_HOST)?;
        }
        primary(m, device).map(drop)
    })
}

/// Measured: it gives up the runtime's retain too. The context stays current, and the runtime's next call revives it.
pub fn reset(call: &Call) -> Result {
    call.wait(|m, t| {
        let device = current_device(m, t);
        let wait = m.primary_reset(device)?;
        let_go(m, device).map(|()| wait)
    })
}

pub fn flags(call: &Call, out: Out<u32>) -> Result {
    let flags = call.model(|m, t| {
        let of_primary = || m.primary_state(current_device(m, t)).map(|state| state.0);
        m.context_flags(t).or_else(|_| of_primary())
    })?;
    out.set(flags | MAP_HOST)
}

pub fn set_flags(call: &Call, flags: u32) -> Result {
    call.model(|m, t| m.primary_set_flags(current_device(m, t), flags & !MAP_HOST))
}

fn peer(model: &mut Model, thread: ThreadId, peer: Device) -> Result<Context> {
    if peer == current_device(model, thread) {
        return Err(Status::PEER_ACCESS_UNSUPPORTED);
    }
    primary(model, peer)
}

pub fn enable_peer(call: &Call, device: Device, flags: u32) -> Result {
    call.model(|m, t| peer(m, t, device).and_then(|peer| m.peer_enable(t, peer, flags)))
}

pub fn disable_peer(call: &Call, device: Device) -> Result {
    call.model(|m, t| peer(m, t, device).and_then(|peer| m.peer_disable(t, peer)))
}

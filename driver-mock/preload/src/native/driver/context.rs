//! Contexts and the stack of them.

use model::{Context, Device, Event, NullOutput};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};

/// `CUctxCreateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CreateParameters {
    affinities: usize,
    affinity_count: i32,
    graphics: usize,
}

pub fn create(call: &Call, out: Out<Context>, flags: u32, device: Device) -> Result {
    call.make(out, NullOutput::Context(device), |m, t| {
        m.context_create(t, device, flags)
    })
}

pub fn create_v3(
    call: &Call,
    out: Out<Context>,
    _affinities: usize,
    affinity_count: i32,
    flags: u32,
    device: Device,
) -> Result {
    if affinity_count != 0 {
        return Err(call.not_supported());
    }
    create(call, out, flags, device)
}

pub fn create_v4(
    call: &Call,
    out: Out<Context>,
    parameters: In<CreateParameters>,
    flags: u32,
    device: Device,
) -> Result {
    if (parameters.get()).is_ok_and(|it| it.affinity_count != 0 || it.graphics != 0) {
        return Err(call.not_supported());
    }
    create(call, out, flags, device)
}

pub fn destroy(call: &Call, context: Context) -> Result {
    call.wait(|m, t| m.context_destroy(t, context))
}

pub fn push(call: &Call, context: Context) -> Result {
    call.model(|m, t| m.context_push(t, context))
}

pub fn pop(call: &Call, out: Out<Context>) -> Result {
    out.offer(call.model(|m, t| m.context_pop(t))?);
    Ok(())
}

pub fn set(call: &Call, context: Context) -> Result {
    call.model(|m, t| m.context_set(t, context))
}

pub fn current(call: &Call, out: Out<Context>) -> Result {
    let top = call.model(|m, t| m.context_current(t))?;
    out.set(top.unwrap_or(Context::NULL))
}

pub fn device(call: &Call, out: Out<Device>) -> Result {
    out.fill(|| call.model(|m, t| m.context_device(t)))
}

pub fn device_of(call: &Call, out: Out<Device>, context: Context) -> Result {
    out.fill(|| call.model(|m, t| m.context_device_named(t, context)))
}

pub fn synchronize(call: &Call) -> Result {
    call.wait(|m, t| m.context_synchronize(t))
}

pub fn synchronize_named(call: &Call, context: Context) -> Result {
    call.wait(|m, t| m.context_synchronize_named(t, context))
}

pub fn id(call: &Call, context: Context, out: Out<u64>) -> Result {
    out.fill(|| call.model(|m, t| m.context_id(t, context)))
}

pub fn api_version(call: &Call, context: Context, out: Out<u32>) -> Result {
    call.make(out, NullOutput::ApiVersion(context), |m, t| {
        m.context_api_version(t, context)
    })
}

pub fn flags(call: &Call, out: Out<u32>) -> Result {
    out.fill(|| call.model(|m, t| m.context_flags(t)))
}

pub fn set_flags(call: &Call, flags: u32) -> Result {
    call.model(|m, t| m.context_set_flags(t, flags))
}

pub fn limit(call: &Call, out: Out<u64>, limit: u32) -> Result {
    out.set(call.model(|m, t| m.context_limit(t, limit))?)
}

pub fn set_limit(call: &Call, limit: u32, value: u64) -> Result {
    call.model(|m, t| m.context_set_limit(t, limit, value))
}

pub fn cache_preference(call: &Call, out: Out<u32>) -> Result {
    out.set(call.model(|m, t| m.context_cache_preference(t))?)
}

pub fn set_cache_preference(call: &Call, preference: u32) -> Result {
    call.model(|m, t| m.context_set_cache_preference(t, preference))
}

pub fn priority_range(call: &Call, least: Out<i32>, greatest: Out<i32>) -> Result {
    let range = call.model(|m, t| m.stream_priority_range(t))?;
    least.offer(range.0);
    greatest.offer(range.1);
    Ok(())
}

pub fn enable_peer(call: &Call, peer: Context, flags: u32) -> Result {
    call.model(|m, t| m.peer_enable(t, peer, flags))
}

pub fn disable_peer(call: &Call, peer: Context) -> Result {
    call.model(|m, t| m.peer_disable(t, peer))
}

pub fn mark_for_profiler(call: &Call) -> Result {
    call.model(|m, t| m.profiler_mark(t))
}

pub fn record_event(call: &Call, context: Context, event: Event) -> Result {
    call.model(|m, _| m.context_record_event(context, event))
}

pub fn wait_event(call: &Call, context: Context, event: Event) -> Result {
    call.model(|m, _| m.context_wait_event(context, event))
}

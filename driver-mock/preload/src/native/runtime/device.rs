//! The runtime's current device.

use model::{Device, NullOutput};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::Out;

pub fn get(call: &Call, out: Out<Device>) -> Result {
    out.set(call.model(|m, t| m.runtime_device(t)))
}

pub fn set(call: &Call, device: Device) -> Result {
    call.model(|m, t| m.runtime_set_device(t, device))
}

pub fn init(call: &Call, device: Device, device_flags: u32, flags: u32) -> Result {
    call.model(|m, t| m.runtime_init_device(t, device, device_flags, flags))
}

pub fn reset(call: &Call) -> Result {
    call.wait(|m, t| m.runtime_reset(t))
}

pub fn flags(call: &Call, out: Out<u32>) -> Result {
    out.set(call.model(|m, t| m.runtime_flags(t))?)
}

pub fn set_flags(call: &Call, flags: u32) -> Result {
    call.model(|m, t| m.runtime_set_flags(t, flags))
}

pub fn limit(call: &Call, out: Out<u64>, limit: u32) -> Result {
    call.make(out, NullOutput::Limit, |m, t| m.context_limit(t, limit))
}

pub fn can_access_peer(call: &Call, out: Out<i32>, device: Device, peer: Device) -> Result {
    out.set(
        call.model(|m, _| m.device_can_access_peer(device, peer))?
            .into(),
    )
}

pub fn stop_profiler(call: &Call) -> Result {
    call.model(|m, t| m.runtime_stop_profiler(t))
}

pub fn enable_peer(call: &Call, device: Device, flags: u32) -> Result {
    call.model(|m, t| m.runtime_peer_enable(t, device, flags))
}

pub fn disable_peer(call: &Call, device: Device) -> Result {
    call.model(|m, t| m.runtime_peer_disable(t, device))
}

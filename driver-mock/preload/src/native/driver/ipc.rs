//! Memory and events that processes share.

use std::time::Duration;

use model::{Event, IpcHandle};

use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::{Result, valid};

pub fn memory_handle(call: &Call, out: Out<IpcHandle>, address: u64) -> Result {
    valid(!out.is_null())?;
    loop {
        match call.model(|m, t| m.ipc_memory_handle(t, address))? {
            Some(handle) => return out.set(handle),
            None => std::thread::sleep(Duration::from_micros(50)),
        }
    }
}

pub fn open_memory(call: &Call, out: Out<u64>, handle: IpcHandle, flags: u32) -> Result {
    out.fill(|| call.model(|m, t| m.ipc_open_memory(t, handle, flags)))
}

pub fn close_memory(call: &Call, address: u64) -> Result {
    call.wait(|m, t| m.ipc_close_memory(t, address))
}

pub fn event_handle(call: &Call, out: Out<IpcHandle>, event: Event) -> Result {
    out.fill(|| call.model(|m, _| m.ipc_event_handle(event)))
}

pub fn open_event(call: &Call, out: Out<Event>, handle: IpcHandle) -> Result {
    out.fill(|| call.model(|m, t| m.ipc_open_event(t, handle)))
}

//! Looking at the model. Nothing here is a driver call: it needs no `cuInit` and disturbs nothing.

use super::{Context, Device, Model, Phase, Stream, ThreadId};

impl Model {
    /// Whether `cuInit` has succeeded.
    pub fn is_initialized(&self) -> bool {
        !matches!(self.phase, Phase::Fresh | Phase::Failed)
    }

    /// A thread's whole context stack, bottom first.
    pub fn stack(&self, thread: ThreadId) -> &[Context] {
        self.threads.get(&thread).map_or(&[], |state| &state.stack)
    }

    /// Whether a context is alive.
    pub fn context_is_alive(&self, context: Context) -> bool {
        self.contexts
            .get(context)
            .is_some_and(|state| state.live.is_some())
    }

    /// The device of a context that is alive, primary, or still on a stack.
    pub fn device_of(&self, context: Context) -> Option<Device> {
        self.contexts.get(context).map(|state| state.device)
    }

    /// The handle of a device's primary context, if it has ever been retained.
    pub fn primary_of(&self, device: Device) -> Option<Context> {
        self.devices.get(device.0 as usize)?.primary
    }

    /// How many retains of a device's primary context are outstanding.
    pub fn retain_count(&self, device: Device) -> u32 {
        self.devices
            .get(device.0 as usize)
            .map_or(0, |state| state.retains)
    }

    /// Every live context, by handle.
    pub fn live_contexts(&self) -> Vec<Context> {
        let live = self
            .contexts
            .iter()
            .filter(|(_, state)| state.live.is_some());
        let mut live: Vec<_> = live.map(|(context, _)| context).collect();
        live.sort_unstable();
        live
    }

    /// The owner of a created stream, or none if it is not alive.
    pub fn stream_owner(&self, stream: Stream) -> Option<Context> {
        self.stream_handles
            .get(stream)
            .map(|stream| self.streams[*stream].scope)
    }

    /// Whether `value` was once a context, stream, event, module, function, graph, node or physical
    /// allocation, and is gone.
    pub(super) fn is_stale_handle(&self, value: u64) -> bool {
        self.contexts.is_stale(value)
            || self.stream_handles.is_stale(value)
            || self.events.is_stale(value)
            || self.modules.is_stale(value)
            || self.functions.is_stale(value)
            || self.graphs.is_stale(value)
            || self.nodes.is_stale(value)
            || self.virtual_memory.physical.is_stale(value)
            || self.executables.is_stale(value)
    }

    /// How many kernels have had their turn.
    pub fn kernels_launched(&self) -> u64 {
        self.kernels_launched
    }
}

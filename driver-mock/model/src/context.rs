//! Contexts, and each thread's stack of them.

use super::execution::HEAP_LIMIT;
use super::green::Green;
use super::queue::Wait;
use super::stream::{ContextStreams, StreamKind};
use super::{Context, Device, Model, Result, Status, ThreadId, require};
use crate::check::ObjectKind;

pub(super) struct ContextState {
    pub device: Device,
    pub primary: bool,
    pub green: Option<Green>,
    /// None once it is destroyed. The rest stays for as long as a stack can show it.
    pub live: Option<LiveContext>,
}

pub(super) struct LiveContext {
    pub id: u64,
    flags: u32,
    /// None until a kernel calls `malloc`.
    pub heap_used: Option<u64>,
    pub limits: [Option<u64>; LIMITS.len()],
    pub cache_preference: u32,
    /// The contexts whose memory this one may reach.
    pub peers: Vec<Context>,
    pub streams: ContextStreams,
    pub greens: Vec<Context>,
}

/// The first value of each `CUlimit`, or none if it is unsupported. Measured.
#[rustfmt::skip]
const LIMITS: [Option<u64>; 10] = [
    Some(1024), Some(8_650_752), Some(8 << 20), None, Some(2048),
    Some(64), Some(9_830_400), Some(232_448), Some(0), None,
];
const STACK_LIMIT: usize = 0;
/// Docs: the most local memory that a thread can have.
const MAX_STACK: u64 = 512 << 10;
const SCHEDULING_FLAGS: u32 = 0x07;
pub(crate) const MAP_HOST: u32 = 0x08;
const ALL_FLAGS: u32 = 0xff;

pub(crate) fn check_flags(flags: u32) -> Result<()> {
    let one_policy = (flags & SCHEDULING_FLAGS).count_ones() <= 1;
    require(flags & !ALL_FLAGS == 0 && one_policy, Status::INVALID_VALUE)
}

impl Model {
    /// The context that owns what the thread makes. Measured: nearly every call needs one.
    pub fn context_in_use(&self, thread: ThreadId) -> Result<Context> {
        self.scope_in_use(thread)
            .map(|top| self.primary_behind(top))
    }

    /// The top of the stack, which must be alive, and may be a green context.
    pub(super) fn scope_in_use(&self, thread: ThreadId) -> Result<Context> {
        let top = self.context_current(thread)?;
        self.usable(top.ok_or(Status::INVALID_CONTEXT)?)
    }

    fn usable(&self, context: Context) -> Result<Context> {
        self.live(context)?;
        self.permit_after_failure().map(|()| context)
    }

    /// Measured: copies and frees need no current context, but fail under a destroyed one.
    pub(super) fn refuse_destroyed_top(&self, thread: ThreadId) -> Result<()> {
        self.context_current(thread)?
            .map_or(Ok(()), |top| self.usable(top).map(drop))
    }

    pub(super) fn context(&self, context: Context) -> Result<&ContextState> {
        self.ready()?;
        self.contexts
            .get(context)
            .ok_or_else(|| self.unknown_handle(context.0, Status::INVALID_CONTEXT))
    }

    pub(super) fn live(&self, context: Context) -> Result<&LiveContext> {
        let live = self.context(context)?.live.as_ref();
        live.ok_or(Status::CONTEXT_IS_DESTROYED)
    }

    /// For a context that is known to be alive.
    pub(super) fn live_mut(&mut self, context: Context) -> &mut LiveContext {
        let live = self.contexts[context].live.as_mut();
        live.expect("the context is alive")
    }

    pub(super) fn start_context(&mut self, context: Context, flags: u32) {
        let streams = ContextStreams {
            legacy: self.new_stream(context, StreamKind::Legacy),
            retired_blocking: self.new_stream(context, StreamKind::Blocking),
            retired: self.new_stream(context, StreamKind::NonBlocking),
            ahead_of_legacy: Vec::new(),
            barrier: None,
        };
        let (what, legacy) = match self.contexts[context].primary {
            true => (ObjectKind::PrimaryContext, ObjectKind::LegacyStream),
            false => (ObjectKind::Context, ObjectKind::PrivateLegacyStream),
        };
        self.note_made(what, context.0, context);
        self.name_stream(streams.legacy, legacy);
        self.contexts[context].live = Some(LiveContext {
            id: self.fresh_id(),
            flags,
            heap_used: None,
            limits: LIMITS,
            cache_preference: 0,
            peers: Vec::new(),
            greens: Vec::new(),
            streams,
        });
    }

    /// Docs: a context takes its streams, events, modules and memory with it, but not pool memory.
    fn tear_down(&mut self, context: Context) -> Wait {
        if self.live(context).is_err() {
            return Wait::NONE;
        }
        for green in self.live_mut(context).greens.clone() {
            self.end_green(green);
        }
        self.abandon_captures(context);
        let owned = self.checker.context_ended(context.0);
        for address in owned.memory {
            self.free_after_all(context, address);
        }
        let wait = self.wait_for_context(context);
        self.orphan_events(&owned.handles);
        self.unload_all_of(context);
        self.remove_streams_of(context);
        self.contexts[context].live = None;
        self.contexts_with_peers.remove(&context);
        for other in self.contexts_with_peers.clone() {
            self.live_mut(other).peers.retain(|peer| *peer != context);
        }
        wait
    }

    /// Drops the record of a destroyed private context once no stack holds it.
    pub(super) fn forget_if_unreachable(&mut self, context: Context) {
        let state = self.contexts.get(context);
        if state.is_some_and(|state| state.live.is_none() && !state.primary)
            && !self.threads.values().any(|t| t.stack.contains(&context))
        {
            self.contexts.remove(context);
        }
    }

    /// `cuCtxCreate`. Measured: it pushes the new context.
    pub fn context_create(
        &mut self,
        thread: ThreadId,
        device: Device,
        flags: u32,
    ) -> Result<Context> {
        self.device(device)?;
        check_flags(flags)?;
        self.permit_after_failure()?;
        let context = self.contexts.insert(ContextState {
            device,
            primary: false,
            green: None,
            live: None,
        });
        self.start_context(context, flags);
        self.thread_mut(thread).stack.push(context);
        Ok(context)
    }

    /// `cuCtxDestroy`. Measured: it pops one entry if that is the caller's top. Other entries
    /// stay, and fail when they are used.
    pub fn context_destroy(&mut self, thread: ThreadId, context: Context) -> Result<Wait> {
        require(context != Context::NULL, Status::INVALID_VALUE)?;
        let state = self.context(context)?;
        require(
            !state.primary && state.green.is_none(),
            Status::INVALID_CONTEXT,
        )?;
        self.live(context)?;
        let wait = self.tear_down(context);
        self.thread_mut(thread).stack.pop_if(|top| *top == context);
        self.checker
            .ledger
            .popped(thread.0, self.stack(thread).len());
        self.forget_if_unreachable(context);
        Ok(wait)
    }

    /// `cuCtxPushCurrent`. Measured: a destroyed context can be pushed while a stack holds it.
    pub fn context_push(&mut self, thread: ThreadId, context: Context) -> Result<()> {
        self.ready()?;
        require(context != Context::NULL, Status::INVALID_VALUE)?;
        self.context(context)?;
        self.thread_mut(thread).stack.push(context);
        self.checker
            .ledger
            .pushed(thread.0, self.stack(thread).len());
        Ok(())
    }

    /// `cuCtxPopCurrent`.
    pub fn context_pop(&mut self, thread: ThreadId) -> Result<Context> {
        self.ready()?;
        let top = self.thread_mut(thread).stack.pop();
        let context = top.ok_or(Status::INVALID_CONTEXT)?;
        self.checker
            .ledger
            .popped(thread.0, self.stack(thread).len());
        self.forget_if_unreachable(context);
        Ok(context)
    }

    /// `cuCtxSetCurrent`. Measured: it replaces the top, and [`Context::NULL`] pops one entry.
    pub fn context_set(&mut self, thread: ThreadId, context: Context) -> Result<()> {
        self.ready()?;
        let new = (context != Context::NULL).then_some(context);
        if new.is_some() {
            self.context(context)?;
        }
        let stack = &mut self.thread_mut(thread).stack;
        let old = stack.pop();
        stack.extend(new);
        self.checker
            .ledger
            .popped(thread.0, self.stack(thread).len());
        if let Some(old) = old {
            self.forget_if_unreachable(old);
        }
        Ok(())
    }

    /// `cuCtxGetCurrent`.
    pub fn context_current(&self, thread: ThreadId) -> Result<Option<Context>> {
        self.ready().map(|()| self.stack(thread).last().copied())
    }

    /// `cuCtxGetDevice`. Measured: a destroyed context still answers.
    pub fn context_device(&self, thread: ThreadId) -> Result<Device> {
        let top = self.context_current(thread)?;
        Ok(self.context(top.ok_or(Status::INVALID_CONTEXT)?)?.device)
    }

    /// `cuCtxSynchronize`.
    pub fn context_synchronize(&mut self, thread: ThreadId) -> Result<Wait> {
        self.context_synchronize_named(thread, Context::NULL)
    }

    /// `cuCtxGetDevice_v2`. [`Context::NULL`] means the current one.
    pub fn context_device_named(&self, thread: ThreadId, context: Context) -> Result<Device> {
        if context == Context::NULL {
            return self.context_device(thread);
        }
        self.ready()?;
        self.device_of(context).ok_or(Status::INVALID_CONTEXT)
    }

    /// `cuCtxSynchronize_v2`. [`Context::NULL`] means the current one.
    pub fn context_synchronize_named(
        &mut self,
        thread: ThreadId,
        context: Context,
    ) -> Result<Wait> {
        let context = self.live_or_current(thread, context)?;
        self.refuse_if_capturing_in(context)?;
        Ok(self.synchronize(&self.all_work_of(context)))
    }

    pub(super) fn live_or_current(&self, thread: ThreadId, context: Context) -> Result<Context> {
        match context {
            Context::NULL => self.scope_in_use(thread),
            named => self.live(named).map(|_| named),
        }
    }

    /// `cuCtxGetApiVersion`. Measured: a destroyed context that is named is an invalid one.
    pub fn context_api_version(&self, thread: ThreadId, context: Context) -> Result<u32> {
        match self.live_or_current(thread, context) {
            Err(Status::CONTEXT_IS_DESTROYED) if context != Context::NULL => {
                Err(Status::INVALID_CONTEXT)
            }
            found => found.map(|_| 3020),
        }
    }

    /// `cuProfilerStart` and `cuProfilerStop`. With no profiler attached, they do nothing.
    pub fn profiler_mark(&mut self, thread: ThreadId) -> Result<()> {
        self.context_to_change(thread).map(drop)
    }

    /// Measured: changing a context's settings is unsafe during a capture.
    fn context_to_change(&mut self, thread: ThreadId) -> Result<Context> {
        let context = self.context_in_use(thread)?;
        self.refuse_unsafe_call(thread).map(|()| context)
    }

    /// `cuCtxGetId`. [`Context::NULL`] means the current one.
    pub fn context_id(&self, thread: ThreadId, context: Context) -> Result<u64> {
        Ok(self.live(self.live_or_current(thread, context)?)?.id)
    }

    /// `cuCtxGetFlags`. Measured: a destroyed context has none.
    pub fn context_flags(&self, thread: ThreadId) -> Result<u32> {
        let top = self
            .context_current(thread)?
            .ok_or(Status::INVALID_CONTEXT)?;
        Ok(self.live(top).map_or(0, |live| live.flags))
    }

    /// `cuCtxSetFlags`. Measured: whether host memory is mapped cannot change.
    pub fn context_set_flags(&mut self, thread: ThreadId, flags: u32) -> Result<()> {
        let context = self.context_in_use(thread)?;
        check_flags(flags)?;
        let live = self.live_mut(context);
        live.flags = flags & !MAP_HOST | live.flags & MAP_HOST;
        Ok(())
    }

    /// `cuCtxGetLimit`.
    pub fn context_limit(&self, thread: ThreadId, limit: u32) -> Result<u64> {
        let limits = &self.live(self.context_in_use(thread)?)?.limits;
        let known = limits.get(limit as usize).ok_or(Status::INVALID_VALUE)?;
        known.ok_or(Status::UNSUPPORTED_LIMIT)
    }

    /// `cuCtxSetLimit`. Measured: the heap's size is fixed once a kernel has used it, and the
    /// stack's is rounded up, unless that would leave it as it is.
    pub fn context_set_limit(&mut self, thread: ThreadId, limit: u32, value: u64) -> Result<()> {
        let context = self.context_to_change(thread)?;
        let old = self.context_limit(thread, limit)?;
        let value = match limit as usize {
            STACK_LIMIT if value > MAX_STACK => return Err(Status::INVALID_VALUE),
            STACK_LIMIT if value.div_ceil(16) != old.div_ceil(16) => value.next_multiple_of(16),
            _ => value,
        };
        let live = self.live_mut(context);
        require(
            limit as usize != HEAP_LIMIT || live.heap_used.is_none(),
            Status::INVALID_VALUE,
        )?;
        live.limits[limit as usize] = Some(value);
        Ok(())
    }

    /// `cuCtxGetCacheConfig`.
    pub fn context_cache_preference(&self, thread: ThreadId) -> Result<u32> {
        Ok(self.live(self.context_in_use(thread)?)?.cache_preference)
    }

    /// `cuCtxSetCacheConfig`. The value is kept, and changes nothing.
    pub fn context_set_cache_preference(&mut self, thread: ThreadId, value: u32) -> Result<()> {
        let context = self.context_to_change(thread)?;
        require(value <= 3, Status::INVALID_VALUE)?;
        self.live_mut(context).cache_preference = value;
        Ok(())
    }

    /// `cuCtxEnablePeerAccess`. Docs: it is one-way, from the current context to `peer`.
    pub fn peer_enable(&mut self, thread: ThreadId, peer: Context, flags: u32) -> Result<()> {
        let context = self.context_in_use(thread)?;
        // Measured: bad flags come after an unknown peer, and before a destroyed one.
        self.context(peer)?;
        require(flags == 0, Status::INVALID_VALUE)?;
        self.live(peer)?;
        let peer = self.primary_behind(peer);
        // Measured: no context of the same device is a peer, not even this one.
        let (from, to) = (self.contexts[context].device, self.contexts[peer].device);
        require(
            self.device_can_access_peer(from, to)?,
            Status::PEER_ACCESS_UNSUPPORTED,
        )?;
        let peers = &mut self.live_mut(context).peers;
        require(!peers.contains(&peer), Status::PEER_ACCESS_ALREADY_ENABLED)?;
        peers.push(peer);
        self.contexts_with_peers.insert(context);
        Ok(())
    }

    /// `cuCtxDisablePeerAccess`.
    pub fn peer_disable(&mut self, thread: ThreadId, peer: Context) -> Result<()> {
        let context = self.context_in_use(thread)?;
        self.live(peer)?;
        self.refuse_unsafe_call(thread)?;
        let peers = &mut self.live_mut(context).peers;
        require(peers.contains(&peer), Status::PEER_ACCESS_NOT_ENABLED)?;
        peers.retain(|other| *other != peer);
        Ok(())
    }

    /// `cuDevicePrimaryCtxRetain`. Measured: it leaves the stack alone, and revives a released or
    /// reset context under the same handle, unless a kernel has failed.
    pub fn primary_retain(&mut self, device: Device) -> Result<Context> {
        let known = self.device(device)?.primary;
        let is_alive = known.is_some_and(|it| self.context_is_alive(it));
        require(
            is_alive || self.permit_after_failure().is_ok(),
            Status::DEVICE_UNAVAILABLE,
        )?;
        let fresh = ContextState {
            device,
            primary: true,
            green: None,
            live: None,
        };
        let context = known.unwrap_or_else(|| self.contexts.insert(fresh));
        let state = self.device_mut(device)?;
        state.primary = Some(context);
        state.retains += 1;
        let flags = state.primary_flags | MAP_HOST;
        if self.live(context).is_err() {
            self.start_context(context, flags);
        }
        Ok(context)
    }

    /// `cuDevicePrimaryCtxRelease`. Measured: the last release destroys it and pops nothing.
    pub fn primary_release(&mut self, device: Device) -> Result<Wait> {
        let state = self.device_mut(device)?;
        if state.retains == 0 {
            self.checker.ledger.unmatched_release(device.0 as u64);
            return Err(Status::INVALID_CONTEXT);
        }
        state.retains -= 1;
        if state.retains > 0 {
            return Ok(Wait::NONE);
        }
        self.primary_reset(device)
    }

    /// `cuDevicePrimaryCtxReset`. Measured: the retains stay, and the flags go.
    pub fn primary_reset(&mut self, device: Device) -> Result<Wait> {
        let state = self.device_mut(device)?;
        state.primary_flags = 0;
        let primary = state.primary;
        Ok(primary.map_or(Wait::NONE, |context| self.tear_down(context)))
    }

    /// `cuDevicePrimaryCtxGetState`: its flags, and whether it is alive.
    pub fn primary_state(&self, device: Device) -> Result<(u32, bool)> {
        let state = self.device(device)?;
        let alive = state.primary.is_some_and(|c| self.context_is_alive(c));
        Ok((state.primary_flags, alive))
    }

    /// `cuDevicePrimaryCtxSetFlags`. Measured: it works on a live context too. A primary
    /// context always maps host memory, and refuses to be told to.
    pub fn primary_set_flags(&mut self, device: Device, flags: u32) -> Result<()> {
        let state = self.device_mut(device)?;
        check_flags(flags)?;
        require(flags & MAP_HOST == 0, Status::INVALID_VALUE)?;
        state.primary_flags = flags;
        if let Some(context) = state.primary
            && self.context_is_alive(context)
        {
            self.live_mut(context).flags = flags | MAP_HOST;
        }
        Ok(())
    }
}

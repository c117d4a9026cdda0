//! The runtime's current device, and its hold on primary contexts.

use super::errors;
use crate::context::{MAP_HOST, check_flags};
use crate::{Context, Device, Model, Result, Stream, ThreadId, Wait, require};

impl Model {
    /// `cudaGetDevice`.
    pub fn runtime_device(&self, thread: ThreadId) -> Device {
        let chosen = || self.threads.get(&thread).map(|state| state.runtime.device);
        self.context_device(thread)
            .ok()
            .or_else(chosen)
            .unwrap_or_default()
    }

    /// Gives up the runtime's retain of a context that is dead, unless someone else has already.
    fn runtime_release(&mut self, device: Device) -> Result<()> {
        if self.runtime.retained.remove(&device) && self.retain_count(device) > 0 {
            drop(self.primary_release(device)?);
        }
        Ok(())
    }

    /// A device's primary context, retained by the runtime and alive.
    pub fn runtime_context(&mut self, device: Device) -> Result<Context> {
        if let Some(context) = self.primary_of(device)
            && self.context_is_alive(context)
            && self.runtime.retained.contains(&device)
        {
            return Ok(context);
        }
        // Only a retain revives a context that was reset.
        self.runtime_release(device)?;
        let context = self.primary_retain(device)?;
        self.runtime.retained.insert(device);
        Ok(context)
    }

    /// Measured: the runtime works in whatever context is current, and binds one only if there is none.
    pub fn runtime_bind(&mut self, thread: ThreadId) -> Result<()> {
        let device = self.runtime_device(thread);
        match self.context_current(thread)? {
            None => {
                let context = self.runtime_context(device)?;
                self.context_set(thread, context)
            }
            top if top == self.primary_of(device) => self.runtime_context(device).map(drop),
            Some(_) => Ok(()),
        }
    }

    /// Measured: a few calls bind a context only if their stream needs one.
    pub fn runtime_bind_for(&mut self, thread: ThreadId, stream: Stream) -> Result<()> {
        match stream {
            Stream::NULL | Stream::LEGACY | Stream::PER_THREAD => self.runtime_bind(thread),
            _ => Ok(()),
        }
    }

    /// `cudaSetDevice`. Measured: it starts the primary context at once, and replaces the top of
    /// the stack even if that fails.
    pub fn runtime_set_device(&mut self, thread: ThreadId, device: Device) -> Result<()> {
        let started = self.runtime_context(device);
        if let Some(context) = self.primary_of(device) {
            self.context_set(thread, context)?;
            self.thread_mut(thread).runtime.device = device;
        }
        started.map(drop)
    }

    /// `cudaInitDevice`. The only flag says that `device_flags` are to be used. Measured: others
    /// are ignored, and a failure leaves the primary context pushed.
    pub fn runtime_init_device(
        &mut self,
        thread: ThreadId,
        device: Device,
        device_flags: u32,
        flags: u32,
    ) -> Result<()> {
        let outcome = self.runtime_context(device).and_then(|_| match flags & 1 {
            0 => Ok(()),
            _ => self.primary_set_flags(device, device_flags & !MAP_HOST),
        });
        let left = self.primary_of(device).filter(|_| outcome.is_err());
        self.thread_mut(thread).stack.extend(left);
        outcome
    }

    /// `cudaDriverGetVersion`. Measured: it starts the driver, and answers even if that fails.
    pub fn runtime_driver_version(&mut self) -> i32 {
        let _ = self.runtime_start();
        Self::DRIVER_VERSION
    }

    /// `cudaDeviceReset`. Measured: it does nothing unless a live primary context is current. It
    /// gives up the runtime's retain too. The context stays current, and the next call revives it.
    pub fn runtime_reset(&mut self, thread: ThreadId) -> Result<Wait> {
        let device = self.runtime_device(thread);
        let current = self.context_current(thread)?;
        if !current
            .is_some_and(|it| Some(it) == self.primary_of(device) && self.context_is_alive(it))
        {
            return Ok(Wait::NONE);
        }
        let wait = self.primary_reset(device)?;
        self.runtime_release(device).map(|()| wait)
    }

    /// `cudaGetDeviceFlags`. Measured: they are the current context's, or those that the primary
    /// one would start with.
    pub fn runtime_flags(&self, thread: ThreadId) -> Result<u32> {
        let of_primary = || Ok(self.primary_state(self.runtime_device(thread))?.0 | MAP_HOST);
        self.context_flags(thread).or_else(|_| of_primary())
    }

    /// Measured: calls that concern a whole device refuse a context that is not its primary one.
    fn device_of_current_primary(&self, thread: ThreadId) -> Result<Device> {
        let device = self.runtime_device(thread);
        let top = self.context_current(thread)?;
        let is_primary = top.map(|it| self.primary_behind(it)) == self.primary_of(device);
        require(is_primary, errors::INCOMPATIBLE_CONTEXT).map(|()| device)
    }

    /// `cudaSetDeviceFlags`.
    pub fn runtime_set_flags(&mut self, thread: ThreadId, flags: u32) -> Result<()> {
        check_flags(flags)?;
        self.runtime_bind(thread)?;
        self.primary_set_flags(self.device_of_current_primary(thread)?, flags & !MAP_HOST)
    }

    fn runtime_peer(&mut self, thread: ThreadId, peer: Device) -> Result<Context> {
        self.device_of_current_primary(thread)?;
        self.runtime_context(peer)
    }

    /// `cudaDeviceEnablePeerAccess`.
    pub fn runtime_peer_enable(
        &mut self,
        thread: ThreadId,
        peer: Device,
        flags: u32,
    ) -> Result<()> {
        let peer = self.runtime_peer(thread, peer)?;
        self.peer_enable(thread, peer, flags)
    }

    /// `cudaDeviceDisablePeerAccess`.
    pub fn runtime_peer_disable(&mut self, thread: ThreadId, peer: Device) -> Result<()> {
        let peer = self.runtime_peer(thread, peer)?;
        self.peer_disable(thread, peer)
    }

    /// `cudaProfilerStop`. Measured: with no live context there is nothing to stop.
    pub fn runtime_stop_profiler(&mut self, thread: ThreadId) -> Result<()> {
        match self.context_current(thread)? {
            Some(context) if self.context_is_alive(context) => self.profiler_mark(thread),
            _ => Ok(()),
        }
    }
}

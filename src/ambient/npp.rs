//! The stream context that NPP's `_Ctx` functions take.

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use super::{Ambient, Error, thread_local};
use crate::driver::{Attribute, ContextHandle, Device, DriverError, StreamHandle};

/// NPP's `NppStreamContext`, to be passed by value. The layout is that of NPP 12.3 to 13.2.
///
/// It does not keep its stream alive: use it while the stream is current or saved.
///
/// ```
/// # #[cfg(feature = "model")] {
/// # use ctxcheck::driver::Device;
/// # let ambient = ctxcheck::ambient::Ambient::new(ctxcheck::driver::Model::new(2))?;
/// let stream = ambient.make_stream(Device(1), Default::default())?;
/// let _scope = ambient.enter(&stream)?;
/// let npp = ambient.npp_context()?;
/// assert_eq!((npp.device, npp.stream), (1, stream.handle()));
/// # }
/// # Ok::<(), ctxcheck::ambient::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Exhaustive: NPP fixes the fields, and a `Router` has to build one.
#[repr(C)]
pub struct NppStreamContext {
    /// `hStream`.
    pub stream: StreamHandle,
    /// `nCudaDeviceId`.
    pub device: c_int,
    /// `nMultiProcessorCount`.
    pub multiprocessors: c_int,
    /// `nMaxThreadsPerMultiProcessor`.
    pub max_threads_per_multiprocessor: c_int,
    /// `nMaxThreadsPerBlock`.
    pub max_threads_per_block: c_int,
    /// `nSharedMemPerBlock`.
    pub shared_memory_per_block: usize,
    /// `nCudaDevAttrComputeCapabilityMajor`.
    pub compute_capability_major: c_int,
    /// `nCudaDevAttrComputeCapabilityMinor`.
    pub compute_capability_minor: c_int,
    /// `nStreamFlags`.
    pub stream_flags: c_uint,
    /// `nReserved0`, which is zero.
    pub reserved: c_int,
}

impl Ambient {
    /// The NPP context for the current device and stream. A thread with no context gets
    /// [`Error::NoContext`], never a guess at device 0.
    #[inline]
    pub fn npp_context(&self) -> Result<NppStreamContext, Error> {
        let Some(top) = self.backend.current_context()? else {
            return Err(Error::NoContext);
        };
        self.npp_context_in(self.device_of_top(top)?, Some(top))
    }

    /// The NPP context for a device, on any thread. It binds no context.
    ///
    /// The stream is that of the current context if that is on the device, and otherwise that of
    /// the instance's own context there. NPP launches in the current context, so call it in a
    /// scope on the device.
    #[inline]
    pub fn npp_context_on(&self, device: Device) -> Result<NppStreamContext, Error> {
        let Some(own) = self.contexts.get(device.0 as usize) else {
            return Err(self.no_such_device(device));
        };
        let own = own.get().map(|own| own.handle);
        let context = match self.backend.current_context()? {
            Some(top) if Some(top) == own || self.device_of_top(top)? == device => Some(top),
            _ if own.is_none() => self.primary_with_a_stream(device)?,
            _ => own,
        };
        self.npp_context_in(device, context)
    }

    /// An adopted stream may be in the primary context before the instance has retained that,
    /// and only retaining it tells.
    #[cold]
    fn primary_with_a_stream(&self, device: Device) -> Result<Option<ContextHandle>, Error> {
        let has_stream = thread_local::read(self.id, |state| Some(state.has_stream_on(device)));
        if self.private_contexts || has_stream != Some(true) {
            return Ok(None);
        }
        Ok(Some(self.context(device)?.handle))
    }

    #[inline]
    fn device_of_top(&self, top: ContextHandle) -> Result<Device, DriverError> {
        match self.own_context(top) {
            Some(own) => Ok(own.device),
            None => self.driver().current_device(),
        }
    }

    #[inline]
    fn npp_context_in(
        &self,
        device: Device,
        context: Option<ContextHandle>,
    ) -> Result<NppStreamContext, Error> {
        let Some(cache) = self.npp_devices.get(device.0 as usize) else {
            return Err(self.no_such_device(device));
        };
        let device_fields = match cache.get() {
            Some(fields) => fields,
            None => self.read_device_fields(device, cache)?,
        };
        let chosen = |it| thread_local::read(self.id, |state| state.stream_with_flag(it));
        let (stream, is_non_blocking) = context
            .and_then(chosen)
            .unwrap_or((StreamHandle::LEGACY, false));
        Ok(NppStreamContext {
            stream,
            stream_flags: is_non_blocking.into(),
            ..*device_fields
        })
    }

    #[cold]
    fn read_device_fields<'a>(
        &self,
        device: Device,
        cache: &'a OnceLock<NppStreamContext>,
    ) -> Result<&'a NppStreamContext, DriverError> {
        let read = |attribute| self.driver().device_attribute(device, attribute);
        let fields = NppStreamContext {
            stream: StreamHandle::LEGACY,
            device: device.0 as c_int,
            multiprocessors: read(Attribute::MultiprocessorCount)?,
            max_threads_per_multiprocessor: read(Attribute::MaxThreadsPerMultiprocessor)?,
            max_threads_per_block: read(Attribute::MaxThreadsPerBlock)?,
            shared_memory_per_block: read(Attribute::MaxSharedMemoryPerBlock)? as usize,
            compute_capability_major: read(Attribute::ComputeCapabilityMajor)?,
            compute_capability_minor: read(Attribute::ComputeCapabilityMinor)?,
            stream_flags: 0,
            reserved: 0,
        };
        Ok(cache.get_or_init(|| fields))
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::mem::offset_of;

    use super::NppStreamContext as Npp;

    #[test]
    fn the_layout_is_npps() {
        let offsets = [
            offset_of!(Npp, stream),
            offset_of!(Npp, device),
            offset_of!(Npp, multiprocessors),
            offset_of!(Npp, max_threads_per_multiprocessor),
            offset_of!(Npp, max_threads_per_block),
            offset_of!(Npp, shared_memory_per_block),
            offset_of!(Npp, compute_capability_major),
            offset_of!(Npp, compute_capability_minor),
            offset_of!(Npp, stream_flags),
            offset_of!(Npp, reserved),
        ];
        assert_eq!(offsets, [0, 8, 12, 16, 20, 24, 32, 36, 40, 44]);
        assert_eq!(size_of::<Npp>(), 48);
    }
}

//! The plain values that cross the [`Driver`](super::Driver) trait. None of them owns anything.

use std::ffi::c_void;
use std::fmt;
use std::num::NonZeroUsize;

/// A device ordinal, shown as `gpu0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(pub u32);

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gpu{}", self.0)
    }
}

/// A non-null `CUcontext`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextHandle(NonZeroUsize);

impl ContextHandle {
    /// The handle with this value, or `None` for null.
    #[inline]
    pub fn from_raw(value: usize) -> Option<Self> {
        NonZeroUsize::new(value).map(Self)
    }

    /// The handle's value.
    #[inline]
    pub fn raw(self) -> usize {
        self.0.get()
    }

    /// The handle as C takes it.
    #[inline]
    pub fn as_ptr(self) -> *mut c_void {
        self.raw() as *mut c_void
    }
}

/// A `CUstream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct StreamHandle(usize);

impl StreamHandle {
    /// The legacy default stream of the current context.
    pub const LEGACY: Self = Self(1);
    /// The calling thread's default stream in the current context.
    pub const PER_THREAD: Self = Self(2);

    /// The handle with this value. Null means [`LEGACY`](Self::LEGACY).
    #[inline]
    pub fn from_raw(value: usize) -> Self {
        Self(value.max(Self::LEGACY.0))
    }

    /// The handle's value.
    #[inline]
    pub fn raw(self) -> usize {
        self.0
    }

    /// The handle as C takes it.
    #[inline]
    pub fn as_ptr(self) -> *mut c_void {
        self.0 as *mut c_void
    }

    /// Whether the handle means a stream "of the current context".
    #[inline]
    pub fn is_default(self) -> bool {
        self == Self::LEGACY || self == Self::PER_THREAD
    }
}

/// A `CUevent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventHandle(usize);

impl EventHandle {
    /// The handle with this value.
    pub fn from_raw(value: usize) -> Self {
        Self(value)
    }

    /// The handle's value.
    pub fn raw(self) -> usize {
        self.0
    }

    /// The handle as C takes it.
    pub fn as_ptr(self) -> *mut c_void {
        self.0 as *mut c_void
    }
}

/// An address in the space that devices and the host share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// How a stream is made. The default is non-blocking, at priority 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Whether the stream is ordered with the legacy default stream.
    pub blocking: bool,
    /// Lower is more urgent. The driver clamps it to the device's range.
    pub priority: i32,
}

impl StreamOptions {
    /// Sets whether the stream is ordered with the legacy default stream.
    #[must_use]
    pub fn blocking(self, blocking: bool) -> Self {
        Self { blocking, ..self }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// The flags of `cuStreamCreate`.
    pub(crate) fn flags(self) -> u32 {
        u32::from(!self.blocking)
    }
}

/// A `CUdevice_attribute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum Attribute {
    /// Most threads in a block.
    MaxThreadsPerBlock = 1,
    /// Most bytes of shared memory for a block.
    MaxSharedMemoryPerBlock = 8,
    /// Number of multiprocessors.
    MultiprocessorCount = 16,
    /// Most resident threads on a multiprocessor.
    MaxThreadsPerMultiprocessor = 39,
    /// Major compute capability.
    ComputeCapabilityMajor = 75,
    /// Minor compute capability.
    ComputeCapabilityMinor = 76,
}

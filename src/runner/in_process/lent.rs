//! The recorder as the subject holds it: it notes the calls that fail, and says when the last of
//! the subject's threads has let go.

use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Recorder;
use crate::driver::{
    Address, Attribute, ContextHandle, Device, Driver, DriverError, EventHandle, HostFunction,
    StreamHandle, StreamOptions, sealed,
};
use crate::sync::lock;

type Result<T = ()> = std::result::Result<T, DriverError>;

/// Whether the subject still holds its driver.
#[derive(Clone, Default)]
pub(super) struct Loan(Arc<(Mutex<bool>, Condvar)>);

impl Loan {
    fn set(&self, is_held: bool) {
        let (held, changed) = &*self.0;
        *lock(held) = is_held;
        changed.notify_all();
    }

    pub(super) fn ends_within(&self, wait: Duration) -> bool {
        let (held, changed) = &*self.0;
        let held = lock(held);
        let waited = changed.wait_timeout_while(held, wait, |held| *held);
        !*waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

pub(super) struct Lent {
    recorder: Recorder,
    loan: Loan,
}

impl Lent {
    pub(super) fn new(recorder: Recorder, loan: &Loan) -> Self {
        loan.set(true);
        let loan = loan.clone();
        Self { recorder, loan }
    }

    /// For a call that does something, which is left undone if it fails.
    fn acts<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|&error| self.recorder.note_refusal(error))
    }

    /// For a call that only asks, so that an error is an answer too.
    fn asks<T>(&self, result: Result<T>) -> Result<T> {
        result
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.loan.set(false);
    }
}

macro_rules! forward {
    ($($sort:ident $method:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($parameter: $type),*) -> Result<$result> {
            self.$sort(self.recorder.$method($($parameter),*))
        }
    )*};
}

impl sealed::Sealed for Lent {}

impl Driver for Lent {
    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result {
        // SAFETY: the caller's promise is passed on.
        self.acts(unsafe { self.recorder.copy(to, from, bytes, stream) })
    }

    forward! {
        acts init() -> ();
        asks device_count() -> u32;
        asks device_attribute(device: Device, attribute: Attribute) -> i32;
        acts retain_primary(device: Device) -> ContextHandle;
        acts release_primary(device: Device) -> ();
        acts create_context(device: Device) -> ContextHandle;
        acts destroy_context(context: ContextHandle) -> ();
        acts push_context(context: ContextHandle) -> ();
        acts pop_context() -> ();
        acts set_context(context: Option<ContextHandle>) -> ();
        asks current_context() -> Option<ContextHandle>;
        asks current_device() -> Device;
        acts synchronize_context() -> ();
        asks priority_range() -> RangeInclusive<i32>;
        acts create_stream(options: StreamOptions) -> StreamHandle;
        acts destroy_stream(stream: StreamHandle) -> ();
        asks stream_flags(stream: StreamHandle) -> u32;
        asks stream_priority(stream: StreamHandle) -> i32;
        asks stream_context(stream: StreamHandle) -> ContextHandle;
        acts synchronize_stream(stream: StreamHandle) -> ();
        asks query_stream(stream: StreamHandle) -> ();
        acts wait_event(stream: StreamHandle, event: EventHandle) -> ();
        acts launch_host_function(stream: StreamHandle, function: HostFunction) -> ();
        acts create_event() -> EventHandle;
        acts destroy_event(event: EventHandle) -> ();
        acts record_event(event: EventHandle, stream: StreamHandle) -> ();
        acts synchronize_event(event: EventHandle) -> ();
        asks query_event(event: EventHandle) -> ();
        acts allocate(bytes: usize) -> Address;
        acts free(memory: Address) -> ();
        acts allocate_async(bytes: usize, stream: StreamHandle) -> Address;
        acts free_async(memory: Address, stream: StreamHandle) -> ();
        acts allocate_pinned(bytes: usize) -> Address;
        acts free_pinned(memory: Address) -> ();
        acts fill(memory: Address, value: u8, bytes: usize, stream: StreamHandle) -> ();
    }
}

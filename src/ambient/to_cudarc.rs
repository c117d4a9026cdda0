//! Letting cudarc queue work on `ambient`'s streams.

use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaContext, CudaStream};

use super::adopt::ForeignOwner;
use super::{Ambient, Error, Stream};
use crate::driver::{DriverError, Status};
use crate::sync::lock;

/// cudarc's wrapper does not keep the stream alive, so this does for as long as the wrapper lives.
struct Lent {
    wrapper: Weak<CudaStream>,
    stream: Stream,
    context: Arc<Anchor>,
}

/// A stream of cudarc's own, which nothing uses. cudarc orders a buffer's uses and its free across
/// streams only while its context has one, and does not count a wrapper.
struct Anchor {
    context: Weak<CudaContext>,
    _stream: ForeignOwner,
}

#[derive(Default)]
pub(super) struct LentStreams(Mutex<Vec<Lent>>);

impl Drop for LentStreams {
    /// Nothing will tell when a wrapper that outlives the instance goes, so its stream must stay.
    fn drop(&mut self) {
        let lent = std::mem::take(&mut *lock(&self.0)).into_iter();
        lent.filter(|it| it.wrapper.strong_count() > 0)
            .for_each(std::mem::forget);
    }
}

impl Ambient {
    /// The same stream as cudarc's type. The thread is left as it was.
    ///
    /// A buffer may be used and dropped on any of these streams: cudarc orders that. Its calls make
    /// their context current for good, so make them in a scope. The stream stays alive for as long
    /// as cudarc has it, and is let go by a later call of this or with the instance.
    /// `examples/cudarc_pipeline.rs` is a whole program.
    ///
    /// It needs the real driver and a stream of a primary context, or gives [`Error::NotForCudarc`].
    pub fn to_cudarc(&self, stream: &Stream) -> Result<Arc<CudaStream>, Error> {
        self.check_owns(stream.instance)?;
        if self.backend.cuda.is_none() {
            return Err(Error::NotForCudarc);
        }
        // Declared first, so that it is dropped, which may run the handler, with the lock let go.
        let mut unused = Vec::new();
        let mut lent = lock(&self.lent_to_cudarc.0);
        let same = lent.iter().filter(|it| it.stream == *stream);
        if let Some(wrapper) = same.filter_map(|it| it.wrapper.upgrade()).next() {
            return Ok(wrapper);
        }
        let anchor = match lent.iter().find(|it| it.stream.context == stream.context) {
            Some(sibling) => sibling.context.clone(),
            None => Arc::new(self.anchor(stream)?),
        };
        let context = anchor.context.upgrade().ok_or(Error::NotForCudarc)?;
        // SAFETY: the stream is of that context, and `Lent` keeps it alive.
        let wrapper = unsafe { context.wrap_borrowed_stream(stream.handle.as_ptr().cast()) };
        unused.extend(lent.extract_if(.., |it| it.wrapper.strong_count() == 0));
        lent.push(Lent {
            wrapper: Arc::downgrade(&wrapper),
            stream: stream.clone(),
            context: anchor,
        });
        Ok(wrapper)
    }

    fn anchor(&self, stream: &Stream) -> Result<Anchor, Error> {
        let make = || {
            let context = CudaContext::new(stream.device.0 as usize)?;
            if context.cu_ctx() as usize != stream.context.raw() {
                return Ok(None);
            }
            // With tracking on, the first stream synchronizes the context, which breaks a capture.
            // SAFETY: the context has no buffer yet, and tracks again before it can have one.
            unsafe { context.disable_event_tracking() };
            let made = context.new_stream();
            // SAFETY: as above.
            unsafe { context.enable_event_tracking() };
            made.map(|made| {
                Some(Anchor {
                    context: Arc::downgrade(&context),
                    _stream: self.foreign(stream.context, made),
                })
            })
        };
        let failed = |error: cudarc::driver::DriverError| {
            DriverError::new("CudaContext::new", Status(error.0 as u32))
        };
        let anchor = self
            .backend
            .bound(stream.context, |_| make().map_err(failed))?;
        anchor.ok_or(Error::NotForCudarc)
    }
}
